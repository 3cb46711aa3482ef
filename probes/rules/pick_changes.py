"""What has happened to the objects of a pick-one scene themselves."""

from functools import lru_cache

import numpy as np

from trajprobe.probes.rules.pick_rings import Thing
from trajprobe.probes.rules.regions import (
    blur,
    depth,
    distance_to,
    erode,
    extent,
    grow,
    joined_to,
    length,
    pieces,
    union,
)

CHANGED = 0.2  # the share of an object that must differ
GROWN = 0.05  # or that it must gain
OWN_COLOUR = 0.3  # how far from an object's colour, relative to its contrast, a pixel still belongs to it


class Changes:
    def __init__(self, scene: np.ndarray, table: np.ndarray, things: list[Thing]) -> None:
        self._things, self._bodies = things, union((thing.body for thing in things), scene)
        self._nearest = np.argmin([distance_to(thing.body) for thing in things], axis=0)
        self._areas = np.array([np.count_nonzero(thing.body) for thing in things])
        self._colour = np.array([np.median(scene[thing.body], axis=0) for thing in things])[self._nearest]
        self._reach = OWN_COLOUR * length(self._colour - table)
        self._inner = union((depth(thing.body) > thing.radius / 5 + 1 for thing in things), scene)

        @lru_cache
        def allowed(sigma: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            """A pixel may take any colour that lay within one pixel of it, give or take a share of its contrast."""
            soft = blur(scene, sigma)
            contrast = length(soft - table)
            slack = np.array([0.4 * np.median(contrast[thing.body]) + 15 for thing in things])
            return erode(soft, 1), grow(soft, 1), slack[self._nearest]

        self._allowed = allowed

    def growth(self, frame: np.ndarray, sigma: float) -> np.ndarray:
        """Where an object's own colour has spread beyond its outline. That is no ring, though it surrounds it."""
        own, beyond = length(frame - self._colour) < self._reach, ~grow(self._bodies, 1 + sigma / 2)
        spilt = own & beyond
        return spilt & joined_to(own, self._bodies) if spilt.any() else spilt

    def find(self, frame: np.ndarray, sigma: float, growth: np.ndarray) -> tuple[set[int], set[int]]:
        """The objects that have gone or changed in colour, shape or size; and those with a stroke drawn on them."""
        low, high, slack = self._allowed(sigma)
        differs = self._bodies & (length(frame - np.minimum(np.maximum(frame, low), high)) > slack)
        lost, gained = (
            np.bincount(self._nearest[mask], minlength=len(self._things)) / self._areas for mask in (differs, growth)
        )
        changed = set(np.flatnonzero((lost > CHANGED) | (gained > GROWN)).tolist())
        strokes = [(int(self._nearest[piece][0]), extent(piece)) for piece in pieces(joined_to(differs, self._inner))]
        return changed, {index for index, long in strokes if long >= 0.6 * self._things[index].radius} - changed
