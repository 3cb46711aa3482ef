"""A 3×3×3 convolution with a quarter of the multiplications, by F(4×4, 3×3) within each frame.

The method is that of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016). It is for float32 on
a CPU: half precision would lose too many digits, and on a GPU cuDNN makes its own choice.
"""

import numpy as np
import torch

from trajprobe.models.fast.scratch import Scratch

TILE = 4
_SPAN = TILE + 2
_POINTS = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])  # these round less than the usual whole numbers
_TILES_AT_ONCE = 256  # enough for an efficient product, and few enough to stay in the cache
_CHANNEL_PAIRS_AT_ONCE = 2**19  # bounds the transformed weights, which are four times the size


def _values(terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the points and at infinity."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_INPUT, _WEIGHT, _OUTPUT = (
    torch.from_numpy(np.kron(side, side)).float()
    for side in (np.linalg.inv(_values(_SPAN)).T, _values(3), _values(TILE).T)
)


def pays(x: torch.Tensor, weight: torch.Tensor) -> bool:
    """Narrow layers and small pictures spend more on the transforms than they save."""
    fits = x.is_cpu and x.dtype == torch.float32 and weight.shape[2:] == (3, 3, 3)
    return fits and x.shape[-1] >= 32 and x.shape[:-1].numel() >= 400


def convolve(padded: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, scratch: Scratch) -> torch.Tensor:
    """`padded` is (batch, frames + 2, height + 2, width + 2, channels), with height and width in whole tiles."""
    tiles = padded.unfold(2, _SPAN, TILE).unfold(3, _SPAN, TILE).permute(5, 6, 1, 0, 2, 3, 4)
    frames, (batch, rows, columns, inputs) = tiles.shape[2] - 2, tiles.shape[3:]
    result = padded.new_empty(batch, frames, rows * TILE, columns * TILE, len(weight))
    places = result.view(batch, frames, rows, TILE, columns, TILE, -1).permute(3, 5, 1, 0, 2, 4, 6)
    outputs, band = _CHANNEL_PAIRS_AT_ONCE // inputs, max(_TILES_AT_ONCE // (frames * batch * columns), 1)

    def transformed(matrix: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        values = values.flatten(1)
        return torch.mm(matrix, values, out=scratch("spectra", values, len(matrix), values.shape[1]))

    for some, offsets, targets in zip(
        weight.split(outputs), bias.split(outputs), places.split(outputs, -1), strict=True
    ):
        taps = [_spectra_of(tap, scratch, f"tap {age}") for age, tap in enumerate(some.unbind(2))]
        for source, target in zip(tiles.split(band, 4), targets.split(band, 4), strict=True):
            gathered = scratch("tiles", padded, *source.shape).copy_(source).flatten(0, 1)
            spectra = transformed(_INPUT, gathered).view(_SPAN**2, frames + 2, -1, inputs)
            sums = scratch("tiles", padded, _SPAN**2, frames * spectra.shape[2], len(some))
            for age, tap in enumerate(taps):
                sums.baddbmm_(spectra[:, age : age + frames].flatten(1, 2), tap, beta=min(age, 1))
            torch.add(transformed(_OUTPUT, sums).view(target.shape), offsets, out=target)
    return result


def _spectra_of(tap: torch.Tensor, scratch: Scratch, name: str) -> torch.Tensor:
    """(outputs, inputs, 3, 3) as (36, inputs, outputs)."""
    spectra = scratch(name, tap, len(tap), _SPAN**2, tap.shape[1])
    return torch.bmm(_WEIGHT.expand(len(tap), -1, -1), tap.flatten(2).mT, out=spectra).permute(1, 2, 0)
