"""What every large model must do, on its real pipeline class with tiny random weights."""

import gc
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pipelines
import pytest
import torch
from conftest import ALL_MODELS
from diffusers.modular_pipelines.minimax_h3.before_denoise import patchify_video_latents
from pipelines import H3, LTX

import trajprobe
from trajprobe.hooks.tap import tap, watch
from trajprobe.models import weights
from trajprobe.models.catalog import LTX_NEGATIVE_PROMPT, MODELS, WAN_NEGATIVE_PROMPT
from trajprobe.models.decoding import Decoder
from trajprobe.models.families import adapter_for
from trajprobe.models.fast.choice import Speed
from trajprobe.models.generator import Shot
from trajprobe.probes.media import read_frames

FRAME = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
SHOTS = [Shot(FRAME, "a maze", 7)]
TOKENS = 24
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
PLACES = [
    ("cpu", "group"),
    pytest.param("cuda", "model", marks=pytest.mark.gpu),
    pytest.param("cuda", "group", marks=pytest.mark.gpu),
]
# What each pipeline must be given to sample as its makers do.
MAKERS = {
    "wan2.2": {"guidance_scale": 3.5, "negative_prompt": WAN_NEGATIVE_PROMPT},
    "wan2.2-5b": {"guidance_scale": 5, "negative_prompt": WAN_NEGATIVE_PROMPT},
    "wan2.1": {"guidance_scale": 5, "negative_prompt": "镜头晃动，" + WAN_NEGATIVE_PROMPT},
    LTX: {"negative_prompt": LTX_NEGATIVE_PROMPT, "spatio_temporal_guidance_blocks": [29], "use_cross_timestep": False},
}


@pytest.fixture(params=ALL_MODELS)
def name(request, monkeypatch):
    """Padding the prompts and collecting garbage would take most of the time."""
    monkeypatch.setitem(MODELS, request.param, replace(MODELS[request.param], text_tokens=TOKENS))
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(gc, "collect", lambda: 0)
    return request.param


@pytest.fixture
def load(name, tiny_weights):
    return lambda dtype=torch.float32: pipelines.load(name, tiny_weights(name), dtype)


@pytest.fixture
def call(name):
    def call(pipe, steps=3, frame=FRAME, **options):
        return pipelines.call(pipe, frame, MODELS[name].frame_rule.least, steps, **options)

    return call


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tracing_changes_nothing_and_ends_with_the_pipelines_video(load, call, dtype, device):
    pipe = load(dtype).to(device)
    latents, video = call(pipe), np.stack(call(pipe, output_type="pil")[0])
    with trajprobe.trace(pipe) as trajectory:
        traced = call(pipe)
    assert torch.equal(traced, latents)
    assert (len(trajectory), list(trajectory.snapshots())) == (1, [1, 2, 3])
    assert torch.equal(adapter_for(pipe).returned(trajectory.snapshots()[3].latents.to(device)), latents)
    assert np.array_equal(trajectory.video(3, stock=True), video)
    assert not np.array_equal(trajectory.video(1, stock=True), video)
    fast = trajectory.video(3)
    assert fast.dtype == np.uint8
    off = fast.astype(float) - video
    assert abs(off).max() <= 1 if dtype == torch.float32 else (off**2).mean() ** 0.5 < 2.55  # 40 dB


def test_the_latents_that_a_pipeline_returns_decode_to_its_video(name, load, call):
    pipe = load()
    latents, video = call(pipe, 2), np.stack(call(pipe, 2, output_type="pil")[0])
    for given in (latents, latents[0]):
        off = trajprobe.decode(pipe, given, stock=True).astype(int) - video
        assert abs(off).max() <= (name == LTX)  # it returns them rescaled, which rounds


def exact_velocity(name, states, clean, sigma):
    """What a network would answer that knows the clean video. `states` is its input."""
    if name == H3:
        rows = patchify_video_latents(clean, (1, 2, 2))
        return (torch.cat([states[0, : -len(rows)], rows]) - states) / sigma
    if name == LTX:
        return (states - clean.flatten(2).mT) / sigma
    return (states[:, : clean.shape[1]] - clean) / sigma


def test_a_network_that_knows_the_video_shows_it_from_the_first_step(name, load, call):
    pipe, noisy = load(), []
    adapter, scheduler = adapter_for(pipe), pipe.scheduler
    clean = torch.randn(call(pipe, 2).shape, generator=torch.Generator().manual_seed(1))

    def answer(_, arguments, given, output):
        sigma = scheduler.sigmas[scheduler.step_index or 0]
        return exact_velocity(name, given["hidden_states"], clean, sigma), *output[1:]

    def keep(step):
        noisy.append((layout.complete(step.sample).clone(), step.sigma))
        noisy.append((layout.complete(step.output).clone(), step.next_sigma))

    for transformer in adapter.transformers():
        transformer.register_forward_hook(answer, with_kwargs=True)
    with trajprobe.trace(pipe, "all") as trajectory:
        final = adapter.held(call(pipe))
    made = slice(name in ("wan2.2-5b", LTX), None)  # their first frame is the image's
    assert torch.allclose(final[:, :, made], clean[:, :, made], atol=1e-4)
    for snapshot in trajectory.snapshots().values():
        assert torch.allclose(snapshot.latents, final, atol=1e-4)
    with tap(scheduler, keep), adapter.layout() as layout:
        call(pipe)
    for latents, sigma in noisy:
        assert torch.allclose(latents, (1 - sigma) * final + sigma * noisy[0][0], atol=1e-4)


def test_an_edit_of_a_steps_output_is_what_the_pipeline_goes_on_with(name, load, call):
    pipe, edited = load(), []
    adapter = adapter_for(pipe)

    def edit(step):
        assert not edited or torch.equal(step.sample, edited[-1])
        video = layout.complete(step.output)
        assert video.shape[:3] == (1, 4, MODELS[name].latent_frames(MODELS[name].frame_rule.least))
        used = np.s_[:, :, 1:] if name == "wan2.2-5b" else ...  # it steps a first frame that nothing reads
        assert torch.equal(layout.reduce(video)[used], step.output[used])
        edited.append(step.output.copy_(layout.reduce(video.flip(-1))).clone())

    with tap(pipe.scheduler, edit), adapter.layout() as layout:
        latents = call(pipe)
        assert torch.equal(adapter.returned(layout.complete(edited[-1])), latents)
    assert len(edited) == 3


def test_several_calls_and_batches_are_kept_apart(name, load, call):
    pipe, prompts = load(), "one" if name == H3 else ["one", "two"]  # it has no batches
    with trajprobe.trace(pipe, at=iter([1, 2])) as trajectory:
        batch, single = call(pipe, 2, prompt=prompts), call(pipe, 2, FRAME[:, :64], seed=1)
    for sample, latents in zip(trajectory.samples, [*batch, *single], strict=True):
        assert torch.equal(adapter_for(pipe).returned(sample[2].latents)[0], latents)
    with pytest.raises(ValueError, match=f"{len(batch) + 1} videos were traced"):
        trajectory.video(2)
    with pytest.raises(ValueError, match="one video's latents"):
        trajprobe.decode(pipe, torch.cat([single, single]))


def test_a_study_samples_as_the_stock_pipeline_does_under_the_makers_settings(name, load, call, generator):
    ours, stock = generator(name, stock=True), load()
    shift = {"flow_shift": 5} if "wan" in name else {"shift": 5, "use_dynamic_shifting": False}
    stock.scheduler = type(stock.scheduler).from_config(stock.scheduler.config, **shift)
    if name == "hunyuanvideo-1.5":
        stock.guider = stock.guider.new(guidance_scale=6)
    options = MAKERS.get(name, {}) | ({} if name == H3 else {"max_sequence_length": TOKENS})
    assert torch.equal(ours.generate(SHOTS), call(stock, 4, seed=7, **options))
    assert getattr(ours.adapter.pipe, "text_encoder", None) is None


def test_steps_can_be_replayed_and_the_rest_skipped(name, generator):
    ours, tape, steps = generator(name), [], []
    adapter = ours.adapter

    def record(run, *args, **kwargs):
        tape.append(run(*args, **kwargs))
        return tuple(one.clone() for one in tape[-1])

    def through(around, last):
        def after(step):
            steps.append(step.number)
            if step.number == last:
                ours.interrupt()

        with ExitStack() as stack:
            for network in adapter.transformers():
                stack.enter_context(watch(network, "_call_impl", around))
            stack.enter_context(tap(adapter.pipe.scheduler, after))
            return ours.generate(SHOTS)

    through(record, 1)
    first_step = len(tape)
    latents = through(record, None)
    assert (steps, len(tape)) == ([1, 1, 2, 3, 4], 5 * first_step)
    assert torch.equal(through(lambda *_, **__: tape.pop(first_step), None), latents)


@torch.no_grad()
def test_encoding_undoes_all_that_decoding_does_around_the_vae(name, generator, monkeypatch):
    adapter, frames, seen = generator(name).adapter, MODELS[name].frame_rule.least, {}
    vae, encode = adapter.pipe.vae, type(adapter.pipe.vae)._encode
    pixels = torch.rand(1, 3, frames, 64, 96, generator=torch.Generator().manual_seed(0)) * 2 - 1

    def remember(vae, video, *args, **kwargs):
        seen["video"], seen["moments"] = video, encode(vae, video, *args, **kwargs)
        return seen["moments"]

    def perfect(latents, *_, **__):
        assert torch.allclose(latents, seen["moments"][:, :4], atol=1e-5)
        return (seen["video"].clone(),)

    monkeypatch.setattr(type(vae), "_encode", remember)
    latents = adapter.encode(pixels)
    assert latents.shape[:3] == (1, 4, MODELS[name].latent_frames(frames))
    assert Decoder(adapter, stock=True).one(latents).shape == (frames, 64, 96, 3)
    vae.decode = perfect
    assert torch.allclose(adapter.decode(vae, latents) * 2 - 1, pixels, atol=1e-5)


def test_a_layers_tokens_lie_as_the_videos_latents_do(name, generator):
    ours, passes = generator(name, steps=1), []
    adapter, transformer = ours.adapter, ours.adapter.pipe.transformer
    transformer.register_forward_pre_hook(lambda _, arguments, given: passes.append([given]), with_kwargs=True)
    for block in adapter.blocks(transformer):
        block.register_forward_hook(lambda _, inputs, output: passes[-1].append(output))
    frames, height, width = ours.generate(SHOTS).shape[2:]
    given, _, last = passes[0]
    tokens, patch = adapter.video_tokens(transformer, given, last), 1 if name in (LTX, "hunyuanvideo-1.5") else 2
    assert tokens.shape[:4] == (1, frames, height // patch, width // patch)
    rows = last if torch.is_tensor(last) else last[0]
    assert torch.equal(tokens[0].flatten(0, 2), rows[-1, -tokens[..., 0].numel() :])


@pytest.mark.parametrize(("device", "offload"), PLACES)
def test_neither_offloading_nor_accelerating_later_changes_a_pixel(name, generator, device, offload):
    plain, study = (generator(name, "bfloat16", device, way, 2) for way in ("none", offload))
    later, videos = generator(name, "bfloat16", device, offload, 2, stock=True), []
    later.generate(SHOTS)
    later.accelerate(Speed())
    for ours in (plain, study, later, study):  # the last starts from where a decode left the models
        videos.append(ours.decoder.one(ours.adapter.held(ours.generate(SHOTS))))
    assert all(np.array_equal(video, videos[0]) for video in videos)
    assert (later.fast_paths, later.decoder.name) == (study.fast_paths, study.decoder.name)
    assert hook_order(later) == hook_order(study)


def hook_order(generator):
    parts = generator.adapter.pipe.transformer.modules()
    return [getattr(vars(part).get("_diffusers_hook"), "_hook_order", []) for part in parts]


def test_a_folder_is_taken_for_its_own_model_only(name, tiny_weights):
    model = MODELS[name]
    weights.check_folder(tiny_weights(name), model, tier := model.choose_size(None)[1])
    for other in set(ALL_MODELS) - {name}:
        with pytest.raises(ValueError, match=f"does not hold {name}"):
            weights.check_folder(tiny_weights(other), model, tier)


def clips(run):
    return {path.relative_to(run): path.read_bytes() for path in Path(run).rglob("step*.mp4")}


@pytest.mark.parametrize("device", DEVICES)
def test_a_study_runs_resumes_stops_early_and_is_decoded_elsewhere(name, cli, tiny_weights, device):
    frames = MODELS[name].frame_rule.least
    study = (
        f"--model {name} --weights '{tiny_weights(name)}' --size 96x64 --frames {frames} --device {device} --steps 3"
    )
    for limit in (1, 2):
        done = cli(study, f"--limit {limit} --out run")
        assert done.code == 0, done.err
    run = trajprobe.load_run("run")
    assert "1 to make of 2" in done.err
    assert (list(run.pairs.to_step), list(run.scores.final)) == ([2, 3, 2, 3], [0, 0])
    assert np.shape(list(read_frames(run.path / run.readings["clip"][0]))) == (frames, 64, 96, 3)
    assert cli(study, "--limit 1 --stop-after 2 --capture-only --out early").code == 0
    shutil.copytree(tiny_weights(name) / "vae", "copy/vae")
    assert cli(f"decode early --weights copy --device {device}").code == 0
    assert len(clips("early")) == 2 and clips("early").items() <= clips("run").items()
