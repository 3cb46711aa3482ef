"""Undo a slight, steady drift or zoom of the camera. A larger movement stays, and reads as a changed scene."""

import cv2
import numpy as np

from trajprobe.probes.rules.regions import blur, length, planes

MOST_SHIFT = 0.03  # of the longer side, at any corner
_LEAST_SHIFT = 0.4  # in working pixels
_KEY_FRAMES = 6
_STILL = np.eye(2, 3, dtype=np.float32)


def steadied(frames: list[np.ndarray], template: np.ndarray) -> list[np.ndarray]:
    """The frames as a still camera would have seen them. The template is the scene in `grey`."""
    last = _movement(template, grey(frames[-1]), _STILL)
    if last is None:
        return frames
    times, warps = np.unique(np.linspace(0, len(frames) - 1, _KEY_FRAMES).round().astype(int)), []
    for t in times:
        guess = (_STILL + (last - _STILL) * (t + 1) / len(frames)).astype(np.float32)
        found = _movement(template, grey(frames[t]), guess)
        warps.append(_STILL if found is None else found)
    entries = [np.interp(range(len(frames)), times, entry) for entry in np.reshape(warps, (-1, 6)).T]
    return [_undo(frame, warp.reshape(2, 3)) for frame, warp in zip(frames, np.transpose(entries), strict=True)]


def _movement(template: np.ndarray, image: np.ndarray, guess: np.ndarray) -> np.ndarray | None:
    """The affine map onto the image, if it is small and clearly explains the scene's edges better than none does."""
    try:
        stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)
        _, warp = cv2.findTransformECC(template, image, guess.copy(), cv2.MOTION_AFFINE, stop, None, 1)
    except cv2.error:  # no convergence: noise, or another scene
        return None
    height, width = template.shape
    shift = length(np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]]) @ (warp - _STILL).T).max()
    if not _LEAST_SHIFT <= shift <= MOST_SHIFT * max(height, width):
        return None
    slope = cv2.morphologyEx(template, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    edges = slope >= slope.max() / 4
    before, after = (1 - np.corrcoef(template[edges], one[edges])[0, 1] for one in (image, _undo(image, warp)))
    return warp if after < 0.7 * before else None


def _undo(image: np.ndarray, warp: np.ndarray) -> np.ndarray:
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, warp, image.shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def grey(image: np.ndarray) -> np.ndarray:
    return blur(planes(image).mean(0, dtype=np.float32), 1.2)
