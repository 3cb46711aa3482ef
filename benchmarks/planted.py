"""Clips whose state is known because their fault was planted, and the ways in which early steps degrade them."""

from dataclasses import dataclass, replace
from pathlib import Path

import av
import cv2
import numpy as np

from trajprobe.probes.tasks import maze, pick_unique
from trajprobe.probes.tasks.canvas import LEVELS, RED, WIDE, stroke

STATES = {
    "agent": {
        "none": "right",
        "still": "wrong",
        "short": "wrong",
        "dead_end": "wrong",
        "wall": "wrong",
        "jump": "wrong",
        "duplicate": "wrong",
        "vanish": "wrong",
        "redraw": "wrong",
        "ghost": "several",
        "noise": "unreadable",
    },
    "line": {
        "none": "right",
        "short": "wrong",
        "dead_end": "wrong",
        "wall": "wrong",
        "jump": "wrong",
        "gap": "wrong",
        "duplicate": "wrong",
        "ghost": "several",
    },
    "pick": {
        "none": "right",
        "still": "wrong",
        "other": "wrong",
        "duplicate": "wrong",
        "redraw": "wrong",
        "ghost": "several",
        "noise": "unreadable",
    },
}
KINDS = [(form, fault) for form, faults in STATES.items() for fault in faults]


@dataclass(frozen=True)
class Damage:
    """Blur is a Gaussian sigma in tiles (mazes) or object diameters; drift runs from 0 to a strong yellow cast."""

    blur: float = 0
    drift: float = 0
    grain: float = 0
    crf: int = 18
    pace: float = 1  # the share of the clip in which the action takes place
    sharp_start: bool = True  # the damage builds up after the first frame, as it does in real early steps

    @classmethod
    def draw(cls, rng):
        blur, drift, grain = rng.uniform(0, [0.16, 1, 6]) * (rng.random(3) < 0.75)
        return cls(blur, drift, grain, int(rng.integers(18, 34)), rng.uniform(0.6, 1), rng.random() < 0.7)


class Planted:
    """A clip with one planted fault, for any task. `state` is what it must read as; the fault "noise" is added here.

    A subclass gives `frame(progress)` on the wide canvas and sets `rules`, `first_frame` (fitted to `size`), `frames`
    and `unit`, the length in canvas pixels by which blur is measured.
    """

    bend = None  # maps for cv2.remap

    def __init__(self, seed, form, fault, state, size):
        self.rng = np.random.default_rng(seed)
        self.form, self.fault, self.state, self.size = form, fault, state, size

    def _fit(self, image):
        image = cv2.resize(image, self.size, interpolation=cv2.INTER_AREA)
        return cv2.remap(image, *self.bend, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) if self.bend else image

    def write(self, path: Path, damage: Damage) -> Path:
        grain = self.rng.standard_normal((self.size[1] + self.frames, self.size[0], 3), np.float32)
        with av.open(path, "w") as container:
            stream = container.add_stream("libx264", rate=16, options={"crf": str(damage.crf), "preset": "veryfast"})
            stream.codec_context.width, stream.codec_context.height = self.size
            for t, time in enumerate(np.linspace(0, 1, self.frames)):
                share = min(4 * time, 1) if damage.sharp_start else 1
                image = self._fit(self.frame(min(time / damage.pace, 1))).astype(np.float32)
                if sigma := share * damage.blur * self.unit * self.size[0] / WIDE.width:
                    image = cv2.GaussianBlur(image, (0, 0), sigma)
                drift = damage.drift * (share if damage.sharp_start else 0.3 + 0.7 * time)
                cast = np.column_stack(
                    [np.diag(1 - drift * np.array([0.45, 0.4, 0.6])), drift * np.array([85, 70, 20])]
                )
                image = cv2.transform(image, cast) + damage.grain * grain[t : t + self.size[1]]
                if self.fault == "noise" and (t or not damage.sharp_start):
                    coarse = self.rng.integers(256, size=(self.size[1] // 8, self.size[0] // 8, 3), dtype=np.uint8)
                    image = cv2.resize(coarse, self.size)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image.clip(0, 255).astype(np.uint8), "rgb24")))
            container.mux(stream.encode())
        return path


class Case(Planted):
    """One scene with one planted fault. A quarter of the mazes are bent, so that they follow no grid."""

    def __init__(self, seed, form, fault, size=(640, 360)):
        super().__init__(seed, form, fault, STATES[form][fault], size)
        rng = self.rng
        level, look = str(rng.choice(LEVELS)), str(rng.choice(["shaded", "line"]))
        self.opacity = rng.uniform(0.35, 0.55)
        if form == "pick":
            self.scene = pick_unique.generate(rng, level, WIDE, look)
            self.unit, self.frames = self.scene.spacing / 2, 17
        else:
            while not self._plan_routes(maze.generate(rng, level, WIDE, look)):
                pass
            self.unit, self.frames = self.scene.tile, max(33, 2 * len(self.route))
            if rng.random() < 0.25:
                y, x = np.indices(size[::-1], np.float32)
                sway = size[1] / 40
                self.bend = (x + sway * np.sin(y * 8 / size[1]), y + sway * np.sin(x * 12 / size[0]))
        self.rules = self.scene.rules
        self.first_frame = self._fit(self.scene.frame(0))

    def _plan_routes(self, scene):
        """Choose the route taken and a rival, or say that this maze has no room for the fault."""
        solution = scene.route
        routes = maze.routes_from(scene.corridors, solution[0])
        rivals = [
            route
            for route in routes.values()
            if len(route) % 2 and len(set(route) - set(solution)) >= 4 and solution[-1] not in route
        ]
        rivals = [route for route in rivals if len(set(route) - set(solution)) >= len(route) / 2]
        shortcuts = [
            [*routes[one], ((one[0] + other[0]) // 2, (one[1] + other[1]) // 2), *solution[solution.index(other) :]]
            for one in routes
            for other in solution[::2]
            if one[0] % 2 and one[1] % 2 and abs(one[0] - other[0]) + abs(one[1] - other[1]) == 2
            if not scene.corridors[(one[0] + other[0]) // 2, (one[1] + other[1]) // 2]
            if not set(routes[one]) & set(solution[solution.index(other) :])
        ]
        if not rivals or not shortcuts:
            return False
        self.scene, self.rival = scene, rivals[self.rng.integers(len(rivals))]
        self.route = {
            "still": solution[:1],
            "short": solution[: 2 * self.rng.integers(2, len(solution) // 2) + 1],
            "dead_end": self.rival,
            "wall": shortcuts[self.rng.integers(len(shortcuts))],
        }.get(self.fault, solution)
        return True

    def _maze_frame(self, progress):
        scene, fault = self.scene, self.fault
        if fault == "jump":
            progress = float(progress > 0.5)
        image = self._draw(scene.board, self.route, progress)
        if fault == "vanish" and 0.3 < progress < 0.7:
            return scene.board
        if fault == "gap":
            x, y = scene.centres([self.route[len(self.route) // 2]])[0].astype(int)
            half = scene.tile // 2
            image[y - half : y + half, x - half : x + half] = scene.board[y - half : y + half, x - half : x + half]
        if fault == "redraw" and progress > 0.4:
            x, y = scene.centres(self.rival[-1:])[0].astype(int)
            half = int(0.7 * scene.tile)
            image[y - half : y + half, x - half : x + half] = maze.WALL[scene.look]
        if fault == "duplicate":
            image = self._draw(image, self.rival, progress)
        if fault == "ghost":
            image = cv2.addWeighted(
                image, 1 - self.opacity, self._draw(scene.board, self.rival, progress), self.opacity, 0
            )
        return image

    def _draw(self, image, route, progress):
        points = maze.travelled(self.scene.centres(route), progress)
        if self.form == "agent":
            return self.scene.put_ball(image, points[-1])
        image = self.scene.put_ball(image, points[0])
        stroke(image, points, RED, 0.3 * self.scene.tile)
        return image

    def _pick_frame(self, progress):
        scene, (target, other, third, *_) = self.scene, self.scene.items
        board = scene.board
        if self.fault == "redraw" and progress > 0.5:
            board = replace(scene, items=[item for item in scene.items if item is not third]).board
        chosen = other if self.fault == "other" else target
        image = scene.put_ring(board, chosen.centre, progress * (self.fault != "still"))
        if self.fault == "duplicate":
            image = scene.put_ring(image, other.centre, progress)
        if self.fault == "ghost":
            image = cv2.addWeighted(
                image, 1 - self.opacity, scene.put_ring(board, other.centre, progress), self.opacity, 0
            )
        return image

    def frame(self, progress):
        return (self._pick_frame if self.form == "pick" else self._maze_frame)(progress)
