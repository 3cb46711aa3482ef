"""What the tasks with moving blocks share: how a block is drawn, and how its moves are planned."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from trajprobe.probes.records import Look
from trajprobe.probes.task_rules import Colour
from trajprobe.probes.tasks.canvas import Canvas, lay, lighting, to_uint8
from trajprobe.probes.tasks.maze import FLOOR, WALL

Order = tuple[int, ...]  # the block at each place
Moves = Callable[[Order], Iterable[Order]]

# The rule rater knows a block by its hue, so none is a paler or darker shade of another.
COLOURS: dict[str, Colour] = {
    "red": (215, 30, 35),
    "green": (15, 150, 75),
    "blue": (25, 70, 215),
    "yellow": (235, 170, 0),
    "cyan": (0, 185, 215),
    "pink": (240, 50, 175),
    "purple": (130, 25, 180),
    "olive": (115, 115, 10),
}


@dataclass(frozen=True)
class Block:
    """A small picture that can be put anywhere: the share of the background that it keeps, and the paint it adds."""

    keep: np.ndarray
    paint: np.ndarray

    @classmethod
    def drawn(cls, width: int, height: int, colour: Colour, look: Look, label: str = "") -> Block:
        pad = width // 6 + 1
        corners = (pad, pad), (pad + width - 1, pad + height - 1)
        mask = cv2.rectangle(np.zeros((height + 2 * pad, width + 2 * pad), np.uint8), *corners, 255, -1)
        dark, light = (np.full((*mask.shape, 3), level, np.float32) for level in (0, 1))
        for image in (dark, light):
            lay(image, mask, colour, width / 30 * (look == "shaded"))
            if look == "line":
                cv2.rectangle(image, *corners, (0, 0, 0), max(width // 36, 1))
            if label:
                lay(image, _lettering(label, mask.shape), (255, 255, 255), 0)
        return cls(light - dark, dark)

    def put(self, image: np.ndarray, centre: np.ndarray) -> None:
        """Draw it onto a uint8 image, around (x, y)."""
        size = np.array(self.keep.shape[1::-1])
        corner = np.rint(centre - size / 2).astype(int)
        low, high = np.maximum(corner, 0), np.minimum(corner + size, image.shape[1::-1])
        there, own = (np.s_[a[1] : b[1], a[0] : b[0]] for a, b in ((low, high), (low - corner, high - corner)))
        image[there] = to_uint8(image[there] * self.keep[own] + self.paint[own])


def arranged(board: np.ndarray, blocks: Iterable[Block], places: Iterable[np.ndarray]) -> np.ndarray:
    """A copy of the board with each block at its (x, y)."""
    image = board.copy()
    for block, place in zip(blocks, places, strict=True):
        block.put(image, place)
    return image


def tray(canvas: Canvas, look: Look, width: int, height: int, thickness: int) -> np.ndarray:
    """A table with a dark rim around an area of this size in its middle."""
    image = np.full((canvas.height, canvas.width, 3), FLOOR[look], np.float32)
    left, top = (canvas.width - width) // 2, (canvas.height - height) // 2
    rim = np.zeros(image.shape[:2], np.uint8)
    rim[top - thickness : top + height + thickness, left - thickness : left + width + thickness] = 255
    rim[top : top + height, left : left + width] = 0
    lay(image, rim, WALL[look], thickness / 6 * (look == "shaded"))
    return to_uint8(image * lighting(canvas, look))


def ways(start: Order, moves: Moves, count: int) -> list[list[Order]]:
    """A shortest way to each order that is exactly this many moves from the start."""
    seen, found = {start}, [[start]]
    for _ in range(count):
        longer = {order: [*way, order] for way in found for order in moves(way[-1]) if order not in seen}
        seen.update(longer)
        found = list(longer.values())
    return found


def scramble(rng: np.random.Generator, goal: Order, moves: Moves, count: int) -> list[Order]:
    """A shortest way to the goal from a random order. Every move must have an opposite."""
    found = ways(goal, moves, count)
    return found[rng.integers(len(found))][::-1]


def astray(way: list[Order], moves: Moves, layout: bytes, goal: Order) -> list[Order]:
    """As many moves from the same start to an order that is not the goal, the same for each layout."""
    found = [other for other in ways(way[0], moves, len(way) - 1) if other[-1] != goal]
    return found[zlib.adler32(layout) % len(found)]


def underway(way: list[Order], progress: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Each block's place before and after the move that is being made, and how much of that move is done."""
    move = min(int(progress * (len(way) - 1)), len(way) - 2)
    return np.argsort(way[move]), np.argsort(way[move + 1]), progress * (len(way) - 1) - move


def _lettering(text: str, shape: tuple[int, ...]) -> np.ndarray:
    """A 0-255 mask with the text in its middle. OpenCV's own font differs from one release to the next."""
    mask, font = Image.new("L", (256, 256)), ImageFont.load_default(128)
    ImageDraw.Draw(mask).text((128, 128), text, 255, font, "mm", stroke_width=4)
    return cv2.resize(np.array(mask), shape[::-1], interpolation=cv2.INTER_AREA)
