"""Read a sorting clip: the order in which the bars end, and how they got there."""

from itertools import combinations
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from trajprobe.probes.rules.block_scene import BlockScene, Picture
from trajprobe.probes.rules.block_sight import Eye, Patch
from trajprobe.probes.rules.blocks import BlockReader
from trajprobe.probes.schema import Record
from trajprobe.probes.task_rules import Fraction

ROW = 0.75  # how far above or below its first place a bar may end, in widths of a bar


class SortingRules(Record):
    """`order` has a point on each bar of the first frame, as fractions of the picture's width and height.

    The bar that must end on the left comes first.
    """

    task: Literal["sorting"] = "sorting"
    order: Annotated[list[tuple[Fraction, Fraction]], Field(min_length=2)]


class SortingReader(BlockReader):
    def __init__(self, first_frame: np.ndarray, rules: SortingRules) -> None:
        picture = Picture(first_frame)
        points = np.minimum(picture.locate(rules.order), np.array(picture.pixels.shape[1::-1]) - 1)
        spots = {f"bar {number}": picture.square(point, 1.5) for number, point in enumerate(points, 1)}
        scene = BlockScene(picture, np.median(picture.pixels, axis=(0, 1)), spots)
        super().__init__(scene, max(float(np.median(np.diff(np.sort(points[:, 0])))), scene.unit), Eye(scene))
        self._disorder = self._misplaced(dict(enumerate(self.eye.start)))
        if not self._disorder:
            raise ValueError("the bars are in order already; list them in the order in which they must end")

    def answer(self, patches: list[Patch]) -> list[str]:
        row = sorted(patches, key=lambda patch: (not self._in_row(patch), patch.place[0]))
        return [self.scene.names[patch.block] + " out of the row" * (not self._in_row(patch)) for patch in row]

    def progress(self, blocks: dict[int, Patch]) -> float:
        return 1 - self._misplaced(blocks) / self._disorder

    def _in_row(self, patch: Patch) -> bool:
        start, reach = self.eye.start[patch.block], ROW * self.scene.unit
        turned = not patch.reshaped and abs(patch.box - start.box).max() > reach
        return not turned and (patch.reshaped or abs(patch.place[1] - start.place[1]) <= reach)

    def _misplaced(self, blocks: dict[int, Patch]) -> float:
        """The pairs that are not in order, and a half for each bar that is out of the row."""
        x = [blocks[block].place[0] if block in blocks else np.nan for block in range(len(self.scene.names))]
        pairs = sum(not right - left > self.scene.unit / 2 for left, right in combinations(x, 2))
        return pairs + sum(not self._in_row(patch) for patch in blocks.values()) / 2
