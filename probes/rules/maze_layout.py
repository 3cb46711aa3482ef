"""A maze's walls, corridor width and cells, from its first frame. No grid is assumed."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from trajprobe.probes.rules.footage import Window
from trajprobe.probes.rules.maze_marks import Marks
from trajprobe.probes.rules.regions import (
    at,
    blur,
    centre,
    depth,
    diameter,
    distance_to,
    grow,
    labelled,
    pieces,
    points,
    spine,
    union,
    walk,
)

CELL_PIXELS = 15  # the size at which a cell is read
MOST_PIXELS = 250_000
GRAZE = 0.22  # how far, in cells, a centre may go into a wall
CORNER = 0.3  # how near, in cells, to a wall's end a route may cut across it


@dataclass(frozen=True)
class Layout:
    """Masks and lengths are in the window's working pixels."""

    window: Window
    marks: Marks
    scene: np.ndarray  # the first frame without the agent
    free: np.ndarray
    start: np.ndarray
    goal: np.ndarray
    agent_size: float
    cell: float
    origin: np.ndarray  # the centre of cell (0, 0)
    on_grid: bool

    @cached_property
    def in_wall(self) -> np.ndarray:
        """Where a centre is too deep in a wall to be grazing it."""
        return distance_to(self.free) > GRAZE * self.cell + 1

    @cached_property
    def to_goal(self) -> np.ndarray:
        """The length of the shortest legal route to the goal's edge. Places without one count as the farthest."""
        steps = walk(self.free, self.goal)
        return np.minimum(steps, steps[np.isfinite(steps)].max())

    @cached_property
    def route_length(self) -> float:
        return max(float(at(self.to_goal, centre(self.start))), 1)

    def joined(self, places: np.ndarray) -> bool:
        """Whether these points on the floor connect without a detour: that is, no wall runs between them."""
        low = np.maximum(places.min(0) - CORNER * self.cell, 0).astype(int)
        high = (places.max(0) + CORNER * self.cell + 2).astype(int)
        parts = at(labelled(self.free[low[1] : high[1], low[0] : high[0]]), np.rint(places) - low)
        return bool((parts == parts[0]).all())

    def to_cells(self, places: np.ndarray) -> np.ndarray:
        return (places - self.origin) / self.cell


def find_layout(image: np.ndarray, marks: Marks, start_index: int) -> Layout:
    start = marks.starts[start_index]
    agent = start.body
    goal = next((goal.whole for goal in marks.goals if not (goal.body & agent).any()), None)
    if goal is None:
        raise ValueError("the agent and the goal cannot be told apart in the first frame")
    goal = goal & ~grow(agent, 2)
    ends = np.array([_inmost(agent), _inmost(goal)])
    free = _floor(marks, grow(start.whole | goal, 1), ends)
    free = _inside_border(free, ends, distance_to(agent | goal) < diameter(agent))
    reached = labelled(free)
    reached = reached == at(reached, ends[0])

    middle = spine(reached)
    widths = 2 * depth(reached)[middle]
    # In an open field the marks give the scale.
    width = min(float(np.median(widths[widths > np.quantile(widths, 0.75) / 2])), 5 * max(map(diameter, (agent, goal))))
    grid = _grid(middle, width)
    cell, origin = grid or (width, centre(agent))
    origin = origin + cell * np.rint((np.quantile(points(middle), 0.01, axis=0) - origin) / cell)

    low = np.maximum(points(reached).min(0) - 1.5 * cell, 0).astype(int)
    size = np.minimum(points(reached).max(0) + 1.5 * cell, image.shape[1::-1]).astype(int) - low
    factor = max(min(cell / CELL_PIXELS, diameter(agent) / 6), (size.prod() / MOST_PIXELS) ** 0.5)
    window = Window.around((int(low[0]), int(low[1]), int(size[0]), int(size[1])), factor)
    scene = image.astype(np.float32)
    if marks.shows_agent:
        scene[free & (distance_to(agent) <= 1.5 + diameter(agent) / 5)] = marks.floor + start.under
    layout = Layout(
        window=window,
        marks=marks,
        scene=window.shrink(scene),
        free=window.cover(free) > 0.99,  # a wall thinner than a working pixel stays unbroken
        start=window.cover(agent) > 0.4,
        goal=window.cover(goal) > 0.4,
        agent_size=diameter(agent) / window.factor,
        cell=cell / window.factor,
        origin=(origin - low + 0.5) / window.factor - 0.5,
        on_grid=grid is not None,
    )
    parts = labelled(layout.free)
    if not np.intersect1d(parts[layout.start & layout.free], parts[layout.goal & layout.free]).size:
        raise ValueError("the maze's corridors are too narrow to read at this resolution")
    return layout


def _inmost(mask: np.ndarray) -> np.ndarray:
    y, x = np.unravel_index(depth(mask).argmax(), mask.shape)
    return np.array([x, y])


def _connects(free: np.ndarray, ends: np.ndarray) -> bool:
    one, other = at(labelled(free), ends)
    return bool(one and one == other)


def _floor(marks: Marks, cleared: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Where the agent may go.

    Lines that rule the whole floor into tiles are decoration. Where there are such, a wall is what is either
    stronger or thicker than they are.
    """
    strength = blur(np.where(cleared, 0, marks.contrast), 0.7)
    limit = marks.limit
    if _connects(strength < 0.7 * limit, ends):
        return strength < limit
    low, high = 0.7 * limit, float(strength.max()) + 1
    while high - low > 2:  # the weakest barrier between the agent and the goal
        half = (low + high) / 2
        low, high = (low, half) if _connects(strength < half, ends) else (half, high)
    if _is_tiled(strength < 0.6 * high):
        for side in range(3, max(min(strength.shape) // 40, 6), 2):
            thick = cv2.morphologyEx(strength, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))
            if _connects(thick < 0.7 * limit, ends):
                strong = union(pieces(strength > max(1.4 * high, limit), 3 * side**2), strength)
                if _connects(free := (thick < limit) & ~strong, ends):
                    return free
                if np.count_nonzero(thick >= limit) > 2 * np.count_nonzero(strong):
                    return thick < limit  # pale thick walls lie over darker lines
                break
    if high <= limit:
        return strength < limit
    raise ValueError("the first frame shows no route from the agent to the goal; check the three colours")


def _is_tiled(free: np.ndarray) -> bool:
    """Whether the floor falls into many squarish parts of one size."""
    _, _, stats, _ = cv2.connectedComponentsWithStats(free.view(np.uint8), connectivity=4)
    width, height, area = stats[1:, 2:][stats[1:, cv2.CC_STAT_AREA] >= 25].T
    tiles = area[(area > 0.6 * width * height) & (np.maximum(width, height) < 1.5 * np.minimum(width, height))]
    return len(tiles) >= 6 and int((abs(tiles / np.median(tiles) - 1) < 0.3).sum()) >= len(area) / 2


def _inside_border(free: np.ndarray, ends: np.ndarray, near_ends: np.ndarray) -> np.ndarray:
    """Where a border with gates surrounds the maze, going round the outside is no route."""
    parts = pieces(~free)
    walls = union((part for part in parts if 10 * part.sum() >= parts[0].sum()), free)
    if not walls.any() or walls[[0, -1]].any() or walls[:, [0, -1]].any():
        return free
    hull = cv2.fillConvexPoly(np.zeros(free.shape, np.uint8), cv2.convexHull(points(walls).astype(np.int32)), 1) > 0
    rim = hull & grow(~hull, 1)
    inside = free & (hull | near_ends)
    return inside if grow(walls, min(free.shape) / 50)[rim].mean() > 0.7 and _connects(inside, ends) else free


def _grid(middle: np.ndarray, width: float) -> tuple[float, np.ndarray] | None:
    """The pitch and one cell centre of a square grid that the corridors' middle lines follow, if there is one."""
    run, lines = max(round(width / 3), 3), middle.view(np.uint8)
    xs = np.nonzero(cv2.morphologyEx(lines, cv2.MORPH_OPEN, np.ones((run, 1), np.uint8)))[1]
    ys = np.nonzero(cv2.morphologyEx(lines, cv2.MORPH_OPEN, np.ones((1, run), np.uint8)))[0]
    if not len(xs) or not len(ys) or len(xs) + len(ys) < 0.4 * middle.sum():
        return None
    pitches = width * np.linspace(0.92, 1.6, 400)
    waves = np.stack(
        [
            np.exp(2j * np.pi * places / pitches[:, None]) @ counts
            for places, counts in (np.unique_counts(xs), np.unique_counts(ys))
        ],
        axis=1,
    )
    fit = abs(waves).sum(1) / (len(xs) + len(ys))
    best = np.argmax(fit - 0.05 * pitches / width)
    return (float(pitches[best]), np.angle(waves[best]) / (2 * np.pi) * pitches[best]) if fit[best] > 0.85 else None
