"""The layers of a causal video decoder, which take a video a few frames at a time.

They work on (batch, frames, height, width, channels), read their weights from Diffusers' modules without changing
them, and remember what they need of earlier frames. So a layer serves one decode only.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn import functional

from trajprobe.models.fast import winograd
from trajprobe.models.fast.scratch import Scratch

Layer = Callable[[torch.Tensor], torch.Tensor]


def normalise(x: torch.Tensor, gain: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    """RMS norm over the channels, written to `out`."""
    rms = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32) * x.shape[-1] ** -0.5
    return out.copy_(x).div_(rms.clamp_min(torch.finfo(x.dtype).tiny).to(x.dtype)).mul_(gain)


def activate(x: torch.Tensor, gain: torch.Tensor, out: torch.Tensor) -> None:
    """Norm and SiLU with no temporaries. Compiled, it is one kernel."""
    functional.silu(normalise(x, gain, out), inplace=True)


@dataclass(frozen=True)
class Workshop:
    """What the layers of one decode share. `replicate` pads with the nearest pixel and frame instead of zeros."""

    device: torch.device
    dtype: torch.dtype
    replicate: bool
    activate: Callable[[torch.Tensor, torch.Tensor, torch.Tensor], None]
    scratch: Scratch = field(default_factory=Scratch)

    def take(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.to(self.device, self.dtype)


def in_turn(*layers: Layer) -> Layer:
    def run(x: torch.Tensor) -> torch.Tensor:
        for layer in layers:
            x = layer(x)
        return x

    return run


def pointwise(shop: Workshop, *convolutions: Any) -> Layer:
    """1×1 convolutions of the same input, with their outputs side by side."""
    weight = torch.cat([shop.take(one.weight).flatten(1) for one in convolutions])
    bias = torch.cat([shop.take(one.bias) for one in convolutions])
    return lambda x: functional.linear(x, weight, bias)


class Convolution:
    """Over each frame and the two before it; after the norm and SiLU if there is a `norm`."""

    def __init__(self, shop: Workshop, convolution: Any, norm: Any = None) -> None:
        self._shop, self._weight, self._bias = shop, shop.take(convolution.weight), shop.take(convolution.bias)
        self._gain = None if norm is None else shop.take(norm.gamma).flatten()
        self._earlier: torch.Tensor | None = None

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        if winograd.pays(x, self._weight):
            result = winograd.convolve(self._padded(x, winograd.TILE), self._weight, self._bias, self._shop.scratch)
            return result[:, :, : x.shape[2], : x.shape[3]]
        padded = self._padded(x, 1).movedim(-1, 1)
        if x.is_cpu and padded.numel() < self._weight.numel():  # the two need one layout: rearrange the smaller
            padded = padded.contiguous()
        else:
            self._weight = self._weight.contiguous(memory_format=torch.channels_last_3d)
        return functional.conv3d(padded, self._weight, self._bias).movedim(1, -1).contiguous()

    def _padded(self, x: torch.Tensor, multiple: int) -> torch.Tensor:
        shop, rim = self._shop, self._weight.shape[-1] // 2
        batch, frames, height, width, channels = x.shape
        sides = (side + -side % multiple + 2 * rim for side in (height, width))
        padded = shop.scratch("padded", x, batch, frames + 2, *sides, channels)
        inner = padded[:, :, rim : rim + height, rim : rim + width]
        if self._gain is None:
            inner[:, 2:] = x
        else:
            shop.activate(x, self._gain, inner[:, 2:])
        if self._earlier is None:
            inner[:, :2] = inner[:, 2:3] if shop.replicate else 0
            self._earlier = inner[:, -2:].clone()
        else:
            inner[:, :2] = self._earlier
            self._earlier.copy_(inner[:, -2:])
        for view, side in ((padded, height), (padded.transpose(2, 3), width)):
            view[:, :, :rim] = view[:, :, rim : rim + 1] if shop.replicate else 0
            view[:, :, rim + side :] = view[:, :, rim + side - 1 : rim + side] if shop.replicate else 0
        return padded


def residual(first: Layer, second: Layer, shortcut: Layer | None) -> Layer:
    return lambda x: second(first(x)).add_(shortcut(x) if shortcut else x)


class Attention:
    """One head over a frame's pixels, and if `causal` over those of every earlier frame too. It needs no mask."""

    def __init__(self, shop: Workshop, norm: Any, inputs: list[Any], output: Any, *, causal: bool) -> None:
        self._gain, self._causal = shop.take(norm.gamma).flatten(), causal
        self._project, self._finish = pointwise(shop, *inputs), pointwise(shop, output)
        self._seen: torch.Tensor | None = None

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        projected = self._project(normalise(x, self._gain, torch.empty_like(x))).flatten(2, 3)
        answers = []
        for frame in projected.split(1, 1):
            query, seen = frame.tensor_split([x.shape[-1]], -1)
            if self._causal:
                seen = self._seen = seen if self._seen is None else torch.cat([self._seen, seen], 2)
            answers.append(functional.scaled_dot_product_attention(query, *seen.chunk(2, -1)))
        return self._finish(torch.cat(answers, 1)).view(x.shape).add_(x)


def spread(x: torch.Tensor, frames: int, side: int) -> torch.Tensor:
    """Channels in the order (frames, side, side, rest) become that many frames and pixels."""
    blocks = x.unflatten(-1, (frames, side, side, -1)).permute(0, 1, 4, 2, 5, 3, 6, 7)
    return blocks.reshape(len(x), x.shape[1] * frames, x.shape[2] * side, x.shape[3] * side, -1)
