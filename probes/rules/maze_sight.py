"""What each frame of a maze clip shows: where the agent's colour lies, and whether the maze is still the same."""

from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np

from trajprobe.probes.rules.footage import Footage
from trajprobe.probes.rules.maze_layout import Layout
from trajprobe.probes.rules.maze_marks import DISTINCT
from trajprobe.probes.rules.regions import at, blur, centre, depth, extent, grow, joined_to, length, pieces, runs

FAINT = 0.2  # the least opacity that counts as a candidate
SOLID = 0.68  # the least opacity that counts as really there
REDRAWN = 0.45  # how long, in cells, a change must be; a wall of one cell shows less than its length
_HUE_SLACK = 0.3  # how far off the agent's colour may be, relative to its strength


class Sight:
    """`ink[t]` is the agent's opacity at each pixel of frame t, and `lit[t]` the shapes that it forms."""

    def __init__(self, layout: Layout, footage: Footage) -> None:
        self.layout, self.footage = layout, footage
        marks = layout.marks
        # Colours are taken as wallness (0 on the floor, 1 on a wall) and two axes across it, which blur leaves alone.
        span = max(float(length(marks.wall - marks.floor)), 1)
        basis = np.linalg.qr(np.column_stack([marks.wall - marks.floor, marks.agent - marks.floor, [1, 2, 4]]))[0].T
        basis[0] *= np.sign(basis[0] @ (marks.wall - marks.floor)) / span
        self._matrix = np.column_stack([basis, -basis @ marks.floor])
        agent = basis @ (marks.agent - marks.floor)
        # An agent that is a shade of the walls can only be told by its shade.
        self._scale = np.array([span if length(agent[1:]) < DISTINCT else 0, 1, 1], np.float32)
        self._agent = (agent * self._scale).astype(np.float32)
        self._scenes = {sigma: self._axes(blur(layout.scene, sigma)) for sigma in set(footage.blur)}
        self.ink = self._inks()
        self.lit = np.stack([self.shapes(t, FAINT) for t in range(len(footage))])

    def shapes(self, t: int, opacity: float) -> np.ndarray:
        """Shapes at least this opaque, cut at half their own strength so that blur does not widen them."""
        peak = grow(self.ink[t], self.layout.agent_size / 2)
        least = opacity * self.footage.disc_peak(t, self.layout.agent_size)
        return (self.ink[t] >= peak / 2) & (peak >= least) & (self.ink[t] >= 0.75 * least)

    @cached_property
    def legible(self) -> bool:
        """A redrawn maze is still legible, as long as it has a floor and a solid agent or two on it."""
        layout, legible = self.layout, self.footage.matched.copy()
        for t in np.flatnonzero(~legible).tolist():
            floor = np.mean(length(self.footage.frame(t) - layout.marks.floor) < DISTINCT)
            agents = pieces(self.lit[t], layout.agent_size**2 / 8)
            solid = self.shapes(t, SOLID).any()
            legible[t] = 0.2 * layout.free.mean() < floor < 0.98 and 1 <= len(agents) <= 3 and solid
        return self.footage.is_legible(legible)

    def redrawn(self) -> list[np.ndarray]:
        """One place for each spell in which walls, the goal or other things differ from the first frame."""
        layout, times = self.layout, self.footage.spread(40)
        slack = max(layout.cell / 8, 1)
        least = min(0.3 * layout.cell**2, layout.goal.sum() / 2)
        swept, places = grow(layout.start, layout.cell / 2), []
        for before, t in zip([0, *times], times, strict=False):
            # The agent may leave a trail, and the goal may change once it is touched.
            swept |= grow(self.lit[before : t + 1].max(0), layout.cell / 4 + 2 * self.footage.blur[t])
            if (swept & layout.goal).any():
                swept |= grow(layout.goal, layout.cell / 2)
            now, then = self._axes(self.footage.frame(t)), self._scenes[self.footage.blur[t]]
            gained, lost = now - grow(then, slack), then - grow(now, slack)
            faded, deepened = -grow(-then, slack) - now, -grow(-now, slack) - then
            walls = np.where(layout.free, gained[..., 0], lost[..., 0]) > 0.4
            colours = np.maximum.reduce([gained, lost, faded, deepened])[..., 1:].max(2) > 1.4 * DISTINCT
            ends = grow(self.lit[t] | layout.start | layout.goal, 2 + 2 * self.footage.blur[t])
            trail = joined_to(grow(walls & swept, slack), ends) & swept & layout.free
            agent = grow(self.lit[t], 2 + 2 * self.footage.blur[t]) | trail
            changes = pieces((walls & ~agent) | (colours & ~swept), layout.cell / 2)
            large = [piece for piece in changes if piece.sum() >= least or extent(piece) >= REDRAWN * layout.cell]
            places.append(centre(large[0]) if large else None if self.footage.matched[t] else centre(layout.free))
        spells = runs(np.array([place is not None for place in places]))
        lasting = [spell for spell in spells if len(spell) > 1 or spell.stop == len(times)]
        return [place for spell in lasting if (place := places[spell.start]) is not None]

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

    def _axes(self, image: np.ndarray) -> np.ndarray:
        return cv2.transform(image, self._matrix)

    def _planes(self, image: np.ndarray) -> np.ndarray:
        """The scaled axes as (axis, y, x), on which arithmetic is several times faster."""
        return np.stack(cv2.split(cv2.transform(image, self._matrix * self._scale[:, None])))

    def _inks(self) -> np.ndarray:
        """A pixel must both look like the agent and have moved towards it from what was there."""
        footage, agent = self.footage, self._agent[:, None, None]
        ink, likeness = np.empty((len(footage), *self.layout.free.shape), np.float32), _towards(agent)
        for sigma in self._scenes:
            under = self._planes(blur(self.layout.scene, sigma))
            movement = _towards(agent - under)
            for t in np.flatnonzero(footage.blur == sigma).tolist():
                now = self._planes(footage.frame(t))
                ink[t] = blur(np.minimum(likeness(now), movement(now - under)).clip(0, 1), 0.5)
        return ink


def _towards(full: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Gives the share of the full colour change that has happened, less any change in another direction."""
    size = np.maximum((full * full).sum(0), DISTINCT**2)
    unit = full / size

    def measure(change: np.ndarray) -> np.ndarray:
        share = np.einsum("i...,i...->...", change, unit)
        astray = np.sqrt(np.maximum(np.einsum("i...,i...->...", change, change) / size - share**2, 0))
        return share - 2 * np.maximum(astray - _HUE_SLACK * share, 0)

    return measure
