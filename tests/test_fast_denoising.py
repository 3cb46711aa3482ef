"""The transformers' fast paths against stock Diffusers, and the choice of an attention back end."""

import numpy as np
import pytest
import torch
from diffusers.models import attention_dispatch
from meters import decibels, relative_error

from trajprobe.models.fast import attention, hunyuan_blocks, wan_blocks
from trajprobe.models.fast.choice import ATTENTION, Speed
from trajprobe.models.fast.planning import plan_speed
from trajprobe.models.fast.support import Compiler
from trajprobe.models.generator import Shot

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
FRAMES = np.random.default_rng(0).integers(256, size=(2, 96, 128, 3), dtype=np.uint8)
SHOTS = [
    Shot(FRAMES[0], "a maze", 0),
    Shot(FRAMES[0], "a maze", 1),
    Shot(FRAMES[1], "another, longer one", 0),
    Shot(np.ascontiguousarray(FRAMES[1].swapaxes(0, 1)), "a maze", 0),
]
CPU = torch.device("cpu"), torch.float32


def errors(ours, reference):
    return [relative_error(ours.generate([shot]), reference.generate([shot])) for shot in SHOTS]


@pytest.mark.parametrize("device", DEVICES)
def test_float32_predictions_are_those_of_stock(generator, large_model, device):
    ours, stock = (generator(large_model, device=device, stock=stock) for stock in (False, True))
    assert max(errors(ours, stock)) < (1e-5 if device == "cpu" else 1e-3)  # cuDNN convolves in TF32


@pytest.mark.parametrize("device", DEVICES)
def test_bfloat16_is_no_further_from_float32_than_stock_is(generator, large_model, device):
    exact = generator(large_model, device=device, steps=1, stock=True)
    ours, stock = (generator(large_model, "bfloat16", device, steps=1, stock=stock) for stock in (False, True))
    assert np.mean(errors(ours, exact)) < 1.1 * np.mean(errors(stock, exact))


@pytest.mark.parametrize(
    ("name", "device", "offload"),
    [
        ("wan2.2-5b", "cpu", "group"),
        pytest.param("hunyuanvideo-1.5", "cpu", "none", marks=pytest.mark.slow),
        *(
            pytest.param(name, "cuda", offload, marks=pytest.mark.gpu)
            for name in ("wan2.2", "wan2.2-5b", "hunyuanvideo-1.5")
            for offload in ("none", "model", "group")
        ),
    ],
)
def test_one_compiled_graph_serves_every_block_prompt_and_shape(generator, name, device, offload):
    torch.compiler.reset()
    ours = generator(name, device=device, offload=offload, compile=True, attention="native")
    ours.generate(SHOTS[:1])
    with torch.compiler.set_stance("fail_on_recompile"):
        assert max(errors(ours, generator(name, device=device))) < 1e-3
    assert ours.fast_paths["compile"] == "on"


@pytest.mark.gpu
@pytest.mark.parametrize("offload", ["none", "model", "group"])
def test_a_studys_defaults_on_a_gpu_are_as_exact_as_stock_at_real_widths(generator, large_model, offload):
    torch.compiler.reset()
    common = {"device": "cuda", "steps": 2, "real": True}
    exact, stock = (generator(large_model, dtype, stock=True, **common) for dtype in ("float32", "bfloat16"))
    speed, _ = plan_speed(Speed(), "cuda", "bfloat16", False, None)
    ours = generator(large_model, "bfloat16", offload=offload, **vars(speed), **common)
    assert np.mean(errors(ours, exact)) < 1.1 * np.mean(errors(stock, exact))
    latents = exact.generate(SHOTS[:1])
    assert decibels(ours.decoder.one(latents), exact.decoder.one(latents)) > 40
    assert ours.fast_paths["compile"] == "on"


def test_a_compiler_that_fails_is_left_out_and_named():
    said = []
    compiler = Compiler(True, said.append)
    with torch._inductor.config.patch({"cpp.cxx": (None, "no-such-compiler"), "force_disable_caches": True}):
        double = compiler(lambda x: x.sin() * 2)
        assert [double(torch.zeros(3)).tolist() for _ in range(2)] == [[0, 0, 0]] * 2
    assert not compiler.on and len(said) == 1 and "without torch.compile" in said[0]


def test_hunyuan_attends_to_no_padding_and_with_no_mask(generator, monkeypatch):
    calls, dispatch = [], hunyuan_blocks.dispatch_attention_fn
    monkeypatch.setattr(hunyuan_blocks, "dispatch_attention_fn", lambda *qkv: calls.append(qkv[0]) or dispatch(*qkv))
    ours = generator("hunyuanvideo-1.5", steps=1)
    ours.generate(SHOTS[:1])
    assert len(calls) == 4 and max(query.shape[1] for query in calls) < ours.texts["a maze"]["prompt_embeds"].shape[1]


def test_the_5b_is_modulated_by_frame(generator, monkeypatch):
    shapes, block = [], wan_blocks._block
    monkeypatch.setattr(wan_blocks, "_block", lambda *given: shapes.append(given[3].shape[:3]) or block(*given))
    generator("wan2.2-5b", steps=1).generate(SHOTS[:1])
    assert set(shapes) == {(1, 2, 6)}


def test_an_image_is_encoded_once_for_its_seeds(generator, large_model):
    ours, passes = generator(large_model, steps=1), []
    ours.adapter.pipe.vae.encoder.register_forward_hook(lambda *_: passes.append(1))
    counts = []
    for shot in SHOTS[:3]:
        ours.generate([shot])
        counts.append(len(passes))
    assert counts[0] == counts[1] == counts[2] / 2 > 0


def test_the_chosen_back_end_is_the_one_that_runs(generator, large_model, monkeypatch):
    calls, backends = [], attention_dispatch._AttentionBackendRegistry._backends
    monkeypatch.setitem(backends, ATTENTION["flash"], lambda **given: calls.append(1) or backends["native"](**given))
    generator(large_model, steps=1, attention="flash").generate(SHOTS[:1])
    assert len(calls) == (4 if large_model == "hunyuanvideo-1.5" else 8)


def test_a_back_end_with_wrong_answers_is_refused(monkeypatch):
    backends = attention_dispatch._AttentionBackendRegistry._backends
    assert attention.trial("flash", *CPU) > 0
    for factor in (1.02, torch.nan):
        monkeypatch.setitem(backends, ATTENTION["flash"], lambda f=factor, **given: backends["native"](**given) * f)
        with pytest.raises(ValueError, match="flash gives wrong answers"):
            attention.trial("flash", *CPU)


@pytest.mark.parametrize(
    ("times", "earlier", "expected"),
    [
        ({"native": 1, "cudnn": 0.6, "xformers": 0.9}, None, "cudnn"),
        ({"native": 1, "cudnn": 0.98}, None, "native"),
        ({"native": 1, "cudnn": 0.6}, "native", "native"),
        ({"native": 1, "cudnn": 0.6}, "flash3", "cudnn"),
    ],
)
def test_the_fastest_back_end_wins_unless_the_run_has_one(monkeypatch, times, earlier, expected):
    def trial(name, *_):
        if name not in times:
            raise attention.Unusable(name, "is not here")
        return times[name]

    monkeypatch.setattr(attention, "trial", trial)
    assert attention.fastest(*CPU, earlier) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["native", "cudnn", "flash"])
def test_pytorchs_back_ends_pass_their_trial(name):
    assert attention.trial(name, torch.device("cuda"), torch.bfloat16) > 0
