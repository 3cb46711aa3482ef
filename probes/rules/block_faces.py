"""A closer look at square tiles: whether each still has ink up to its edges, and its own number."""

from dataclasses import replace
from functools import cache
from statistics import median

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trajprobe.probes.rules.block_scene import BlockScene
from trajprobe.probes.rules.block_sight import Eye, Patch, Sight
from trajprobe.probes.rules.regions import blur, length

EDGE = 0.34  # in cells: how far from a tile's middle its edges are probed
LOST = 0.24  # the opacity that two opposite edges must lack, beyond what the middle lacks
SLOW = 0.15, 0.04  # in cells a frame: the quickest movement whose blur leaves the edges, and the number
FACE = 0.6  # in cells: the side of the square that holds the number
LEAST_BLUR = 0.8  # in working pixels: a sharp number looks different at each fraction of a pixel
PLAIN = 0.04  # the spread of opacity under which a face has no number
LEGIBLE = 0.135  # in widths of a tile: the most blur at which its number is checked
# A face's misfit is 1 less its correlation with one in the first frame. Two digits may differ by as little as 0.05.
MISFIT = 0.05, 0.4  # what always passes, and what never does
WORSE = 3  # times the other tiles' misfit, which shows how well this frame keeps faces, or that to another number


class TileEye(Eye):
    """Tiles are compared by their opacity along their own hue, without what their neighbours' blur adds to it."""

    def __init__(self, scene: BlockScene, cell: float) -> None:
        super().__init__(scene)
        self._cell, self._side = cell, 2 * round(cell / 2) + 1
        self._to_opacity = scene.inks / length(scene.inks)[:, None] ** 2
        pad = (self._side, self._side)
        tiles = [np.pad(self._cut(scene.pixels - scene.empty, one.place), (pad, pad, (0, 0))) for one in self.start]
        self._tiles = cache(lambda sigma: [blur(tile, sigma) for tile in tiles])
        self._firsts = cache(self._find_firsts)
        y, x = abs(np.indices(pad) - self._side // 2) / cell
        lines = [np.maximum(1 - abs(a - EDGE) * cell, 0) * (b < EDGE) for a, b in ((x, y), (y, x))]
        middle = np.maximum(x, y) < EDGE / 2
        self._probes = np.array([(line / line.sum() - middle / middle.sum()).ravel() for line in lines])

    def _inspect(self, sight: Sight, ink: np.ndarray, sigma: float, expected: np.ndarray) -> None:
        if sight.ghosts:
            return
        firsts, faces = self._firsts(sigma)
        defaced, misfits = set(), {}
        for block, patch in sight.blocks.items():
            if (step := length(patch.place - expected[block]) / self._cell) > SLOW[0]:
                continue
            opacity = self._alone(patch, sight, ink, sigma) @ self._to_opacity[block]
            if (self._probes @ (firsts[block] - opacity).ravel()).max() > LOST:
                defaced.add(block)
            if step <= SLOW[1] and self.softness(sigma) <= LEGIBLE and faces[block].std() > PLAIN:
                misfits[block] = 1 - (_normalised(self._faces(opacity, sigma, 1)) @ _normalised(faces).T).max(0)
        for block in defaced | _renumbered(misfits):
            sight.blocks[block] = replace(sight.blocks[block], defaced=True)

    def _cut(self, image: np.ndarray, place: np.ndarray) -> np.ndarray:
        return cv2.getRectSubPix(image, (self._side, self._side), place.tolist())

    def _tile(self, block: int, sigma: float, offset: np.ndarray) -> np.ndarray:
        """A tile of the first frame, as it shows in the cell that lies this far from it."""
        return self._cut(self._tiles(sigma)[block], offset + 3 * self._side // 2)

    def _alone(self, patch: Patch, sight: Sight, ink: np.ndarray, sigma: float) -> np.ndarray:
        alone = self._cut(ink, patch.place)
        for block, other in sight.blocks.items():
            offset = patch.place - other.place
            if block != patch.block and offset @ offset < (1.3 * self._cell) ** 2:
                alone -= self._tile(block, sigma, offset)
        return alone

    def _faces(self, opacity: np.ndarray, sigma: float, shift: int) -> np.ndarray:
        """The middle, at each shift up to this one, as rows."""
        smooth = blur(opacity, max(LEAST_BLUR**2 - sigma**2, 0) ** 0.5)
        rim = round((self._side - FACE * self._cell) / 2)
        side, middle = self._side - 2 * rim, slice(rim - shift, self._side - rim + shift)
        return sliding_window_view(smooth[middle, middle], (side, side)).reshape(-1, side**2)

    def _find_firsts(self, sigma: float) -> tuple[list[np.ndarray], np.ndarray]:
        """Each tile's opacity and face in the first frame."""
        firsts = [self._tile(block, sigma, np.zeros(2)) @ along for block, along in enumerate(self._to_opacity)]
        return firsts, np.vstack([self._faces(first, sigma, 0) for first in firsts])


def _normalised(faces: np.ndarray) -> np.ndarray:
    centred = faces - faces.mean(1, keepdims=True)
    return centred / (length(centred)[:, None] + 1e-6)


def _renumbered(misfits: dict[int, np.ndarray]) -> set[int]:
    """The tiles that fit their own face badly, given each one's misfit to every face."""
    usual = median(misfit[block] for block, misfit in misfits.items()) if misfits else 0
    return {
        block
        for block, misfit in misfits.items()
        if misfit[block] > min(MISFIT[0] + WORSE * usual, max(MISFIT[0], WORSE * misfit.min()), MISFIT[1])
    }
