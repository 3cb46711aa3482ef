"""Geometry on boolean masks. Points are (x, y) in pixels."""

from collections.abc import Iterable
from functools import lru_cache

import cv2
import numpy as np


@lru_cache(maxsize=64)
def _disc(radius: int) -> np.ndarray:
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    return (np.hypot(x, y) <= radius + 0.45).astype(np.uint8)


def grow(values: np.ndarray, radius: float) -> np.ndarray:
    """The maximum within a radius; for a mask, its dilation."""
    if values.dtype == bool:
        return grow(values.view(np.uint8), radius).view(bool)
    return cv2.dilate(values, _disc(round(radius)))


def erode(values: np.ndarray, radius: float) -> np.ndarray:
    """The minimum within a radius."""
    return cv2.erode(values, _disc(round(radius)))


def blur(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma) if sigma else values


def length(vectors: np.ndarray) -> np.ndarray:
    """Euclidean length along the last axis."""
    if vectors.shape[2:] == (3,):  # einsum is slow over the three channels of a picture
        squares = np.square(vectors)
        return np.sqrt(squares[..., 0] + squares[..., 1] + squares[..., 2])
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def median(values: np.ndarray) -> np.ndarray:
    """Along the last axis. Several times faster than `np.median`, which also looks for NaN."""
    count = values.shape[-1]
    parted = np.partition(values, count // 2)
    return (parted[..., : (count + 1) // 2].max(-1) + parted[..., count // 2]) / 2


def planes(image: np.ndarray) -> np.ndarray:
    """A picture as (channel, y, x), on which arithmetic is several times faster."""
    return np.array(cv2.split(image))


def labelled(mask: np.ndarray) -> np.ndarray:
    """Number the parts that are joined by edges; touching corners do not join."""
    return cv2.connectedComponents(np.ascontiguousarray(mask).view(np.uint8), connectivity=4)[1]


def pieces(mask: np.ndarray, least: float = 1) -> list[np.ndarray]:
    """The connected parts with at least this area, largest first, and at most 64."""
    if np.count_nonzero(mask) < least:
        return []
    _, labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=8)
    areas = np.bincount(labels[mask])[1:]
    return [labels == index + 1 for index in np.argsort(-areas, kind="stable")[:64] if areas[index] >= least]


def joined_to(mask: np.ndarray, anchor: np.ndarray) -> np.ndarray:
    """The parts of a mask that overlap the anchor."""
    overlap = mask & anchor
    if not overlap.any():
        return overlap
    parts = labelled(mask)
    kept = np.zeros(parts.max() + 1, bool)
    kept[parts[overlap]] = True
    return kept.take(parts)


def union(masks: Iterable[np.ndarray], like: np.ndarray) -> np.ndarray:
    total = np.zeros(like.shape[:2], bool)
    for mask in masks:
        total |= mask
    return total


def points(mask: np.ndarray) -> np.ndarray:
    return np.argwhere(mask)[:, ::-1]


def centre(weights: np.ndarray) -> np.ndarray:
    moments = cv2.moments(weights.view(np.uint8) if weights.dtype == bool else weights)
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"]


def extent(mask: np.ndarray) -> int:
    """The longer side of the bounding box."""
    return max(cv2.boundingRect(mask.view(np.uint8))[2:])


def diameter(mask: np.ndarray) -> float:
    """That of a disc of the same area."""
    return 2 * (np.count_nonzero(mask) / np.pi) ** 0.5


def at(values: np.ndarray, point: np.ndarray) -> np.ndarray:
    """The values at a point, or at rows of points."""
    x, y = np.rint(point).astype(int).T
    return values[y, x]


def distance_to(mask: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5)


def depth(mask: np.ndarray) -> np.ndarray:
    """Each pixel's distance to the nearest pixel outside the mask or the picture."""
    return distance_to(~_framed(mask))[1:-1, 1:-1]


def _framed(mask: np.ndarray) -> np.ndarray:
    return cv2.copyMakeBorder(mask.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT).view(bool)


def spine(mask: np.ndarray, slack: float = 0) -> np.ndarray:
    """The middle lines of a mask."""
    inside = depth(mask)
    return mask & (inside + slack >= grow(inside, 1))


def walk(allowed: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Steps up, down, left or right from the sources to each allowed pixel; infinite where there is no way."""
    unvisited = _framed(allowed & ~sources)
    steps = np.full(unvisited.shape, np.inf, np.float32)
    width = unvisited.shape[1]
    # A corridor's front is a few pixels wide, too few to repay an array operation.
    is_new, step_at = bytearray(unvisited.tobytes()), steps.ravel().data
    front, count = np.flatnonzero(_framed(allowed & sources)).tolist(), 0
    while front:
        ahead = []
        for pixel in front:
            step_at[pixel] = count
            for near in (pixel - 1, pixel + 1, pixel - width, pixel + width):
                if is_new[near]:
                    is_new[near] = False
                    ahead.append(near)
        front, count = ahead, count + 1
    return steps[1:-1, 1:-1]


def runs(flags: np.ndarray) -> list[range]:
    """The stretches of consecutive true values."""
    edges = np.flatnonzero(np.diff(np.concatenate([[0], flags, [0]]).astype(int)))
    return [range(begin, end) for begin, end in edges.reshape(-1, 2)]
