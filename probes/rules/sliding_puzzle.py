"""Read a sliding-puzzle clip: the cells in which the tiles end, and how they got there."""

from typing import Literal, Self

import cv2
import numpy as np
from pydantic import NonNegativeInt, model_validator

from trajprobe.probes.rules.block_scene import BlockScene, Picture
from trajprobe.probes.rules.block_sight import SOLID, Patch
from trajprobe.probes.rules.block_tracks import Tracks
from trajprobe.probes.rules.blocks import BlockReader
from trajprobe.probes.rules.footage import Footage
from trajprobe.probes.rules.regions import blur, length
from trajprobe.probes.schema import Record
from trajprobe.probes.task_rules import Fraction

ASTRAY = 0.3  # in cells: how far beyond the board a tile may reach
LEGIBLE = 0.07  # in widths of a tile: the most blur at which its number is checked
SAME_FACE = 0.6  # correlation with the tile's face in the first frame


class SlidingRules(Record):
    """`board` is the left, top, right and bottom of the cells, as fractions of the picture's width and height.

    `start` and `goal` give the tiles' numbers row by row, with 0 for the gap.
    """

    task: Literal["sliding_puzzle"] = "sliding_puzzle"
    board: tuple[Fraction, Fraction, Fraction, Fraction]
    start: list[list[NonNegativeInt]]
    goal: list[list[NonNegativeInt]]

    @model_validator(mode="after")
    def _is_a_puzzle(self) -> Self:
        if self.board[0] >= self.board[2] or self.board[1] >= self.board[3]:
            raise ValueError("give the board as left, top, right, bottom")
        if len({len(row) for row in self.start + self.goal}) != 1 or len(self.start) != len(self.goal):
            raise ValueError("start and goal must have the same number of rows, all of one length")
        start, goal = (sorted(tile for row in rows for tile in row) for rows in (self.start, self.goal))
        if start != goal or len(set(start)) < len(start) or 0 not in start:
            raise ValueError("start and goal must each have the same numbers once, and one 0 for the gap")
        if self.start == self.goal:
            raise ValueError("start and goal are the same")
        return self


class SlidingReader(BlockReader):
    def __init__(self, first_frame: np.ndarray, rules: SlidingRules) -> None:
        picture = Picture(first_frame)
        tiles = np.sort(np.ravel(rules.start))
        start, goal = (
            np.array([np.argwhere(np.equal(rows, tile))[0, ::-1] for tile in tiles])
            for rows in (rules.start, rules.goal)
        )
        self._corner, far = picture.locate(np.reshape(rules.board, (2, 2)))
        self._shape = np.array(np.shape(rules.start)[::-1])
        self._cell = (far - self._corner) / self._shape
        gap, *centres = self._corner + (start + 0.5) * self._cell
        spots = {
            f"tile {tile}": picture.square(centre, np.maximum(0.33 * self._cell, 1))
            for tile, centre in zip(tiles[1:], centres, strict=True)
        }
        table = picture.colour(picture.square(gap, np.maximum(0.15 * self._cell, 1)))
        super().__init__(BlockScene(picture, table, spots), float(self._cell.mean()))
        for patch, cell in zip(self.eye.start, start[1:], strict=True):
            if abs(self._cells(patch.place) - cell).max() > 0.2:
                raise ValueError(f"{self.scene.names[patch.block]} is not in the middle of its cell; check the board")
        self._goal, self._disorder = goal[1:], abs(goal - start)[1:].sum()

    def answer(self, patches: list[Patch]) -> list[str]:
        cells = sorted((patch.block, *self._halves(patch)[::-1]) for patch in patches)
        return [f"{self.scene.names[block]} at r{row:g}c{column:g}" for block, row, column in cells]

    def progress(self, blocks: dict[int, Patch]) -> float:
        """By the tiles' distances from their cells. A missing tile is as far away as can be."""
        away = sum(abs(self._halves(patch) - self._goal[block]).sum() for block, patch in blocks.items())
        return float(1 - (away + len(self._goal) - len(blocks)) / self._disorder)

    def faults(self, tracks: Tracks, footage: Footage) -> dict[str, list[np.ndarray]]:
        cells, faults = self._cells(tracks.places), tracks.faults()
        faults["morphed"] = faults["morphed"] or self._renumbered(tracks, footage)
        return faults | {"off_board": tracks.spells(((cells < -ASTRAY) | (cells > self._shape - 1 + ASTRAY)).any(2))}

    def _cells(self, places: np.ndarray) -> np.ndarray:
        """Column and row."""
        return (places - self._corner) / self._cell - 0.5

    def _halves(self, patch: Patch) -> np.ndarray:
        return np.rint(2 * self._cells(patch.place)).astype(int) / 2

    def _renumbered(self, tracks: Tracks, footage: Footage) -> list[np.ndarray]:
        """Resting tiles that show another face at the end, or in two of eight frames. Blur hides this."""
        changed: dict[int, list[np.ndarray]] = {}
        last = len(tracks.times) - 1
        for row in np.unique(np.linspace(last, 0, 8).astype(int)):
            t, sight = tracks.times[row], tracks.sights[row]
            if sight.ghosts or np.hypot(footage.blur[t], self.scene.reference.own_blur) > LEGIBLE * self.scene.unit:
                continue
            first, frame = blur(self.scene.pixels, footage.blur[t]), footage.frame(t)
            faces = [self._face(first, patch, 0) for patch in self.eye.start]
            for block, patch in sight.blocks.items():
                moving = length(patch.place - tracks.places[max(row - 1, 0) : row + 2, block]).max() > 1
                if moving or patch.strength < SOLID or patch.share < 0.9 or faces[block].std() < 15:
                    continue
                face = self._face(frame, patch, 2)
                likeness = [cv2.matchTemplate(face, other, cv2.TM_CCOEFF_NORMED).max() for other in faces]
                if likeness[block] < max(SAME_FACE, max(likeness) - 0.08):
                    changed.setdefault(block, []).extend([patch.place] * (1 + (row == last)))
        return [places[-1] for places in changed.values() if len(places) > 1]

    def _face(self, image: np.ndarray, patch: Patch, margin: int) -> np.ndarray:
        """How far the middle of a tile differs from its own colour."""
        side = round(0.7 * self.scene.unit) + 2 * margin
        face = cv2.getRectSubPix(image, (side, side), patch.place.tolist())
        return length(face - np.median(face, axis=(0, 1)))
