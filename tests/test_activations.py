"""Per-layer maps against hidden states that were kept whole; then their file and their figure."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import ALL_MODELS
from diffusers import DDIMScheduler
from hypothesis import given
from hypothesis import strategies as st
from meters import peak
from safetensors.numpy import save

import trajprobe
from trajprobe.analysis.plots.layers import layer_heatmaps
from trajprobe.analysis.plots.style import off_screen
from trajprobe.hooks.layers import token_norms
from trajprobe.models.activations import activations
from trajprobe.models.catalog import MODELS, Sampling
from trajprobe.models.fast.choice import Speed
from trajprobe.models.generator import Shot
from trajprobe.models.loading import load_generator
from trajprobe.models.resources import Placement
from trajprobe.probes.layers import layers_bytes, read_layers

RNG = np.random.default_rng(0)
SHOT = Shot(RNG.integers(256, size=(64, 96, 3), dtype=np.uint8), "a maze", 0)
MAPS = {step: RNG.random((3, 2, 4, 6), np.float32) for step in (1, 2, 10)}


@pytest.fixture(scope="module")
def mini():
    sampling, placement = Sampling(2, 9, 1, 5, "", "float32"), Placement("cpu", "none", "cpu", "")
    return load_generator(MODELS["wan-mini"], trajprobe.MINI_WEIGHTS, sampling, placement, Speed(), ["a maze"], print)


def mini_shots(*seeds):
    return [Shot(np.zeros((112, 112, 3), np.uint8), "a maze", seed) for seed in seeds]


def recorded(ours, shot=SHOT, **options):
    with activations(ours.adapter.pipe, **options) as maps:
        return ours.generate([shot]), maps


def hooks_left(ours):
    modules = [module for one in ours.adapter.transformers() for module in one.modules()]
    return sum(len(module._forward_hooks) + len(module._forward_pre_hooks) for module in modules)


@pytest.mark.parametrize("name", ALL_MODELS)
def test_maps_are_the_norms_of_the_conditional_pass_on_every_path(generator, monkeypatch, name):
    if MODELS[name].family != "hunyuan":  # whose template fills hundreds of the twin's tokens
        monkeypatch.setitem(MODELS, name, replace(MODELS[name], text_tokens=8))
    ours, passes = generator(name, steps=3, stock=True), []
    adapter = ours.adapter

    def begin(transformer, _, options):
        passes.append((transformer, options, []))

    with ExitStack() as hooks:
        for one in adapter.transformers():
            hooks.enter_context(one.register_forward_pre_hook(begin, with_kwargs=True))
            for block in adapter.blocks(one):
                hooks.enter_context(block.register_forward_hook(lambda *call: passes[-1][2].append(call[2])))
        plain = ours.generate([SHOT])
    before, (latents, maps) = hooks_left(ours), recorded(ours, at=[3, 1])
    assert torch.equal(latents, plain)
    assert (maps.steps, maps.layers, len(maps), hooks_left(ours)) == ([1, 3], [1, 2], 1, before)
    for step in maps.steps:
        transformer, options, outputs = passes[(step - 1) * len(passes) // 3]
        assert transformer is adapter.transformers()[0 if step == 1 else -1]
        kept = torch.cat([adapter.video_tokens(transformer, options, output) for output in outputs]).double()
        assert maps.at(step).dtype == np.float32
        assert maps.at(step).shape[3] / maps.at(step).shape[2] == 96 / 64
        np.testing.assert_allclose(maps.at(step), kept.square().sum(-1).sqrt(), rtol=1e-5)

    ours.accelerate(Speed())
    latents, fast = recorded(ours, at=[1, 3], layers=[2])
    assert torch.allclose(latents, plain, atol=1e-3)
    for step in maps.steps:
        np.testing.assert_allclose(fast.at(step), maps.at(step)[1:], rtol=1e-4)
    _, other = recorded(ours, replace(SHOT, prompt="another, longer one"), at=[1], layers=[2])
    assert not np.array_equal(other.at(1), fast.at(1))  # the first unconditional pass would be the same


@pytest.mark.parametrize(
    ("device", "offload"),
    [("cpu", "group"), *(pytest.param("cuda", one, marks=pytest.mark.gpu) for one in ("none", "model", "group"))],
)
def test_offloading_and_compiling_leave_the_maps(generator, monkeypatch, device, offload):
    if device == "cpu":  # Dynamo still traces the blocks; only the C++ compiler is spared
        monkeypatch.setattr(torch, "compile", lambda function, **_: torch._dynamo.optimize("eager")(function))
    torch.compiler.reset()
    ours = generator("wan2.2", "bfloat16", device, offload, steps=3, compile=True, attention="native")
    latents, maps = recorded(ours, at="all")
    assert torch.equal(latents, ours.generate([SHOT]))
    _, stock = recorded(generator("wan2.2", "bfloat16", device, steps=3, stock=True), at="all")
    for step in (1, 2, 3):
        np.testing.assert_allclose(maps.at(step), stock.at(step), rtol=0.05)


@pytest.mark.parametrize("order", [1, -1])
def test_videos_are_numbered_as_by_trace_in_either_order(mini, order):
    pipe = mini.adapter.pipe
    with ExitStack() as blocks:
        opened = [blocks.enter_context(one) for one in [activations(pipe, [2]), trajprobe.trace(pipe)][::order]]
        mini.generate(mini_shots(0, 1))
        mini.generate(mini_shots(1, 0))
    maps, trajectory = opened[::order]
    assert len(maps) == len(trajectory) == 16
    assert maps.at(2, 0).shape == (6, 3, 7, 7)
    np.testing.assert_allclose([maps.at(2, 0), maps.at(2, 1)], [maps.at(2, 9), maps.at(2, 8)], rtol=1e-5)
    assert not np.allclose(maps.at(2, 0), maps.at(2, 1))
    for step, sample, message in [(2, None, "which of the 16"), (2, 16, "sample=15"), (1, 0, r"do are \[2\]")]:
        with pytest.raises(ValueError, match=message):
            maps.at(step, sample)


def test_a_step_whose_pass_is_skipped_has_no_entry(mini, monkeypatch):
    pipe, forward = mini.adapter.pipe, mini.adapter.pipe.transformer.forward

    def replay(**options):
        return forward(**options) if pipe.scheduler.step_index else (options["hidden_states"][:, :8],)

    monkeypatch.setattr(pipe.transformer, "forward", replay)
    with activations(pipe, "all") as maps:
        mini.generate(mini_shots(0))
    assert [list(one) for one in maps.samples] == [[2]] * 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": [0]}, "layer 0: this model's layers are 1 to 6"),
        ({"layers": [2, 7]}, "layer 7"),
        *(({"layers": layers}, "whole numbers") for layers in ([], 3, "1,2", [1.5])),
        ({"at": [3]}, "only 2 steps"),
        ({"at": [0]}, "count from 1"),
    ],
)
def test_bad_choices_are_errors_that_leave_no_hook(mini, options, message):
    with pytest.raises(ValueError, match=message), activations(mini.adapter.pipe, **options):
        mini.generate(mini_shots(0))
    assert hooks_left(mini) == 0


def test_nothing_to_record_is_an_error(mini, monkeypatch):
    monkeypatch.setattr(mini.adapter.pipe, "scheduler", DDIMScheduler())
    with activations(mini.adapter.pipe) as maps, pytest.raises(ValueError, match="does not count its steps"):
        mini.generate(mini_shots(0))
    with pytest.raises(ValueError, match="nothing was recorded"):
        maps.at(1)


def test_the_reduction_needs_a_frame_of_memory_and_does_not_overflow():
    tokens = torch.full(
        (1, 16, 8, 8, 256), 60_000, dtype=torch.float16, device="cuda" * torch.cuda.is_available() or "cpu"
    )
    assert peak(lambda: token_norms(tokens)) < tokens.nbytes / 4
    assert torch.allclose(token_norms(tokens).cpu(), torch.tensor(16 * 60_000.0))


def test_the_file_keeps_maps_and_layers(tmp_path):
    path = tmp_path / "layers.safetensors"
    path.write_bytes(layers_bytes({step: one[..., ::-1] for step, one in MAPS.items()}, [1, 5, 9]))
    maps, layers = read_layers(path)
    assert (list(maps), layers) == ([1, 2, 10], [1, 5, 9])
    assert all(np.array_equal(maps[step][..., ::-1], MAPS[step]) for step in MAPS)
    with pytest.raises(ValueError, match="2 layers"):
        layers_bytes(MAPS, [1, 5])
    with pytest.raises(ValueError, match="only with --layers"):
        read_layers(tmp_path / "absent")
    path.write_bytes(save({"step_1": MAPS[1]}))
    with pytest.raises(ValueError, match="no activation maps"):
        read_layers(path)


@given(st.integers(0, len(layers_bytes(MAPS, [1, 5, 9])) - 1), st.booleans())
def test_a_damaged_file_is_an_error(tmp_path_factory, place, cut):
    content, path = layers_bytes(MAPS, [1, 5, 9]), tmp_path_factory.getbasetemp() / "damaged-layers"
    path.write_bytes(content[:place] + (b"" if cut else bytes([content[place] ^ 1]) + content[place + 1 :]))
    with pytest.raises(ValueError, match="damaged"):
        read_layers(path)


def test_the_figure_shows_each_map_in_its_place():
    with off_screen():
        frames = layer_heatmaps(MAPS, [1, 5, 9], step=2, rows=[9, 1])
        steps = layer_heatmaps(MAPS, [1, 5, 9], frame=2, image=SHOT.first_frame)
    assert [label.get_text().split("\n")[0] for label in frames.get_yticklabels()] == ["Layer 9", "Layer 1"]
    assert [label.get_text() for label in steps.get_xticklabels()] == ["Step 1", "Step 2", "Step 10"]
    assert (len(frames.images), len(steps.images)) == (4, 18)
    for drawn, expected in [(frames.images[1], MAPS[2][2, 1]), (steps.images[10], MAPS[10][1, 1])]:
        assert np.corrcoef(drawn.get_array().ravel(), expected.ravel())[0, 1] > 0.999
    for options, message in [({"step": 3}, "step 3"), ({"frame": 3}, "frame 3"), ({"rows": [2]}, "recorded ones")]:
        with pytest.raises(ValueError, match=message):
            layer_heatmaps(MAPS, [1, 5, 9], **options)
