"""What the built-in tasks are drawn on, and the brushes they share."""

import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, Protocol

import cv2
import numpy as np

from trajprobe.probes.records import Look
from trajprobe.probes.task_rules import AnyRules, Colour

RED: Colour = (220, 30, 30)
LEVELS = ("lv1", "lv2", "lv3")
_SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class Canvas:
    """The size of a scene and the length of its reference video."""

    name: Literal["wide", "mini"]
    width: int
    height: int
    frames: int


WIDE = Canvas("wide", 1280, 720, 49)
MINI = Canvas("mini", 112, 112, 9)


class Scene(Protocol):
    """One drawn puzzle."""

    @property
    def prompt(self) -> str: ...

    @property
    def rubric(self) -> tuple[str, ...]:
        """The goal, then the checklist."""

    @property
    def rules(self) -> AnyRules: ...

    @property
    def layout(self) -> bytes:
        """What makes this puzzle different from others, whatever its look."""

    @property
    def solution(self) -> str:
        """A sentence or two that gives the answer away."""

    def frame(self, progress: float) -> np.ndarray:
        """The reference solution as an RGB image; progress 0 is the first frame and 1 the last."""

    def mistaken(self) -> Scene:
        """The same puzzle, whose frames play a wrong answer cleanly. It is the same one every time."""


def is_held_out(scene: Scene) -> bool:
    """Whether the layout is among the eighth that suites draw from and wan-mini never trains on."""
    return zlib.crc32(scene.layout) % 8 == 0


@lru_cache(maxsize=8)
def lighting(canvas: Canvas, look: Look) -> np.ndarray:
    """Brightness factor per pixel, (height, width, 1): a grainy surface under a lamp, or flat for line art."""
    shape = (canvas.height, canvas.width)
    if look == "line":
        return np.ones((*shape, 1), np.float32)
    rng = np.random.default_rng(0)
    grain = sum(
        cv2.resize(rng.standard_normal(cells, np.float32), shape[::-1], interpolation=cv2.INTER_CUBIC)
        for cells in [(shape[0] // 28, shape[1] // 28), (shape[0] // 3, shape[1] // 40), (shape[0] // 2, shape[1] // 2)]
    )
    y, x = np.mgrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    return (1.02 + 0.008 * grain - 0.025 * ((x + 0.2) ** 2 + (y + 0.2) ** 2))[..., None].astype(np.float32)


def lay(image: np.ndarray, mask: np.ndarray, colour: Colour, relief: float) -> None:
    """Paint a 0-255 mask onto a float image. With a relief, in pixels, it is bevelled and casts a shadow."""
    x, y, width, height = cv2.boundingRect(mask)
    pad = int(5 * relief)
    box = np.s_[max(y - pad, 0) : y + height + pad, max(x - pad, 0) : x + width + pad]
    cover = mask[box].astype(np.float32) / 255
    paint = np.array(colour, np.float32)
    if relief:
        soft = cv2.GaussianBlur(cover, (0, 0), relief)
        shift = np.array([[1, 0, relief], [0, 1, relief]], np.float32)
        shadow = cv2.warpAffine(soft, shift, soft.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
        image[box] *= 1 - 0.16 * shadow[..., None]
        paint = paint + 55 * (soft - shadow)[..., None]
    image[box] += cover[..., None] * (paint - image[box])


def polygon_mask(canvas: Canvas, corners: np.ndarray) -> np.ndarray:
    """An anti-aliased 0-255 mask of a polygon given as (x, y) rows."""
    mask = np.zeros((canvas.height, canvas.width), np.uint8)
    cv2.fillPoly(mask, [_fixed(corners)], 255, cv2.LINE_AA, _SUBPIXEL_BITS)
    return mask


def stroke(image: np.ndarray, points: np.ndarray, colour: Colour, width: float) -> None:
    """Draw an anti-aliased line through (x, y) rows onto a uint8 image."""
    cv2.polylines(image, [_fixed(points)], False, colour, max(round(width), 1), cv2.LINE_AA, _SUBPIXEL_BITS)


def arc(centre: np.ndarray, radius: float, turns: float = 1) -> np.ndarray:
    """Points on a circle, clockwise from the top."""
    angles = np.linspace(0, 2 * np.pi * turns, 49)
    return centre + radius * np.stack([np.sin(angles), -np.cos(angles)], axis=1)


def to_uint8(image: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(np.maximum(image, 0))


def _fixed(points: np.ndarray) -> np.ndarray:
    # Our coordinates count from a pixel's corner, OpenCV's from its centre.
    return np.round((points - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
