"""The `sorting` task: move bars, without touching, into the order of their lengths."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

import numpy as np

from trajprobe.probes.records import Look
from trajprobe.probes.rules.sorting import SortingRules
from trajprobe.probes.tasks.blocks import COLOURS, Block, Order, arranged, astray, scramble, tray, underway
from trajprobe.probes.tasks.canvas import Canvas

# The number of bars, and the fewest that must be taken out of the row.
SIZES = {
    "wide": {"lv1": (4, 1), "lv2": (5, 2), "lv3": (6, 3)},
    "mini": {"lv1": (3, 1), "lv2": (4, 1), "lv3": (5, 1)},
}
# In pixels: the tray's width and height, a bar's width, the spacing of the row, and the room kept around a bar.
MEASURES = {"wide": (1120, 630, 68, 150, 30), "mini": (96, 96, 10, 17, 4)}
LENGTHS = {"wide": range(90, 271, 30), "mini": range(16, 41, 4)}
PROMPTS = {
    "wide": "Coloured bars lie in a row in a tray, seen from directly above. They move by themselves until they lie in "
    "the same row in order of length, from the {first} on the left to the {last} on the right. A bar gets past others "
    "through the free space above the row: bars never overlap and never jump. Each keeps its length, width and colour. "
    "The tray and the camera stay still.",
    "mini": "Sorting: move the bars around each other until they run from the {first} on the left to the {last}.",
}
RUBRIC = (
    "Bring the bars into one row, in the order of length that the prompt asks for.",
    "No bar passes over or through another.",
    "Bars move continuously, without jumps.",
    "No bar appears twice.",
    "No bar disappears.",
    "Each bar keeps its length, width and colour.",
    "The tray and the table stay as they are.",
)


@dataclass(frozen=True)
class Sorting:
    """Bars are numbered by where they belong, from the left. `way` is what the video plays."""

    canvas: Canvas
    look: Look
    lengths: tuple[int, ...]
    colours: tuple[str, ...]
    way: list[Order]

    rubric = RUBRIC

    @property
    def prompt(self) -> str:
        first, last = ("shortest", "longest") if self.lengths[0] < self.lengths[-1] else ("longest", "shortest")
        return PROMPTS[self.canvas.name].format(first=first, last=last)

    @property
    def solution(self) -> str:
        return f"The bars end in this order, from left to right: {', '.join(self.colours)}."

    @property
    def rules(self) -> SortingRules:
        return SortingRules(order=(self.places(0) / (self.canvas.width, self.canvas.height)).round(4).tolist())

    @property
    def layout(self) -> bytes:
        return repr((self.way[0], self.lengths, self.colours)).encode()

    @cached_property
    def board(self) -> np.ndarray:
        width, height, *_, room = MEASURES[self.canvas.name]
        return tray(self.canvas, self.look, width, height, room)

    @cached_property
    def blocks(self) -> list[Block]:
        width = MEASURES[self.canvas.name][2]
        bars = zip(self.lengths, self.colours, strict=True)
        return [Block.drawn(width, length, COLOURS[name], self.look) for length, name in bars]

    def places(self, progress: float) -> np.ndarray:
        """(x, y) for each bar. One leaves the row, passes the others while they close up, and comes back."""
        _, height, _, spacing, room = MEASURES[self.canvas.name]
        before, after, done = underway(self.way, progress)
        out, across, back = np.clip(3 * done - np.arange(3), 0, 1)
        x = self.canvas.width / 2 + spacing * (before + across * (after - before) - (len(before) - 1) / 2)
        y = (self.canvas.height + height) / 2 - room - np.array(self.lengths) / 2
        y[np.argmax(abs(after - before))] -= (out - back) * (max(self.lengths) + room)
        return np.column_stack([x, y])

    def frame(self, progress: float) -> np.ndarray:
        return arranged(self.board, self.blocks, self.places(progress))

    def mistaken(self) -> Sorting:
        return replace(self, way=astray(self.way, insertions, self.layout, tuple(sorted(self.way[0]))))


def generate(rng: np.random.Generator, level: str, canvas: Canvas, look: Look) -> Sorting:
    """Half the rows are to rise and half to fall. Colours say nothing about lengths."""
    count, moves = SIZES[canvas.name][level]
    lengths = sorted(rng.permutation(LENGTHS[canvas.name])[:count].tolist(), reverse=bool(rng.integers(2)))
    colours = tuple(rng.permutation(list(COLOURS))[:count].tolist())
    return Sorting(canvas, look, tuple(lengths), colours, scramble(rng, tuple(range(count)), insertions, moves))


def insertions(order: Order) -> Iterator[Order]:
    """The orders that come from taking one bar out and putting it in elsewhere."""
    for source, target in permutations(range(len(order)), 2):
        rest = order[:source] + order[source + 1 :]
        yield (*rest[:target], order[source], *rest[target:])
