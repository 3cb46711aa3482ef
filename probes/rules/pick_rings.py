"""Find the objects of a pick-one scene, and the rings that a frame shows around them."""

from dataclasses import dataclass

import cv2
import numpy as np

from trajprobe.probes.rules.regions import blur, centre, diameter, grow, length, median, pieces, points

OBJECT_CONTRAST = 45
RAYS = 48
LEAST_ARC = 0.3  # of a full turn
_ANGLES = np.linspace(0, 2 * np.pi, RAYS, endpoint=False)
_DIRECTIONS = np.stack([np.sin(_ANGLES), -np.cos(_ANGLES)], axis=1)
_RADII = np.geomspace(0.7, 3.6, 42)  # in object radii
_BAND = 15  # consecutive radii, a factor of 1.75, within which a ring may wander: it may be oval, square or off-centre
_SPACING = np.gradient(_RADII)


@dataclass(frozen=True)
class Thing:
    body: np.ndarray
    place: np.ndarray
    radius: float


@dataclass(frozen=True)
class Ring:
    thing: int
    turn: float  # the share of a full turn
    strength: float
    width: float  # at half its strength
    places: np.ndarray


def find_table(scene: np.ndarray) -> np.ndarray:
    """The scene without its objects: the commonest colour, following slow changes of light."""
    plain = length(scene - np.median(scene.reshape(-1, 3), axis=0)) < OBJECT_CONTRAST
    weight = (~grow(~plain, 2)).astype(np.float32)[..., None] + 1e-4
    sigma = min(scene.shape[:2]) / 12
    return blur(scene * weight, sigma) / blur(weight, sigma)[..., None]


def find_things(scene: np.ndarray, table: np.ndarray) -> list[Thing]:
    """Separate objects, from left to right. Parts that nearly touch, like the digits of a number, are one."""
    contrast, side = length(scene - table), min(scene.shape[:2])
    standing = (contrast > OBJECT_CONTRAST) & (contrast > grow(contrast, 2) / 3)
    things = []
    for near in pieces(grow(standing, side / 150)):
        outlines, _ = cv2.findContours((standing & near).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        body = cv2.drawContours(np.zeros(near.shape, np.uint8), outlines, -1, 1, cv2.FILLED).view(bool)
        if diameter(body) > side / 40 and body.mean() < 0.4:
            things.append(Thing(body, centre(body), float(length(points(body) - centre(body)).max()) + 0.5))
    return sorted(things, key=lambda thing: tuple(thing.place))


class RingFinder:
    """Looks along rays from each object. Arrays are (object, ray, radius or band)."""

    def __init__(self, things: list[Thing], bodies: np.ndarray) -> None:
        self._things = things
        rays = [thing.place + thing.radius * _RADII[:, None] * _DIRECTIONS[:, None] for thing in things]
        self._rays = np.array(rays, np.float32)
        # A ring cannot be seen where it passes over another object or leaves the picture.
        blocked = [
            cv2.remap((bodies & ~thing.body).view(np.uint8), own, None, cv2.INTER_NEAREST, borderValue=1)
            for thing, own in zip(things, self._rays, strict=True)
        ]
        self._clear = np.lib.stride_tricks.sliding_window_view(blocked, _BAND, axis=2).mean(3) < 0.4

    def find(self, ink: np.ndarray, least: float, wanted: float) -> tuple[list[Ring], np.ndarray]:
        """Rings of at least this strength, clearest first, and the ink that they leave unexplained.

        Each ring is rubbed out once found, so that its neighbours are not credited with parts of it. The search ends
        once no ink is left that could make a ring of the wanted strength.
        """
        ink, rings, unmarked = ink.copy(), [], list(range(len(self._things)))
        while unmarked and ink.max() >= max(least, wanted):
            ring = self._clearest(ink, np.array(unmarked), least)
            if ring is None:
                break
            rings.append(ring)
            unmarked.remove(ring.thing)
            path = np.zeros(ink.shape, bool)
            path[tuple(np.rint(ring.places).astype(int).T[::-1])] = True
            ink[grow(path, self._things[ring.thing].radius / 2)] = 0
        return rings, ink

    def _clearest(self, ink: np.ndarray, indices: np.ndarray, least: float) -> Ring | None:
        """The clearest ring around any of these objects."""
        rays, rows = self._rays[indices], np.arange(len(indices))
        seen = cv2.remap(ink, rays.reshape(-1, len(_RADII), 2), None, cv2.INTER_LINEAR)
        peaks = cv2.dilate(seen, np.ones((1, _BAND), np.uint8), anchor=(0, 0))
        seen, peaks = seen.reshape(rays.shape[:3]), peaks.reshape(rays.shape[:3])[..., : 1 - _BAND]
        level = _level(peaks)
        lit = peaks >= np.maximum(level / 3, least)[:, None]
        bands = np.argmax(lit.sum(1) * level, axis=1)
        peaks, lit = peaks[rows, :, bands], lit[rows, :, bands]  # (object, ray)
        turns = lit.sum(1) / np.maximum((lit | self._clear[indices, :, bands]).sum(1), RAYS / 2)
        strengths = {row: float(median(peaks[row][lit[row]])) for row in rows[turns >= LEAST_ARC]}
        if not strengths:
            return None
        row = max(strengths, key=lambda row: float(turns[row]) ** 2 * strengths[row])
        index, on, band = int(indices[row]), lit[row], slice(bands[row], bands[row] + _BAND)
        across = seen[row, on, band]
        places = rays[row, on, band.start + across.argmax(1)].clip(0, np.array(ink.shape[::-1]) - 1)
        width = self._things[index].radius * float(median((across >= peaks[row, on, None] / 2) @ _SPACING[band]))
        return Ring(index, float(turns[row]), strengths[row], width, places)


def _level(peaks: np.ndarray) -> np.ndarray:
    """The quantile over rays that the middle of the shortest arc would have. `np.quantile` is slow on short rows."""
    below, past = divmod((RAYS - 1) * (1 - LEAST_ARC / 2), 1)
    ranked = np.sort(peaks, axis=1)
    low, high = ranked[:, int(below)], ranked[:, int(below) + 1]
    return high - (high - low) * (1 - past)
