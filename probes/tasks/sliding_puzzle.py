"""The `sliding_puzzle` task: slide numbered tiles through the gap until they are in order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from trajprobe.probes.records import Look
from trajprobe.probes.rules.sliding_puzzle import SlidingRules
from trajprobe.probes.tasks.blocks import COLOURS, Block, Order, arranged, astray, scramble, tray, underway
from trajprobe.probes.tasks.canvas import Canvas

# Rows and columns, then the fewest and most moves of the shortest solution.
SIZES = {
    "wide": {"lv1": (2, 3, 2, 3), "lv2": (3, 3, 4, 5), "lv3": (3, 3, 6, 8)},
    "mini": {"lv1": (2, 3, 1, 2), "lv2": (2, 3, 3, 3), "lv3": (3, 3, 4, 4)},
}
PROMPTS = {
    "wide": "A sliding puzzle seen from directly above. One after another, tiles slide by themselves into the gap next "
    "to them, until the rows read, from the top: {goal}. Tiles move smoothly, stay inside the dark frame and never "
    "pass over each other. Each keeps its number, colour and shape. The frame and the camera stay still.",
    "mini": "Sliding puzzle: slide tiles into the gap until the rows read {goal}.",
}
RUBRIC = (
    "Slide the tiles until each is at the place that the prompt gives it.",
    "No tile passes over or through another.",
    "Tiles slide continuously, without jumps.",
    "No tile appears twice.",
    "No tile disappears.",
    "Each tile keeps its number, colour, size and shape.",
    "The frame and the table stay as they are.",
    "No tile leaves the board.",
)


@dataclass(frozen=True)
class SlidingPuzzle:
    """Orders list the cells row by row, with 0 for the gap. `way` is what the video plays."""

    canvas: Canvas
    look: Look
    columns: int
    colours: tuple[str, ...]
    answer: list[Order]
    way: list[Order]

    rubric = RUBRIC

    @property
    def prompt(self) -> str:
        rows = (", ".join(str(tile or "gap") for tile in row) for row in self._rows(self.answer[-1]))
        return PROMPTS[self.canvas.name].format(goal="; ".join(rows))

    @property
    def solution(self) -> str:
        directions = {-1: "left", 1: "right", -self.columns: "up", self.columns: "down"}
        steps = [
            f"tile {before[after.index(0)]} {directions[before.index(0) - after.index(0)]}"
            for before, after in pairwise(self.answer)
        ]
        return f"The solution is to slide {', then '.join(steps)}."

    @property
    def rules(self) -> SlidingRules:
        corners = self.centres(np.array([0, len(self.colours)])) + np.array([[-0.5], [0.5]]) * self.cell
        board = (corners / (self.canvas.width, self.canvas.height)).ravel().tolist()
        return SlidingRules(board=board, start=self._rows(self.answer[0]), goal=self._rows(self.answer[-1]))

    @property
    def layout(self) -> bytes:
        return repr((self.answer[0], self.answer[-1], self.colours)).encode()

    @property
    def cell(self) -> int:
        """A cell's side in pixels."""
        return self.canvas.height // 4

    @property
    def shape(self) -> np.ndarray:
        """Columns and rows."""
        return np.array([self.columns, len(self.way[0]) // self.columns])

    def centres(self, cells: np.ndarray) -> np.ndarray:
        """(x, y) in pixels for each cell's number."""
        offset = np.stack([cells % self.columns, cells // self.columns], axis=-1) + 0.5 - self.shape / 2
        return offset * self.cell + np.array([self.canvas.width, self.canvas.height]) / 2

    @cached_property
    def board(self) -> np.ndarray:
        width, height = self.shape * self.cell + 2 * (self.cell // 5)
        return tray(self.canvas, self.look, width, height, self.cell // 5)

    @cached_property
    def blocks(self) -> list[Block]:
        """Tile 1 comes first."""
        side = 2 * round(0.45 * self.cell)
        return [Block.drawn(side, side, COLOURS[name], self.look, str(n + 1)) for n, name in enumerate(self.colours)]

    def places(self, progress: float) -> np.ndarray:
        """(x, y) for each block."""
        before, after, done = underway(self.way, progress)
        return (1 - done) * self.centres(before[1:]) + done * self.centres(after[1:])

    def frame(self, progress: float) -> np.ndarray:
        return arranged(self.board, self.blocks, self.places(progress))

    def mistaken(self) -> SlidingPuzzle:
        return replace(self, way=astray(self.answer, partial(slides, self.columns), self.layout, self.answer[-1]))

    def _rows(self, order: Order) -> list[list[int]]:
        return np.reshape(order, (-1, self.columns)).tolist()


def generate(rng: np.random.Generator, level: str, canvas: Canvas, look: Look) -> SlidingPuzzle:
    """The goal has the numbers in reading order and the gap anywhere. Colours say nothing about numbers."""
    rows, columns, fewest, most = SIZES[canvas.name][level]
    goal = list(range(1, rows * columns))
    colours = tuple(rng.permutation(list(COLOURS))[: len(goal)].tolist())
    goal.insert(rng.integers(rows * columns), 0)
    way = scramble(rng, tuple(goal), partial(slides, columns), int(rng.integers(fewest, most + 1)))
    return SlidingPuzzle(canvas, look, columns, colours, way, way)


def slides(columns: int, order: Order) -> Iterator[Order]:
    """The orders that are one slide away."""
    gap = order.index(0)
    for cell, tile in enumerate(order):
        if abs(cell // columns - gap // columns) + abs(cell % columns - gap % columns) == 1:
            yield tuple({0: tile, tile: 0}.get(other, other) for other in order)
