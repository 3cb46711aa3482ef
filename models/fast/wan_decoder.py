"""The decoders of the Wan 2.1 and Wan 2.2 VAEs, as stages of streaming layers."""

from types import SimpleNamespace
from typing import Any

import torch
from torch.nn import functional

from trajprobe.models.fast.layers import Attention, Convolution, Layer, Workshop, in_turn, pointwise, residual, spread

# An even or an odd row of the doubled picture sees two rows of the original. These taps of the kernel fall on each.
_TAPS = [[[1, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]]


def stages(shop: Workshop, vae: Any) -> list[Layer]:
    decoder, side = vae.decoder, vae.config.patch_size or 1
    middle, (attention,) = decoder.mid_block.resnets, decoder.mid_block.attentions
    start = in_turn(
        pointwise(shop, vae.post_quant_conv),
        Convolution(shop, decoder.conv_in),
        _resnet(shop, middle[0]),
        Attention(shop, attention.norm, [attention.to_qkv], attention.proj, causal=False),
        _resnet(shop, middle[1]),
    )
    # The last layer gives each colour a patch of pixels. Its filters are put in the order that `spread` takes.
    order = torch.arange(len(decoder.conv_out.bias)).view(-1, side, side).permute(2, 1, 0).flatten()
    last = SimpleNamespace(weight=decoder.conv_out.weight[order], bias=decoder.conv_out.bias[order])
    end = in_turn(Convolution(shop, last, decoder.norm_out), lambda x: spread(x, 1, side))
    return [start, *(_block(shop, block) for block in decoder.up_blocks), end]


def _resnet(shop: Workshop, block: Any) -> Layer:
    shortcut = pointwise(shop, block.conv_shortcut) if block.in_dim != block.out_dim else None
    return residual(Convolution(shop, block.conv1, block.norm1), Convolution(shop, block.conv2, block.norm2), shortcut)


def _block(shop: Workshop, block: Any) -> Layer:
    body = in_turn(*(_resnet(shop, one) for one in block.resnets))
    upsampler = block.upsampler if hasattr(block, "upsampler") else block.upsamplers and block.upsamplers[0]
    if upsampler is None:
        return body
    in_time = [_MoreFrames(shop, upsampler.time_conv)] if upsampler.mode == "upsample3d" else []
    body = in_turn(body, *in_time, _more_pixels(shop, upsampler.resample[1]))
    return _with_copies(shop, body, block.avg_shortcut) if hasattr(block, "avg_shortcut") else body


class _MoreFrames:
    """Two frames of each. The video's first stays single, and the convolution never sees it."""

    def __init__(self, shop: Workshop, convolution: Any) -> None:
        self._convolve, self._single = Convolution(shop, convolution), 1

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        (first, rest), self._single = x.tensor_split([self._single], 1), 0
        if not rest.numel():
            return first
        doubled = spread(self._convolve(rest), 2, 1)
        return torch.cat([first, doubled], 1) if first.numel() else doubled


def _more_pixels(shop: Workshop, convolution: Any) -> Layer:
    """Doubling each pixel and a 3×3 convolution, as four 2×2 convolutions of the original: 4/9 of the work."""
    taps = torch.tensor(_TAPS, dtype=torch.float32, device=shop.device)
    weight = torch.einsum("ayk,bxl,oikl->aboyxi", taps, taps, convolution.weight.to(taps)).flatten(0, 2)
    weight, bias = shop.take(weight).movedim(-1, 1), shop.take(convolution.bias)

    def run(x: torch.Tensor) -> torch.Tensor:
        batch, frames, height, width, _ = x.shape
        four = functional.conv2d(x.flatten(0, 1).movedim(-1, 1), weight, padding=1).movedim(1, -1)
        four = four.unflatten(-1, (2, 2, -1))
        result = x.new_empty(batch * frames, height, 2, width, 2, len(bias))
        for a, b in ((0, 0), (0, 1), (1, 0), (1, 1)):
            torch.add(four[:, a : a + height, b : b + width, a, b], bias, out=result[:, :, a, :, b])
        return result.view(batch, frames, 2 * height, 2 * width, -1)

    return run


def _with_copies(shop: Workshop, body: Layer, shortcut: Any) -> Layer:
    """Wan 2.2 adds a block's input to its output, with the channels dealt out over the new frames and pixels."""
    dealt = torch.arange(shortcut.in_channels, device=shop.device).repeat_interleave(shortcut.repeats)
    dealt = dealt.view(shortcut.out_channels, -1).T.flatten()

    def run(x: torch.Tensor) -> torch.Tensor:
        result = body(x)
        return result.add_(spread(x[..., dealt], shortcut.factor_t, 2)[:, -result.shape[1] :])

    return run
