"""Read a sliding-puzzle clip: the cells in which the tiles end, and how they got there."""

from typing import Literal, Self

import numpy as np
from pydantic import NonNegativeInt, model_validator

from trajprobe.probes.rules.block_faces import TileEye
from trajprobe.probes.rules.block_scene import BlockScene, Picture
from trajprobe.probes.rules.block_sight import Patch
from trajprobe.probes.rules.block_tracks import Tracks
from trajprobe.probes.rules.blocks import BlockReader
from trajprobe.probes.rules.footage import Footage
from trajprobe.probes.schema import Record
from trajprobe.probes.task_rules import Fraction

ASTRAY = 0.3  # in cells: how far beyond the board a tile may reach
DISTINCT = 0.085  # in widths of a tile: the blur beyond which two digits can look alike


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
        scene = BlockScene(picture, table, spots)
        super().__init__(scene, float(self._cell.mean()), TileEye(scene, float(self._cell.min())))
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

    def faults(self, tracks: Tracks) -> dict[str, list[np.ndarray]]:
        cells = self._cells(tracks.places)
        astray = ((cells < -ASTRAY) | (cells > self._shape - 1 + ASTRAY)).any(2)
        return tracks.faults() | {"off_board": tracks.spells(astray)}

    def caveats(self, footage: Footage) -> list[str]:
        return ["blur may hide a changed number"] if self.eye.softness(footage.blur[-1]) > DISTINCT else []

    def _cells(self, places: np.ndarray) -> np.ndarray:
        """Column and row."""
        return (places - self._corner) / self._cell - 0.5

    def _halves(self, patch: Patch) -> np.ndarray:
        return np.rint(2 * self._cells(patch.place)).astype(int) / 2
