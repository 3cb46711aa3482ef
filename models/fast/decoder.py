"""Decode latents a few frames at a time, so that working memory does not grow with the video's length."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from diffusers import AutoencoderKLHunyuanVideo15, AutoencoderKLWan

from trajprobe.models.fast import hunyuan_decoder, layers, wan_decoder
from trajprobe.models.fast.layers import Layer, Workshop

FRAMES_AT_ONCE = 4  # in each stage, give or take one
_LARGE_FRAME = 50e6  # bytes; in float32, two of these go at once

_STAGES = {AutoencoderKLWan: wan_decoder.stages, AutoencoderKLHunyuanVideo15: hunyuan_decoder.stages}
_MODULES = ("torch.nn.modules.", "diffusers.models.autoencoders.")


def has_own_decoder(vae: Any) -> bool:
    return type(vae) not in _STAGES or bool(vars(vae).keys() & {"decode", "_decode", "tiled_decode"})


def obstacle(vae: Any) -> str | None:
    """Why reading this VAE's weights would not give what calling it gives."""
    if has_own_decoder(vae):
        return f"this {type(vae).__name__} has a decoder of its own"
    for name, module in vae.named_modules():
        if not name.startswith(("decoder", "post_quant_conv")):
            continue
        changed = "forward" in vars(module) or module._forward_hooks or module._forward_pre_hooks
        if changed or not type(module).__module__.startswith(_MODULES):
            return f"the VAE's {name} is hooked, offloaded or replaced"
    return None


def half_precision(device: torch.device, vae_dtype: torch.dtype) -> torch.dtype:
    """The 16-bit type that this hardware computes in, or float32 where it would only emulate one."""
    if device.type == "cpu":
        features = torch.cpu.get_capabilities()
        return torch.bfloat16 if features.get("avx512_bf16") or features.get("amx_bf16") else torch.float32
    if device.type != "cuda" or vae_dtype != torch.float32:
        return vae_dtype
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float32


def stream(
    vae: Any, latents: torch.Tensor, activate: Callable[..., None] = layers.activate, *, single_frames: bool = False
) -> Iterator[torch.Tensor]:
    """The video in pieces of (batch, frames, height, width, 3), on the latents' device and in their precision."""
    if hook := getattr(vae, "_hf_hook", None):  # under model offload, this makes room and fetches the weights
        hook.pre_forward(vae)
    shop = Workshop(latents.device, latents.dtype, type(vae) is AutoencoderKLHunyuanVideo15, activate)
    return _through(_STAGES[type(vae)](shop, vae), latents.movedim(1, -1), single_frames)


def _through(stages: list[Layer], x: torch.Tensor, single_frames: bool) -> Iterator[torch.Tensor]:
    if not stages:
        yield x
        return
    if single_frames:
        pieces = x.split(1, 1)
    elif x.dtype == torch.float32 and x[:, 0].nbytes > _LARGE_FRAME:
        pieces = x.split(2, 1)
    else:
        pieces = x.tensor_split(max(round(x.shape[1] / FRAMES_AT_ONCE), 1), 1)
    for piece in pieces:
        yield from _through(stages[1:], stages[0](piece), single_frames)
