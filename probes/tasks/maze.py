"""The `maze` task: a ball rolls to the goal (wide canvas), or a line is drawn to it (mini canvas)."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np

from trajprobe.probes.records import Look
from trajprobe.probes.task_rules import Colour, MazeRules
from trajprobe.probes.tasks.canvas import RED, Canvas, arc, lay, lighting, polygon_mask, stroke, to_uint8

Tile = tuple[int, int]

GREEN: Colour = (30, 170, 70)
FLOOR: dict[Look, Colour] = {"shaded": (228, 222, 208), "line": (255, 255, 255)}
WALL: dict[Look, Colour] = {"shaded": (66, 78, 100), "line": (0, 0, 0)}
# Rows and columns of rooms, then the shortest and longest route in moves from room to room.
SIZES = {
    "wide": {"lv1": (3, 5, 5, 7), "lv2": (4, 7, 9, 12), "lv3": (5, 9, 14, 19)},
    "mini": {"lv1": (4, 4, 3, 4), "lv2": (4, 4, 5, 7), "lv3": (4, 4, 8, 11)},
}
PROMPTS = {
    "wide": "A maze seen from directly above. The red ball rolls along the light corridors to the green square and "
    "stops on it. It moves smoothly, never crosses a dark wall and never jumps. There is only one ball. "
    "The walls, the green square and the camera stay still.",
    "mini": "Maze: draw one red line from the red ball along the corridors to the green square, crossing no wall.",
}
DIRECTIONS = {(-1, 0): "up", (1, 0): "down", (0, -1): "left", (0, 1): "right"}
RUBRIC = (
    "Get from the red ball's place to the green square.",
    "No wall is crossed or entered.",
    "The route is continuous, without jumps or gaps.",
    "There is one ball or one unbranched line.",
    "The ball or line does not disappear on the way.",
    "The maze and the goal stay as they are.",
)


@dataclass(frozen=True)
class Maze:
    """A maze on a grid of tiles: rooms at odd rows and columns, and a door or a wall between each two.

    The frames follow `route`, unless there is a `wrong_route`.
    """

    canvas: Canvas
    look: Look
    corridors: np.ndarray
    route: list[Tile]
    wrong_route: list[Tile] | None = None

    rubric = RUBRIC

    @property
    def prompt(self) -> str:
        return PROMPTS[self.canvas.name]

    @property
    def rules(self) -> MazeRules:
        return MazeRules(agent=RED, goal=GREEN, floor=FLOOR[self.look])

    @property
    def layout(self) -> bytes:
        return self.corridors.tobytes()

    @property
    def solution(self) -> str:
        moves = [DIRECTIONS[row - top, column - left] for (top, left), (row, column) in pairwise(self.route)]
        legs = ", then ".join(f"{way} {len(list(run))}" for way, run in groupby(moves))
        return f"The route from the red ball, in cells of the green square's size: {legs}."

    def mistaken(self) -> Maze:
        """Into the side branch that is most nearly as long. Where there is none before the goal, it stops half way."""
        right = self.route
        astray = [
            route
            for route in routes_from(self.corridors, right[0]).values()
            if len(route) % 2 and route[-1] not in right and right[-1] not in route
        ]
        best = min(astray, key=lambda route: (abs(len(route) - len(right)), len({*route} & {*right})), default=None)
        return replace(self, wrong_route=best or right[: len(right) // 4 * 2 + 1])

    @cached_property
    def tile(self) -> int:
        """A tile's side in pixels. The mini canvas has no room for the outer wall."""
        rows = len(self.corridors)
        return self.canvas.height // (rows - 2) if self.canvas.name == "mini" else int(self.canvas.height * 0.95 / rows)

    def centres(self, tiles: list[Tile]) -> np.ndarray:
        """(x, y) in pixels for each (row, column)."""
        offset = np.array(tiles) + 0.5 - np.array(self.corridors.shape) / 2
        return offset[:, ::-1] * self.tile + np.array([self.canvas.width, self.canvas.height]) / 2

    @cached_property
    def board(self) -> np.ndarray:
        """The maze and its goal, without the ball."""
        canvas, shaded = self.canvas, self.look == "shaded"
        walls = np.zeros((canvas.height, canvas.width), np.uint8)
        if shaded or canvas.name == "mini":
            walls[:] = 255
            for x, y in (self.centres(_tiles(self.corridors)) - self.tile / 2).astype(int):
                walls[y : y + self.tile, x : x + self.tile] = 0
        else:
            solid = _tiles(~self.corridors)
            for row, column in solid:
                for other in {(row + 1, column), (row, column + 1)}.intersection(solid):
                    stroke(walls, self.centres([(row, column), other]), (255, 255, 255), self.tile / 9)
        image = np.full((canvas.height, canvas.width, 3), FLOOR[self.look], np.float32)
        lay(image, walls, WALL[self.look], self.tile / 14 * shaded)
        square = self.centres(self.route[-1:]) + 0.38 * self.tile * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        lay(image, polygon_mask(canvas, square), GREEN, 0)
        return to_uint8(image * lighting(canvas, self.look))

    def put_ball(self, image: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """A copy of the image with a ball at (x, y)."""
        image = image.copy()
        left, top = np.maximum(centre.astype(int) - self.tile, 0)
        box = np.s_[top : top + 2 * self.tile, left : left + 2 * self.tile]
        patch = image[box].astype(np.float32)
        ball = np.ascontiguousarray(polygon_mask(self.canvas, arc(centre, 0.3 * self.tile))[box])
        lay(patch, ball, RED, self.tile / 14 * (self.look == "shaded"))
        image[box] = to_uint8(patch)
        return image

    def frame(self, progress: float) -> np.ndarray:
        points = travelled(self.centres(self.wrong_route or self.route), progress)
        if self.canvas.name == "wide":
            return self.put_ball(self.board, points[-1])
        image = self.put_ball(self.board, points[0])
        if progress:
            stroke(image, points, RED, 0.4 * self.tile)
        return image


def generate(rng: np.random.Generator, level: str, canvas: Canvas, look: Look) -> Maze:
    """A maze with exactly one route between any two rooms."""
    rows, columns, shortest, longest = SIZES[canvas.name][level]
    while True:
        corridors = _carve(rng, rows, columns)
        start = (2 * int(rng.integers(rows)) + 1, 2 * int(rng.integers(columns)) + 1)
        fitting = [
            route
            for route in routes_from(corridors, start).values()
            if len(route) % 2 and shortest <= len(route) // 2 <= longest
        ]
        if fitting:
            return Maze(canvas, look, corridors, fitting[rng.integers(len(fitting))])


def routes_from(corridors: np.ndarray, start: Tile) -> dict[Tile, list[Tile]]:
    """The shortest route to every tile that can be reached."""
    routes, queue = {start: [start]}, [start]
    for row, column in queue:
        for tile in ((row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)):
            if corridors[tile] and tile not in routes:
                routes[tile] = [*routes[row, column], tile]
                queue.append(tile)
    return routes


def travelled(points: np.ndarray, progress: float) -> np.ndarray:
    """The part of a polyline of equal segments that is covered at this progress."""
    whole, part = divmod(progress * (len(points) - 1), 1)
    last, following = points[int(whole)], points[min(int(whole) + 1, len(points) - 1)]
    return np.vstack([points[: int(whole) + 1], last + part * (following - last)])


def _carve(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Open the doors in random order, except those between rooms that are already joined."""
    corridors = np.zeros((2 * rows + 1, 2 * columns + 1), bool)
    corridors[1::2, 1::2] = True
    doors = [(r, c) for r in range(1, 2 * rows) for c in range(1, 2 * columns) if (r + c) % 2]
    joined: dict[Tile, list[Tile]] = {}
    for index in rng.permutation(len(doors)).tolist():
        row, column = doors[index]
        sides = ((row, column - 1), (row, column + 1)) if row % 2 else ((row - 1, column), (row + 1, column))
        one, other = (joined.get(room) or [room] for room in sides)
        if one is not other:
            corridors[row, column] = True
            joined |= dict.fromkeys(rooms := one + other, rooms)
    return corridors


def _tiles(mask: np.ndarray) -> list[Tile]:
    return [(row, column) for row, column in np.argwhere(mask).tolist()]
