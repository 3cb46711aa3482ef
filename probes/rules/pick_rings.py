"""Find the objects of a pick-one scene, and the rings that a frame shows around them."""

from dataclasses import dataclass

import cv2
import numpy as np

from trajprobe.probes.rules.regions import blur, centre, diameter, grow, length, pieces, points

OBJECT_CONTRAST = 45
RAYS = 48
LEAST_ARC = 0.3  # of a full turn
_ANGLES = np.linspace(0, 2 * np.pi, RAYS, endpoint=False)
_DIRECTIONS = np.stack([np.sin(_ANGLES), -np.cos(_ANGLES)], axis=1)
_RADII = np.geomspace(0.7, 3.6, 42)  # in object radii
_BAND = 15  # consecutive radii, a factor of 1.75, within which a ring may wander: it may be oval, square or off-centre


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


def find_rings(ink: np.ndarray, hidden: np.ndarray, things: list[Thing], least: float) -> tuple[list[Ring], np.ndarray]:
    """Rings of at least this strength, clearest first, and the ink that they leave unexplained.

    Each ring is rubbed out once found, so that its neighbours are not credited with parts of it.
    """
    ink, rings, unmarked = ink.copy(), [], list(range(len(things)))
    while ink.max() >= least:
        found = [ring for index in unmarked if (ring := _ring(ink, hidden, things, index, least))]
        if not found:
            break
        ring = max(found, key=lambda ring: ring.turn**2 * ring.strength)
        rings.append(ring)
        unmarked.remove(ring.thing)
        path = np.zeros(ink.shape, bool)
        path[tuple(np.rint(ring.places).astype(int).T[::-1])] = True
        ink[grow(path, things[ring.thing].radius / 2)] = 0
    return rings, ink


def _ring(ink: np.ndarray, hidden: np.ndarray, things: list[Thing], index: int, least: float) -> Ring | None:
    thing = things[index]
    rays = (thing.place + thing.radius * _RADII[:, None] * _DIRECTIONS[:, None]).astype(np.float32)
    seen = cv2.remap(ink, rays, None, cv2.INTER_LINEAR)
    if seen.max() < least:
        return None
    # A ring cannot be seen where it passes over another object or leaves the picture.
    blocked = cv2.remap((hidden & ~thing.body).view(np.uint8), rays, None, cv2.INTER_NEAREST, borderValue=1)
    bands, blocked = (np.lib.stride_tricks.sliding_window_view(values, _BAND, axis=1) for values in (seen, blocked))
    peaks = bands.max(2)  # (ray, band)
    level = np.quantile(peaks, 1 - LEAST_ARC / 2, axis=0)
    lit = peaks >= np.maximum(level / 3, least)
    open_rays = np.maximum((lit | (blocked.mean(2) < 0.4)).sum(0), RAYS / 2)
    band = int(np.argmax(lit.sum(0) * level))
    turn, on = lit[:, band].sum() / open_rays[band], lit[:, band]
    if turn < LEAST_ARC:
        return None
    places = rays[np.arange(RAYS), band + bands[:, band].argmax(1)][on]
    spans = (seen[on] >= peaks[on, band, None] / 2)[:, band : band + _BAND] @ np.gradient(_RADII)[band : band + _BAND]
    strength, width = float(np.median(peaks[on, band])), thing.radius * float(np.median(spans))
    return Ring(index, float(turn), strength, width, places.clip(0, np.array(ink.shape[::-1]) - 1))
