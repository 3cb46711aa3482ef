"""The streaming decoders against Diffusers' own, and the ways back to those."""

from functools import cache

import diffusers
import numpy as np
import pytest
import torch
import twins
from hypothesis import given, settings
from hypothesis import strategies as st
from meters import counted_peak, decibels
from torch.nn import functional

import trajprobe
from trajprobe.models.fast import decoder, layers, winograd
from trajprobe.models.fast.scratch import Scratch
from trajprobe.models.fast.support import Compiler

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
WAN = {"z_dim": 4, "num_res_blocks": 1, "base_dim": 8}
# Wide enough for Winograd's method, with widths that change from block to block as the real ones do.
VAES = {
    "wan 2.1": lambda: diffusers.AutoencoderKLWan(**WAN, decoder_base_dim=16),
    "wan 2.2": lambda: diffusers.AutoencoderKLWan(
        **WAN, is_residual=True, in_channels=12, out_channels=12, patch_size=2
    ),
    "hunyuan": lambda: diffusers.AutoencoderKLHunyuanVideo15(
        latent_channels=4, block_out_channels=(8, 16, 32, 64, 64), layers_per_block=1
    ),
}


@cache
def vae_of(kind, device="cpu"):
    torch.manual_seed(0)
    vae = VAES[kind]().requires_grad_(False)
    for name, weight in vae.named_parameters():
        if name.endswith("gamma"):  # all ones would hide a norm that is left out or swapped
            weight.uniform_(0.5, 1.5)
    return vae.to(device)


def latents_of(*shape, device="cpu"):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1)).to(device)


def streamed(vae, latents, **options):
    return torch.cat(list(decoder.stream(vae, latents, **options)), 1).movedim(-1, 1).float().clamp(-1, 1)


@pytest.fixture
def pipe(tiny_weights):
    return twins.CLASSES["wan2.2"].from_pretrained(tiny_weights("wan2.2"))


@pytest.mark.parametrize("kind", VAES)
@settings(max_examples=8)
@given(
    batch=st.integers(1, 2),
    frames=st.integers(1, 11),
    height=st.integers(1, 3),
    width=st.integers(1, 5),
    single=st.booleans(),
)
def test_float32_is_within_1e_4_of_stock(kind, batch, frames, height, width, single):
    vae, latents = vae_of(kind), latents_of(batch, 4, frames, height, width)
    stock = torch.cat([vae.decode(one).sample for one in latents.split(1)]).clamp(-1, 1)
    assert (streamed(vae, latents, single_frames=single) - stock).abs().max() < 1e-4


@pytest.mark.parametrize("kind", VAES)
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_40_db_from_float32_and_leaves_the_vae_alone(kind, device, dtype):
    vae, latents = vae_of(kind, device), latents_of(1, 4, 3, 2, 2, device=device)
    before = vae.decode(latents).sample.clamp(-1, 1)
    assert decibels(streamed(vae, latents.to(dtype)), before, span=2) > 40
    assert torch.equal(vae.decode(latents).sample.clamp(-1, 1), before)


@pytest.mark.parametrize("device", DEVICES)
def test_the_compiled_activation_changes_nothing(device):
    vae, latents = vae_of("hunyuan", device), latents_of(1, 4, 3, 2, 3, device=device)
    compiled = streamed(vae, latents, activate=Compiler(True, pytest.fail)(layers.activate))
    assert decibels(compiled, streamed(vae, latents), span=2) > 60


def test_winograd_is_a_convolution_in_any_number_of_bands_and_groups(monkeypatch):
    monkeypatch.setattr(winograd, "_TILES_AT_ONCE", 24)
    monkeypatch.setattr(winograd, "_CHANNEL_PAIRS_AT_ONCE", 5 * 3)
    padded, weight, bias = latents_of(2, 5, 22, 10, 5), latents_of(7, 5, 3, 3, 3), latents_of(7)
    expected = functional.conv3d(padded.movedim(-1, 1), weight, bias).movedim(1, -1)
    torch.testing.assert_close(winograd.convolve(padded, weight, bias, Scratch()), expected, atol=1e-3, rtol=0)


def test_working_memory_does_not_grow_with_the_frames():
    with torch.device("meta"):
        vae = VAES["wan 2.2"]()
        short, long = (
            counted_peak(lambda n=n: sum(1 for _ in decoder.stream(vae, torch.empty(1, 4, n, 16, 16)))) for n in (9, 21)
        )
    assert long < 1.05 * short


def test_precision_follows_the_pipeline_and_the_hardware(pipe, monkeypatch):
    latents = latents_of(4, 2, 2, 2)
    single, half = (trajprobe.decode(pipe, latents, dtype=dtype) for dtype in (torch.float32, torch.bfloat16))
    assert not np.array_equal(single, half)
    for has_it, transformer, expected in [
        (True, torch.float32, single),
        (True, torch.bfloat16, half),
        (False, torch.bfloat16, single),
    ]:
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda has_it=has_it: {"amx_bf16": has_it})
        pipe.transformer.to(transformer)
        assert np.array_equal(trajprobe.decode(pipe, latents), expected)
    with pytest.raises(ValueError, match="dtype must be"):
        trajprobe.decode(pipe, latents, dtype="half")


class Silent(torch.nn.Module):
    def forward(self, x, cache):
        return x[:, :3] * 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda vae, _: vae.decoder.conv_out.register_forward_hook(lambda _, __, x: -x), "conv_out is hooked"),
        (lambda vae, _: setattr(vae.decoder, "conv_out", Silent()), "conv_out is hooked, offloaded or replaced"),
        (lambda vae, _: vae.enable_group_offload("cpu", "cpu", "leaf_level"), "offloaded"),
        (lambda vae, _: setattr(vae, "_decode", vae.tiled_decode), "a decoder of its own"),
        (lambda _, patch: patch.setattr(diffusers, "__version__", "0.99.0"), "know Diffusers 0.44, not 0.99.0"),
    ],
)
def test_a_changed_vae_or_an_unknown_diffusers_gets_the_stock_decoder(pipe, monkeypatch, change, cause):
    change(pipe.vae, monkeypatch)
    with pytest.warns(UserWarning, match=f"stock VAE.*{cause}"):
        video = trajprobe.decode(pipe, latents_of(4, 2, 2, 2))
    assert np.array_equal(video, trajprobe.decode(pipe, latents_of(4, 2, 2, 2), stock=True))


def test_frames_are_decoded_whole_though_the_vae_has_tiling_on(pipe):
    latents = latents_of(4, 1, 6, 6)
    whole = trajprobe.decode(pipe, latents)
    pipe.vae.enable_tiling(32, 32, 16, 16)
    assert np.array_equal(trajprobe.decode(pipe, latents), whole)
    assert not np.array_equal(trajprobe.decode(pipe, latents, stock=True), whole)


@pytest.mark.parametrize("stock", [False, True])
def test_nan_is_an_error_and_never_a_picture(pipe, stock):
    latents = latents_of(4, 3, 2, 2)
    latents[0, 2, 1, 1] = torch.nan
    with pytest.raises(ValueError, match="not finite"):
        trajprobe.decode(pipe, latents, stock=stock)
