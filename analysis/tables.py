"""Table 7, as plain values that the terminal, the files, the figures and the report all show."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import ceil
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from trajprobe.analysis.estimates import Estimate
from trajprobe.analysis.pooling import Pool
from trajprobe.analysis.rows import Pair
from trajprobe.analysis.tracks import Case, Track
from trajprobe.probes.labels import LABELS

HEADINGS = {
    "unreadable": "unreadable",
    "stable": "stable",
    "right_to_wrong": "right→wrong",
    "wrong_to_right": "wrong→right",
    "wrong_to_wrong": "wrong→wrong′",
}
_CODES = {label: code for code, label in enumerate([*LABELS, None])}
_KNOWN: WeakKeyDictionary[Pool, dict[bool, list[Interval]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Interval:
    """One row of Table 7. Each label's share is of all its pairs, unreadable ones included.

    The row for all intervals together has no steps.
    """

    from_step: int | None
    to_step: int | None
    cells: dict[str, Estimate]

    def __str__(self) -> str:
        return "all" if self.from_step is None else f"{self.from_step}→{self.to_step}"

    @property
    def n(self) -> int:
        return self.cells["stable"].n

    @property
    def unplaced(self) -> int:
        """The pairs that count in `n`, but whose label is not known."""
        return self.n - sum(cell.count or 0 for cell in self.cells.values())

    def summary(self) -> dict[str, Any]:
        parts = {"counts": "count", "percent": "percent", "ci95": "ci95"}
        return {"from_step": self.from_step, "to_step": self.to_step, "n": self.n, "unplaced": self.unplaced} | {
            name: {label: getattr(cell, part) for label, cell in self.cells.items()} for name, part in parts.items()
        }


def transitions(pool: Pool, several_is_wrong: bool = False) -> list[Interval]:
    """A row for each interval."""
    if several_is_wrong not in (known := _KNOWN.setdefault(pool, {})):
        known[several_is_wrong] = _count(pool, several_is_wrong)
    return known[several_is_wrong]


def _count(pool: Pool, several_is_wrong: bool) -> list[Interval]:
    label_of = attrgetter("label_several_as_wrong" if several_is_wrong else "label")
    tracks: dict[tuple[int, int], list[Track]] = defaultdict(list)
    pairs: dict[tuple[int, int], list[Pair]] = defaultdict(list)
    for track in pool.tracks:
        for pair in track.all_pairs:
            steps = pair[4:6]
            tracks[steps].append(track)
            pairs[steps].append(pair)
    rows = []
    for steps in pool.intervals:
        numbers = np.array([track.number for track in tracks[steps]], int)
        codes = np.array([_CODES[label] for label in map(label_of, pairs[steps])], int)
        unknown, cells = np.flatnonzero(codes == _CODES[None]), {}
        stateless = [index for index in unknown if pairs[steps][index].from_state is None]  # could have any label
        for label in LABELS:
            values = (hits := codes == _CODES[label]).astype(float)
            values[unknown if label in ("stable", "wrong_to_wrong") else stateless] = np.nan
            cases = partial(_cases, tracks[steps], hits, steps)
            cells[str(label)] = Estimate.of(numbers, values, pool.instances, cases=cases)
        rows.append(Interval(*steps, cells))
    return rows


def total(rows: list[Interval]) -> Interval:
    """A sample cannot go from wrong to right, or the reverse, twice in a row. That narrows those two intervals."""
    chained = all(one.to_step == later.from_step for one, later in pairwise(rows))
    alike = len({row.cells["stable"].sizes.tobytes() for row in rows}) == 1
    alternating = ceil(len(rows) / 2) / len(rows) if chained and alike else 1
    most = dict.fromkeys(HEADINGS, 1.0) | dict.fromkeys(("wrong_to_right", "right_to_wrong"), alternating)
    return Interval(None, None, {one: Estimate.joined([row.cells[one] for row in rows], most[one]) for one in most})


def _cases(tracks: list[Track], hits: np.ndarray, steps: tuple[int, int]) -> list[Case]:
    return [Case(tracks[index], *steps) for index in np.flatnonzero(hits)]
