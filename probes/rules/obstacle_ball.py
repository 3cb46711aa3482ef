"""Whether a ball, seen from the side, moves as a ball can. Lengths are in its diameters."""

from functools import cache

import numpy as np

from trajprobe.probes.rules.maze_route import TELEPORT
from trajprobe.probes.rules.regions import at, distance_to, length, runs, union, walk
from trajprobe.probes.rules.spots import Track, lurches

LONGEST_STEP = 4  # between two frames, even at an even pace, unless it is a free fall
LURCH = 2  # between two frames, when that is four times the usual pace
CLEARANCE = 0.15  # a centre that is nearer to a solid has sunk into it
TOUCH = 0.9  # a centre that is farther from any solid is in the air
CLIMB = 1.5  # the highest bounce
FLIGHT = 2  # the farthest that a ball goes through the air on a nearly level course
HANG = 0.15  # the share of the clip for which a ball in the air must stand still to be hanging


class Flight:
    """The ball's faults, given the walls, the blocks, and for each frame which blocks are at home."""

    def __init__(
        self, track: Track, size: float, walls: np.ndarray, blocks: list[np.ndarray], homes: list[np.ndarray]
    ) -> None:
        @cache
        def gaps(home: tuple[bool, ...]) -> np.ndarray:
            return distance_to(walls | union((b for b, there in zip(blocks, home, strict=True) if there), walls)) / size

        self._size, self._times, self._places = size, track.times, track.places
        self._gaps = [gaps(tuple(homes[max(int(t), 0)])) for t in track.times]
        self._clearance = np.array([at(gap, place) for gap, place in zip(self._gaps, track.places, strict=True)])
        steps = np.diff(track.places, axis=0) / size
        self._clear = np.array([self._is_clear(index) for index in range(len(steps))], bool)
        spans, self._frames = length(steps), len(homes)
        moves, falls = spans / np.diff(track.times), self._clear & (steps[:, 1] > 2 * abs(steps[:, 0]))
        self._jumped = (lurches(moves, LURCH) | (moves > LONGEST_STEP)) & ~falls
        self._jumped |= (moves > LURCH) & (moves > TELEPORT * spans[spans > 0.1].sum())
        self.skipped = float(spans[self._jumped].sum() / max(spans.sum(), 1))
        self.jumps = list(track.places[1:][self._jumped])

    def crossings(self) -> list[np.ndarray]:
        """The ball sank into a solid, or came out on its other side with no short way round."""
        inside = self._clearance < CLEARANCE
        for index in np.flatnonzero(~self._clear & ~self._jumped & (np.diff(self._times) == 1)).tolist():
            inside[index + 1] |= inside[index] or not self._has_way_round(index)
        return [self._places[spell.start] for spell in runs(inside)]

    def floatings(self, loose: list[list[np.ndarray]]) -> list[np.ndarray]:
        """The ball climbed, flew level or hung in the air. Each frame's `loose` blocks can bear it."""
        places = self._places / self._size
        borne = [
            any(length(block - place) < 1.5 * self._size for block in loose[max(int(t), 0)])
            for t, place in zip(self._times, self._places, strict=True)
        ]
        odd = np.maximum.accumulate(places[:, 1]) - places[:, 1] > CLIMB
        for spell in runs((self._clearance > TOUCH) & ~np.array(borne)):
            course, times = places[spell], self._times[spell]
            across, down = np.moveaxis(course[:, None] - course, -1, 0)
            waited = times[:, None] - times
            flew = (abs(across) > FLIGHT) & (abs(down) < 0.2 * abs(across))
            hung = (waited > HANG * self._frames) & (np.hypot(across, down) < 0.15)
            odd[spell] |= (flew | hung).any()
        return [self._places[spell.start] for spell in runs(odd)]

    def _is_clear(self, index: int) -> bool:
        """Whether the straight line from one sighting to the next meets nothing."""
        before, after = self._places[index : index + 2]
        return bool(at(self._gaps[index + 1], np.linspace(before, after, int(length(after - before)) + 2)).all())

    def _has_way_round(self, index: int) -> bool:
        """A quick ball rounds the end of a ramp between two frames."""
        before, after = self._places[index : index + 2]
        source = np.zeros(self._gaps[0].shape, bool)
        source[round(before[1]), round(before[0])] = True
        steps = at(walk(self._gaps[index + 1] >= CLEARANCE, source), after)
        return bool(steps <= abs(after - before).sum() + 2 * self._size)
