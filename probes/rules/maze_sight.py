"""What each frame of a maze clip shows: where the agent's colour lies, and whether the maze is still the same."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import cv2
import numpy as np

from trajprobe.probes.rules.footage import Footage
from trajprobe.probes.rules.maze_layout import Layout
from trajprobe.probes.rules.maze_marks import DISTINCT
from trajprobe.probes.rules.regions import (
    at,
    blur,
    centre,
    depth,
    erode,
    extent,
    grow,
    joined_to,
    length,
    pieces,
    planes,
    runs,
)

FAINT = 0.2  # the least opacity that counts as a candidate
SOLID = 0.68  # the least opacity that counts as really there
REDRAWN = 0.45  # how long, in cells, a change must be; a wall of one cell shows less than its length
_HUE_SLACK = 0.3  # how far off the agent's colour may be, relative to its strength


@dataclass(frozen=True)
class _Axes:
    """A picture on the palette's axes, with the least and the most that lie within the slack of each pixel."""

    values: np.ndarray
    least: np.ndarray
    most: np.ndarray


@dataclass(frozen=True)
class _Scene:
    """The scene at one blur."""

    axes: _Axes
    under: np.ndarray  # on the scaled axes
    movement: Callable[[np.ndarray], np.ndarray]


class Palette:
    """A maze's colours, and how a frame differs from its scene at any blur. All its clips share one."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.slack = max(layout.cell / 8, 1)  # how far, in pixels, an edge may shift
        marks = layout.marks
        # Colours are taken as wallness (0 on the floor, 1 on a wall) and two axes across it, which blur leaves alone.
        span = max(float(length(marks.wall - marks.floor)), 1)
        basis = np.linalg.qr(np.column_stack([marks.wall - marks.floor, marks.agent - marks.floor, [1, 2, 4]]))[0].T
        basis[0] *= np.sign(basis[0] @ (marks.wall - marks.floor)) / span
        self._matrix = np.column_stack([basis, -basis @ marks.floor])
        agent = basis @ (marks.agent - marks.floor)
        # An agent that is a shade of the walls can only be told by its shade.
        scale = np.array([span if length(agent[1:]) < DISTINCT else 0, 1, 1], np.float32)
        self._scaled, self._agent = self._matrix * scale[:, None], (agent * scale).astype(np.float32)[:, None, None]
        self._likeness = _towards(self._agent)
        self._scenes: dict[float, _Scene] = {}

    def ink(self, frame: np.ndarray, sigma: float) -> np.ndarray:
        """The agent's opacity. A pixel must both look like the agent and have moved towards it from what was there."""
        now, scene = planes(cv2.transform(frame, self._scaled)), self._scene(sigma)
        return blur(np.minimum(self._likeness(now), scene.movement(now - scene.under)).clip(0, 1), 0.5)

    def changes(self, frame: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
        """Where walls have come or gone, and where other colours have."""
        now, then = self._bounded(frame), self._scene(sigma).axes
        rise = np.maximum(now.values[1:] - then.most[1:], now.least[1:] - then.values[1:])
        fall = np.maximum(then.values[1:] - now.most[1:], then.least[1:] - now.values[1:])
        built, razed = now.values[0] - then.most[0] > 0.4, then.values[0] - now.most[0] > 0.4
        free = self._layout.free
        return (built & free) | (razed & ~free), np.maximum(rise, fall).max(0) > 1.4 * DISTINCT

    def _scene(self, sigma: float) -> _Scene:
        if sigma not in self._scenes:
            soft = blur(self._layout.scene, sigma)
            under = planes(cv2.transform(soft, self._scaled))
            self._scenes[sigma] = _Scene(self._bounded(soft), under, _towards(self._agent - under))
        return self._scenes[sigma]

    def _bounded(self, image: np.ndarray) -> _Axes:
        values = planes(cv2.transform(image, self._matrix))
        return _Axes(values, *(np.array([bound(axis, self.slack) for axis in values]) for bound in (erode, grow)))


class Sight:
    """`ink[t]` is the agent's opacity at each pixel of frame t; `lit[t]` and `solid[t]` are the shapes it forms."""

    def __init__(self, layout: Layout, palette: Palette, footage: Footage) -> None:
        self.layout, self._palette, self.footage = layout, palette, footage
        self.ink = np.empty((len(footage), *layout.free.shape), np.float32)
        self.lit, self.solid = np.empty((2, *self.ink.shape), bool)
        for t in range(len(footage)):
            ink = self.ink[t] = palette.ink(footage.frame(t), footage.blur[t])
            # Shapes are cut at half their own strength, so that blur does not widen them.
            peak = grow(ink, layout.agent_size / 2)
            cut, full = ink >= peak / 2, footage.disc_peak(t, layout.agent_size)
            for shapes, least in ((self.lit, FAINT * full), (self.solid, SOLID * full)):
                shapes[t] = cut & (peak >= least) & (ink >= 0.75 * least)

    @cached_property
    def legible(self) -> bool:
        """A redrawn maze is still legible, as long as it has a floor and a solid agent or two on it."""
        layout, legible = self.layout, self.footage.matched.copy()
        for t in np.flatnonzero(~legible).tolist():
            floor = np.mean(length(self.footage.frame(t) - layout.marks.floor) < DISTINCT)
            agents = pieces(self.lit[t], layout.agent_size**2 / 8)
            solid = self.solid[t].any()
            legible[t] = 0.2 * layout.free.mean() < floor < 0.98 and 1 <= len(agents) <= 3 and solid
        return self.footage.is_legible(legible)

    def redrawn(self) -> list[np.ndarray]:
        """One place for each spell in which walls, the goal or other things differ from the first frame."""
        layout, times = self.layout, self.footage.spread(40)
        swept = [grow(layout.start, layout.cell / 2)]
        for before, t in zip([0, *times], times, strict=False):
            # The agent may leave a trail, and the goal may change once it is touched.
            so_far = swept[-1] | grow(self.lit[before : t + 1].max(0), layout.cell / 4 + 2 * self.footage.blur[t])
            swept.append(so_far | grow(layout.goal, layout.cell / 2) if (so_far & layout.goal).any() else so_far)
        change = cache(lambda index: self._change(times[index], swept[index + 1]))
        # A spell must last two frames or reach the end, so every other frame is enough to come upon it.
        changed = np.zeros(len(times), bool)
        for index in range(len(times) - 1, -1, -2):
            if change(index) is not None:
                for near in range(max(index - 1, 0), min(index + 2, len(times))):
                    changed[near] = change(near) is not None
        lasting = [spell for spell in runs(changed) if len(spell) > 1 or spell.stop == len(times)]
        return [place for spell in lasting if (place := change(spell.start)) is not None]

    def heads(self, t: int, piece: np.ndarray) -> list[np.ndarray]:
        """The places in a long shape that are as broad as the agent and no longer: an agent on its thinner trail."""
        size = self.layout.agent_size
        inside = depth(piece)
        cores = pieces(inside >= max(0.4 * size, 0.8 * inside.max()))
        slack = 2 * self.footage.blur[t]
        if extent(piece) <= 1.3 * size + slack or any(extent(core) > 0.6 * size + slack for core in cores):
            return []
        return [centre(core) for core in cores]

    def gap_to_goal(self, place: np.ndarray) -> float:
        """In cells, along the floor."""
        return float(at(self.layout.to_goal, place)) / self.layout.cell

    def _change(self, t: int, swept: np.ndarray) -> np.ndarray | None:
        """Where frame t differs most from the first frame, other than by the agent and its trail."""
        layout, sigma = self.layout, self.footage.blur[t]
        walls, colours = self._palette.changes(self.footage.frame(t), sigma)
        unexplained = walls & ~grow(self.lit[t], 2 + 2 * sigma)
        if (trail := unexplained & swept & layout.free).any():
            ends = grow(self.lit[t] | layout.start | layout.goal, 2 + 2 * sigma)
            unexplained &= ~(trail & joined_to(grow(walls & swept, self._palette.slack), ends))
        least = min(0.3 * layout.cell**2, np.count_nonzero(layout.goal) / 2)
        for piece in pieces(unexplained | (colours & ~swept), layout.cell / 2):
            if np.count_nonzero(piece) >= least or extent(piece) >= REDRAWN * layout.cell:
                return centre(piece)
        return None if self.footage.matched[t] else centre(layout.free)


def _towards(full: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Gives the share of the full colour change that has happened, less any change in another direction."""
    size = np.maximum((full * full).sum(0), DISTINCT**2)
    unit = full / size

    def measure(change: np.ndarray) -> np.ndarray:
        share = np.einsum("i...,i...->...", change, unit)
        astray = np.sqrt(np.maximum(np.einsum("i...,i...->...", change, change) / size - share**2, 0))
        return share - 2 * np.maximum(astray - _HUE_SLACK * share, 0)

    return measure
