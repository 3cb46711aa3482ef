"""A still scene in which things of two plain colours move: where their ink is, and whether the rest has changed."""

from functools import lru_cache

import cv2
import numpy as np

from trajprobe.probes.records import Reading
from trajprobe.probes.rules.footage import Footage, Reference, Window
from trajprobe.probes.rules.overlay import draw_evidence
from trajprobe.probes.rules.regions import blur, centre, erode, grow, length, pieces, planes, runs
from trajprobe.probes.task_rules import Colour

BLEED = 0.15  # how much of one ink may pass for the other, since a colour cast is never undone exactly
CHANGE = 0.25  # of the scene's contrast: how far a pixel must stray to have changed
LEAST_CHANGE = 35  # the same in levels, for a soft scene
MARGIN = 0.02  # of the longer side: the edge of the picture, which a drifting camera loses
_CHECKED_FRAMES = 16


class Stage:
    """Each pixel is taken as the ground, in any shade, plus some ink of either colour. Blur keeps the amount of ink.

    `colours` names the two kinds of thing. Each must show within its mask in `where`, which is at working size.
    """

    def __init__(
        self,
        first_frame: np.ndarray,
        window: Window,
        colours: dict[str, Colour],
        where: tuple[np.ndarray, np.ndarray],
    ) -> None:
        self.window, self.reference = window, Reference(first_frame, window)
        self.scene = window.shrink(first_frame).astype(np.float32)
        self.ground = np.median(self.scene[where[0] | where[1]], axis=0)
        self._unmixing = _unmixing(self.ground, colours)
        self.bodies, seen = [], {}
        for name, ink, area in zip(colours, self._unmix(self.scene), where, strict=True):
            if (peak := ink[area].max()) < 0.25:
                raise ValueError(f"the first frame shows no {name} of the colour {colours[name]} where it should be")
            self.bodies.append(area & (ink > peak / 2))
            seen[name] = np.median(self.scene[area & (ink > 0.7 * peak)], axis=0)
        self._unmixing = _unmixing(self.ground, seen)  # the stated colours need only be near
        inks = self._unmix(self.scene)
        self.near = grow(self.bodies[0] | self.bodies[1], 1 + 2 * self.reference.own_blur)
        still = np.where(self.near, np.minimum(inks, 0), inks)
        self.first_inks = inks - still
        self._inside = inside(self.near.shape, round(MARGIN * max(self.near.shape)))

        @lru_cache
        def softened(sigma: float) -> tuple[np.ndarray, np.ndarray]:
            return np.array([blur(ink, sigma) for ink in still]), blur(self.scene, sigma)

        self._softened = softened

    def inks(self, footage: Footage, t: int) -> np.ndarray:
        """(colour, y, x): how much of either moving colour each pixel of frame t holds."""
        inks = self._unmix(footage.frame(t)) - self._softened(footage.blur[t])[0]
        return inks - BLEED * np.maximum(inks[::-1], 0)

    def changes(self, footage: Footage, free: tuple[np.ndarray, np.ndarray], least: float) -> list[np.ndarray]:
        """A place for each spell in which this many pixels differ. Either ink may come and go where it is `free`."""
        found = []
        for t in (t for t in footage.spread(_CHECKED_FRAMES) if footage.matched[t] or t == len(footage) - 1):
            sigma, frame = footage.blur[t], footage.frame(t)
            soft, inked = self._softened(sigma)[1], self.inks(footage, t) > 0.12
            inked &= length(frame - self.ground) > LEAST_CHANGE  # the place of a tinted wall that has gone is not ink
            moving = grow(self.near, sigma) | grow((inked[0] & free[0]) | (inked[1] & free[1]), 2)
            excess = length(frame - np.minimum(np.maximum(frame, erode(soft, 1)), grow(soft, 1)))
            slack = max(CHANGE * length(soft - self.ground).max(), LEAST_CHANGE)
            found.append(pieces((excess > slack) & ~moving & self._inside, least))
        spells = runs(np.array([bool(parts) for parts in found]))
        return [centre(found[spell[-1]][0]) for spell in spells if len(spell) > 1 or spell.stop == len(found)]

    def unreadable(self, footage: Footage, why: str) -> tuple[Reading, np.ndarray]:
        return Reading(state="unreadable", evidence=[why]), draw_evidence(footage.last_frame, self.window)

    def _unmix(self, image: np.ndarray) -> np.ndarray:
        return planes(cv2.transform(image, self._unmixing))


def inside(shape: tuple[int, ...], margin: int) -> np.ndarray:
    """A mask of all but the picture's edge."""
    return np.pad(np.ones(np.subtract(shape, 2 * margin), bool), margin)


def pixels(window: Window) -> np.ndarray:
    """The (x, y) of each working pixel."""
    return np.dstack(np.meshgrid(*(np.arange(side // window.factor) for side in window.box[2:])))


def _unmixing(ground: np.ndarray, colours: dict) -> np.ndarray:
    """The matrix that takes a colour to its amounts of the two inks. Black and the ground hold none."""
    basis = np.column_stack([*colours.values(), ground + 1]).astype(np.float32)
    if abs(np.linalg.det(basis / (length(basis.T) + 1))) < 0.01:
        raise ValueError("the {} and the {} need two different hues, unlike the background's".format(*colours))
    return np.linalg.inv(basis)[:2]
