"""The decoder of HunyuanVideo-1.5's VAE, as stages of streaming layers."""

from typing import Any

import torch

from trajprobe.models.fast.layers import Attention, Convolution, Layer, Workshop, in_turn, pointwise, residual, spread


def stages(shop: Workshop, vae: Any) -> list[Layer]:
    decoder = vae.decoder
    middle, (attention,) = decoder.mid_block.resnets, decoder.mid_block.attentions
    widen, inputs = Convolution(shop, decoder.conv_in.conv), [attention.to_q, attention.to_k, attention.to_v]
    start = in_turn(
        lambda x: _add_copies(widen(x), x),
        _resnet(shop, middle[0]),
        Attention(shop, attention.norm, inputs, attention.proj_out, causal=True),
        _resnet(shop, middle[1]),
    )
    blocks = [
        in_turn(*(_resnet(shop, one) for one in block.resnets), *(_Upsample(shop, up) for up in block.upsamplers or []))
        for block in decoder.up_blocks
    ]
    return [start, *blocks, Convolution(shop, decoder.conv_out.conv, decoder.norm_out)]


def _resnet(shop: Workshop, block: Any) -> Layer:
    first, second = Convolution(shop, block.conv1.conv, block.norm1), Convolution(shop, block.conv2.conv, block.norm2)
    return residual(first, second, block.conv_shortcut and pointwise(shop, block.conv_shortcut))


def _add_copies(wide: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """Add each of x's channels to as many neighbouring ones as fall to it."""
    wide.unflatten(-1, (x.shape[-1], -1)).add_(x[..., None])
    return wide


class _Upsample:
    """Four pixels of each, and perhaps two frames. The video's first frame stays single, on half of the channels."""

    def __init__(self, shop: Workshop, upsampler: Any) -> None:
        self._convolve = Convolution(shop, upsampler.conv.conv)
        self._frames, self._single = 1 + upsampler.add_temporal_upsample, upsampler.add_temporal_upsample

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        wide = self._convolve(x)
        if not self._single:
            return spread(_add_copies(wide, x), self._frames, 2)
        self._single = False
        half = wide[:, :1].unflatten(-1, (4, 2, -1))[..., 0, :].flatten(-2)
        first = spread(_add_copies(half, x[:, :1]), 1, 2)
        if x.shape[1] == 1:
            return first
        return torch.cat([first, spread(_add_copies(wide[:, 1:], x[:, 1:]), 2, 2)], 1)
