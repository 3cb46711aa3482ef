"""The `pick_unique` task: circle the one object that is unlike the others."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trajprobe.probes.records import Look
from trajprobe.probes.task_rules import Colour, PickRules
from trajprobe.probes.tasks.canvas import RED, Canvas, arc, lay, lighting, polygon_mask, stroke, to_uint8

TABLE: dict[Look, Colour] = {"shaded": (228, 222, 208), "line": (255, 255, 255)}
COLOURS: list[Colour] = [(40, 90, 215), (30, 160, 75), (225, 175, 20), (135, 60, 190)]
COLOUR_NAMES = ("blue", "green", "yellow", "purple")
SHAPE_NAMES = ("disc", "square", "triangle", "cross")
_ARM = 0.33
_CROSS_QUARTER = np.array([complex(-_ARM, -_ARM), complex(-_ARM, -0.95), complex(_ARM, -0.95)])
SHAPES = [
    arc(np.zeros(2), 0.88),
    np.array([[-0.72, -0.72], [0.72, -0.72], [0.72, 0.72], [-0.72, 0.72]]),
    np.array([[0, -0.95], [0.87, 0.6], [-0.87, 0.6]]),
    np.concatenate([_CROSS_QUARTER * 1j**turn for turn in range(4)]).view(float).reshape(-1, 2),
]
# Rows and columns of places, their spacing in pixels, and how far an object may stray from its place.
PLACES = {"wide": (3, 5, 224, 14), "mini": (3, 3, 32, 0)}
COUNTS = {"wide": {"lv1": 5, "lv2": 8, "lv3": 12}, "mini": {"lv1": 5, "lv2": 5, "lv3": 7}}
PROMPTS = {
    "wide": "Objects lie on a table, seen from directly above. Exactly one has a {feature} that no other has. "
    "A red ring is drawn around that object and stays there. Nothing else is marked. "
    "The objects and the camera stay still.",
    "mini": "Odd {feature}: draw one red ring around the only object that has it.",
}
RUBRIC = (
    "Draw a ring around the one object that is unlike the others.",
    "No second object is marked at any time.",
    "Nothing but the ring is drawn.",
    "The objects stay as they are.",
)


@dataclass(frozen=True)
class Item:
    place: int
    shape: int
    colour: int
    centre: np.ndarray


@dataclass(frozen=True)
class Pick:
    """Objects on a table. The first is the odd one, and the frames put a ring around the `ringed` one."""

    canvas: Canvas
    look: Look
    feature: str
    items: list[Item]
    ringed: int = 0

    rubric = RUBRIC

    @property
    def prompt(self) -> str:
        return PROMPTS[self.canvas.name].format(feature=self.feature)

    @property
    def rules(self) -> PickRules:
        x, y = self.items[0].centre
        return PickRules(target=(x / self.canvas.width, y / self.canvas.height), mark=RED)

    @property
    def layout(self) -> bytes:
        return repr(sorted((item.place, item.shape, item.colour) for item in self.items)).encode()

    @property
    def solution(self) -> str:
        odd, (_, columns, _, _) = self.items[0], PLACES[self.canvas.name]
        row, column = divmod(odd.place, columns)
        across = ("far left", "left", "centre", "right", "far right")[column + (5 - columns) // 2]
        name = f"{COLOUR_NAMES[odd.colour]} {SHAPE_NAMES[odd.shape]}"
        return f"The ring goes around the {name} in the {('top', 'middle', 'bottom')[row]} row, at the {across}."

    def mistaken(self) -> Pick:
        return replace(self, ringed=1)

    @property
    def spacing(self) -> int:
        return PLACES[self.canvas.name][2]

    @cached_property
    def board(self) -> np.ndarray:
        canvas, radius = self.canvas, self.spacing / 4
        image = np.full((canvas.height, canvas.width, 3), TABLE[self.look], np.float32)
        outlines = [item.centre + radius * SHAPES[item.shape] for item in self.items]
        for item, outline in zip(self.items, outlines, strict=True):
            lay(image, polygon_mask(canvas, outline), COLOURS[item.colour], radius / 8 * (self.look == "shaded"))
        board = to_uint8(image * lighting(canvas, self.look))
        if self.look == "line":
            for outline in outlines:
                stroke(board, np.vstack([outline, outline[:1]]), (0, 0, 0), radius / 14)
        return board

    def put_ring(self, image: np.ndarray, centre: np.ndarray, turns: float) -> np.ndarray:
        """A copy of the image with some of a ring around (x, y)."""
        image = image.copy()
        if turns:
            stroke(image, arc(centre, 0.41 * self.spacing, turns), RED, max(self.spacing / 22, 2))
        return image

    def frame(self, progress: float) -> np.ndarray:
        return self.put_ring(self.board, self.items[self.ringed].centre, min(progress / 0.75, 1))


def generate(rng: np.random.Generator, level: str, canvas: Canvas, look: Look) -> Pick:
    """Level 1 has an odd colour, level 2 an odd shape, level 3 an odd shape among objects of three colours."""
    rows, columns, spacing, stray = PLACES[canvas.name]
    count = COUNTS[canvas.name][level]
    shape, odd_shape = rng.permutation(len(SHAPES))[:2]
    palette = rng.permutation(len(COLOURS))
    shapes = [shape if level == "lv1" else odd_shape] + [shape] * (count - 1)
    colours = {
        "lv1": [palette[1]] + [palette[0]] * (count - 1),
        "lv2": [palette[0]] * count,
        "lv3": list(rng.permutation(np.resize(palette[:3], count))),
    }[level]
    items = []
    for place, its_shape, colour in zip(rng.permutation(rows * columns)[:count], shapes, colours, strict=True):
        row, column = divmod(place, columns)
        offset = spacing * np.array([column - (columns - 1) / 2, row - (rows - 1) / 2])
        centre = np.array([canvas.width, canvas.height]) / 2 + offset + rng.integers(-stray, stray + 1, 2)
        items.append(Item(int(place), int(its_shape), int(colour), centre))
    return Pick(canvas, look, "colour" if level == "lv1" else "shape", items)
