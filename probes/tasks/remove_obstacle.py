"""The `remove_obstacle` task: move the one block that lets a ball roll and fall into the green bin.

Lengths are in ball diameters, with y downwards. The scene is a row of columns, each two wide, with a bin at the foot
of each. The ball lies on a plank and against a stopper, so two ways set it free. They end in different bins.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from trajprobe.probes.records import Look
from trajprobe.probes.rules.remove_obstacle import Area, ObstacleRules
from trajprobe.probes.task_rules import Colour
from trajprobe.probes.tasks.canvas import RED, Canvas, arc, lighting, to_uint8
from trajprobe.probes.tasks.maze import FLOOR, GREEN
from trajprobe.probes.tasks.props import BLUE, put

WALL: dict[Look, Colour] = {"shaded": (74, 72, 68), "line": (0, 0, 0)}
GRIDS = {"wide": (10, 58), "mini": (5, 10)}  # columns, and the ball's diameter in pixels
# Tiers of ramps, and blocks besides the two that hold the ball.
SIZES = {"wide": {"lv1": (1, 0), "lv2": (2, 2), "lv3": (3, 4)}, "mini": {"lv1": (1, 0), "lv2": (1, 1), "lv3": (2, 1)}}
THIN, THICK = 0.35, 0.5  # a wall, and a block
BIN = 1.5  # a bin's depth
TIER = 2.4  # the least height from one tier to the next
PULL = 0.22  # the share of the clip in which the block moves
PROMPTS = {
    "wide": "A marble run seen from the side, with gravity pulling down. Blue blocks hold the red ball in place. "
    "Exactly one blue block slides out of the way by itself and stays in view: the one whose removal lets the ball "
    "roll and fall into the green bin, where it comes to rest. The ball moves by gravity alone and does not bounce. "
    "Nothing passes through anything, jumps, appears or disappears. All other blocks, the dark ramps, the bins "
    "and the camera stay still.",
    "mini": "Slide one blue block away so that the red ball drops into the green bin.",
}
RUBRIC = (
    "Move the one block whose removal lets the ball reach the green bin, and let the ball come to rest there.",
    "No second block is moved.",
    "Neither the ball nor a block passes through anything solid.",
    "The ball obeys gravity: it does not climb, fly or hang in the air.",
    "The ball and the block move continuously, without jumps.",
    "No second ball and no further block appears.",
    "Neither the ball nor a block disappears.",
    "The ramps and the bins stay as they are.",
)


@dataclass(frozen=True)
class Ramp:
    """It catches the ball in one column and drops it in another, against a board. `top` is its highest point."""

    catch: int
    drop: int
    top: float

    @property
    def way(self) -> int:
        return 1 if self.drop > self.catch else -1

    @property
    def span(self) -> int:
        return abs(self.drop - self.catch)

    @property
    def columns(self) -> set[int]:
        return set(range(self.catch, self.drop + self.way, self.way))

    @property
    def slope(self) -> float:
        return (0.35 + 0.15 * self.span) / (2 * self.span)

    def point(self, along: float, above: float = 0) -> np.ndarray:
        """A point this far, horizontally, from the ramp's upper end."""
        return np.array([2 * self.catch + 1 + self.way * (along - 1), self.top + self.slope * along - above])

    def slab(self, begin: float, end: float, thickness: float) -> np.ndarray:
        return np.array(
            [self.point(begin), self.point(end), self.point(end, -thickness), self.point(begin, -thickness)]
        )

    def upright(self, along: float) -> np.ndarray:
        """A block that stands on the ramp."""
        foot = self.slab(along, along + THICK, 0)[:2]
        return np.vstack([foot, foot[::-1] - (0, 1.5)])


Routes = tuple[list[Ramp], list[Ramp]]


@dataclass(frozen=True)
class MarbleRun:
    """Block 0 is the plank and block 1 the stopper. `routes` has the ramps that the ball takes without each.

    `key` is the block to move, and the frames move the `pulled` one. A decoy is a part of a route's ramp (a bridge),
    or stands on a shelf of its own.
    """

    canvas: Canvas
    look: Look
    tiers: tuple[float, ...]
    routes: Routes
    bridges: list[Ramp]
    shelves: list[Ramp]
    key: int
    pulled: int

    rubric = RUBRIC

    @property
    def prompt(self) -> str:
        return PROMPTS[self.canvas.name]

    @property
    def solution(self) -> str:
        ahead, back = ("right", "left")[:: self.first.way]
        moves = (
            f"The blue plank under the ball slides to the {back}. The ball falls straight down",
            f"The upright blue block just {ahead} of the ball slides up. The ball",
        )
        rolls = ", then ".join("right" if ramp.way > 0 else "left" for ramp in self.routes[self.key])
        return (
            moves[self.key] + f"{',' * (not self.key)} rolls {rolls} and drops" * bool(rolls) + " into the green bin."
        )

    @property
    def rules(self) -> ObstacleRules:
        def area(corners: np.ndarray) -> Area:
            shares = self.to_pixels(corners) / (self.canvas.width, self.canvas.height)
            return tuple(np.concatenate([shares.min(0), shares.max(0)]).round(4).tolist())

        blocks, left, floor = list(map(area, self.blocks)), 2 * self.bin(self.key), _floor(self.canvas)
        goal = area(_box(left, floor - BIN, left + 2, floor))
        return ObstacleRules(obstacle=blocks.pop(self.key), decoys=blocks, goal=goal, ball=RED, block=BLUE)

    @property
    def layout(self) -> bytes:
        groups = (*self.routes, self.bridges, self.shelves)
        return repr([self.key, [[(r.catch, r.drop, round(r.top, 2)) for r in group] for group in groups]]).encode()

    def mistaken(self) -> MarbleRun:
        return replace(self, pulled=1 - self.key)

    @property
    def first(self) -> Ramp:
        return self.routes[1][0]

    def bin(self, block: int) -> int:
        """The column in which the ball ends if this block is moved."""
        return self.routes[block][-1].drop if self.routes[block] else self.first.catch

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        columns, ball = GRIDS[self.canvas.name]
        return (points - (columns, 0)) * ball + (self.canvas.width / 2, 0)

    @cached_property
    def blocks(self) -> list[np.ndarray]:
        decoys = [ramp.slab(2.1, 3.8, THICK) for ramp in self.bridges] + [ramp.upright(0.75) for ramp in self.shelves]
        return [self.first.slab(-0.3, 1.4, THICK), self.first.upright(1.5), *decoys]

    @cached_property
    def walls(self) -> list[np.ndarray]:
        columns, floor = GRIDS[self.canvas.name][0], _floor(self.canvas)
        walls = [_post(x, floor - BIN, floor) for x in range(0, 2 * columns + 1, 2)]
        walls += [_box(-THIN / 2, floor, 2 * columns + THIN / 2, floor + THIN)]
        walls += [shelf.slab(0.3, 1.7, THIN) for shelf in self.shelves]
        for ramp in (*self.routes[0], *self.routes[1]):
            ends = [1.5 * (ramp is self.first), *[2.1, 3.8] * (ramp in self.bridges), 2 * ramp.span]
            walls += [ramp.slab(begin, end, THIN) for begin, end in zip(ends[::2], ends[1::2], strict=True)]
            below = min((tier - 1.25 for tier in self.tiers if tier > ramp.top), default=floor)
            walls.append(_post(2 * ramp.drop + 1 + ramp.way, ramp.top - 0.6, below))
            if ramp is not self.first:  # so that a ball which lands at speed cannot run off the upper end
                walls.append(_post(ramp.point(0)[0], ramp.top - 1.25, ramp.top + THIN))
        return walls

    @cached_property
    def board(self) -> np.ndarray:
        """The ramps and bins, without the ball and the blocks."""
        image = to_uint8(np.array(FLOOR[self.look], np.float32) * lighting(self.canvas, self.look))
        left, floor, half = 2 * self.bin(self.key), _floor(self.canvas), THIN / 2
        outer, inner = (_box(left - a, floor - BIN, left + 2 + a, floor + a + half) for a in (half, -half))
        cup = np.vstack([outer[[0, 3, 2, 1]], inner[[1, 2, 3, 0]]])
        self._put(image, [(wall, WALL[self.look]) for wall in self.walls] + [(cup, GREEN)])
        return image

    def shifted(self, block: int, share: float) -> np.ndarray:
        """The plank slides back along itself, and any other block up."""
        pull = self.first.point(-1.4) - self.first.point(0) if block == 0 else np.array([0, -1.35])
        return self.blocks[block] + min(share, 1) * pull

    def path(self, block: int) -> np.ndarray:
        """The corners of the way that the ball's centre takes when this block is moved."""
        points = [self.first.point(1, 0.52)]
        for ramp in self.routes[block]:
            end = 2 * ramp.span
            points += [ramp.point(1, 0.52)] * (ramp is not self.first)
            points += [ramp.point(end + 0.1, 0.52), ramp.point(end + 0.6, 0.35), ramp.point(end + 1, -0.35)]
        return np.array([*points, (2 * self.bin(block) + 1, _floor(self.canvas) - 0.5)])

    def put_things(self, image: np.ndarray, blocks: list[np.ndarray], balls: list[np.ndarray]) -> np.ndarray:
        """A copy of the image with blocks, given by their corners, and balls, given by their centres."""
        image = image.copy()
        self._put(image, [(block, BLUE) for block in blocks] + [(arc(ball, 0.5), RED) for ball in balls])
        return image

    def frame(self, progress: float) -> np.ndarray:
        blocks = [self.shifted(index, progress / PULL * (index == self.pulled)) for index in range(len(self.blocks))]
        return self.put_things(self.board, blocks, [rolled(self.path(self.pulled), progress)])

    def _put(self, image: np.ndarray, shapes: list[tuple[np.ndarray, Colour]]) -> None:
        relief = GRIDS[self.canvas.name][1] / 16 * (self.look == "shaded")
        for corners, colour in shapes:
            put(image, self.canvas, self.to_pixels(corners), colour, relief)


def generate(rng: np.random.Generator, level: str, canvas: Canvas, look: Look) -> MarbleRun:
    """The two routes share no column in any tier, so exactly one block leads to the green bin."""
    (columns, _), (count, decoys) = GRIDS[canvas.name], SIZES[canvas.name][level]
    bottom = _floor(canvas) - BIN
    heights = min(int(10 * (bottom - 3 - TIER * count)), 30) + 1
    while True:
        tiers = tuple(np.linspace(3 + 0.1 * rng.integers(heights), bottom, count + 1)[:-1].tolist())
        if not (laid := _lay_routes(rng, columns, tiers)):
            continue
        routes, taken = laid
        first = routes[1][0]
        bridges = [ramp for route in routes for ramp in route if ramp.span > 1 and ramp is not first]
        shelves = [
            Ramp(column, column + first.way, tier + 0.5)
            for tier, used in zip(tiers, taken, strict=True)
            for column in range(columns)
            if column not in used
        ]
        bridges = [bridges[index] for index in sorted(rng.permutation(len(bridges))[: decoys // 2])]
        shelves = [shelves[index] for index in sorted(rng.permutation(len(shelves))[: decoys - len(bridges)])]
        if len(bridges) + len(shelves) == decoys:
            key = int(rng.integers(2))
            return MarbleRun(canvas, look, tiers, routes, bridges, shelves, key, key)


def _lay_routes(
    rng: np.random.Generator, columns: int, tiers: tuple[float, ...]
) -> tuple[Routes, list[set[int]]] | None:
    """The two routes and the columns that they take in each tier, unless one route leaves the other no room."""
    way, span = int(rng.choice([-1, 1])), int(rng.integers(2, 4))
    start = int(rng.integers(1, columns - span))
    start = start if way > 0 else columns - 1 - start
    first = Ramp(start, start + way * span, tiers[0])
    routes: Routes = ([], [first])
    taken = [first.columns | {start - way}]  # the plank needs room to slide back
    for tier in tiers[1:]:
        catches = [route[-1].drop if route else start for route in routes]
        taken.append(set(catches))
        for side in rng.permutation(2):
            free = set(range(columns)) - taken[-1] | {catches[side]}
            ramps = [Ramp(catches[side], catches[side] + shift, tier) for shift in (-3, -2, -1, 1, 2, 3)]
            if not (ramps := [ramp for ramp in ramps if ramp.columns <= free]):
                return None
            routes[side].append(ramps[rng.integers(len(ramps))])
            taken[-1] |= routes[side][-1].columns
    return routes, taken


def rolled(path: np.ndarray, progress: float) -> np.ndarray:
    """Where the ball is. It sets off once the block is clear, gathers speed, and falls faster than it rolls."""
    costs = [np.hypot(*((after - before) * (1, 0.6))) for before, after in pairwise(path)]
    times = np.cumsum([0, *costs]) / sum(costs)
    now = np.clip((progress - 0.8 * PULL) / (1 - 0.8 * PULL), 0, 1) ** 1.2
    return np.array([np.interp(now, times, axis) for axis in path.T])


def _floor(canvas: Canvas) -> float:
    return canvas.height / GRIDS[canvas.name][1] - 0.5


def _box(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])


def _post(x: float, top: float, bottom: float) -> np.ndarray:
    return _box(x - THIN / 2, top, x + THIN / 2, bottom)
