"""A clip at working size, with each frame's blur measured and its colour drift undone.

Early predictions are soft and tinted. Each frame is modelled as the first frame, blurred and then given a gain and
an offset per channel. What that model leaves unexplained is what happened in the video.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from trajprobe.models.fit import Box, crop
from trajprobe.probes.rules.camera import grey, steadied
from trajprobe.probes.rules.regions import blur, length, median

Clip = Callable[[], Iterator[np.ndarray]]  # gives the frames afresh at each call

BLURS = (0, 0.5, 0.8, 1.15, 1.55, 2, 2.6, 3.3, 4.2, 5.5, 7)  # Gaussian sigmas in working pixels
SHARPEST = 0.55  # the blur of the working size itself
LEAST_MATCH = 0.7  # correlation with the first frame
LEAST_GAIN = 0.15
MOST_NOISE = 22  # median colour error, in levels of 255
_PROBES = 4096


@dataclass(frozen=True)
class Window:
    """The part of the picture that is read, and the whole factor by which it is shrunk."""

    box: Box
    factor: int

    @classmethod
    def around(cls, box: Box, factor: float) -> Window:
        whole = max(round(factor), 1)
        return cls((*box[:2], box[2] // whole * whole, box[3] // whole * whole), whole)

    def shrink(self, image: np.ndarray) -> np.ndarray:
        size = (self.box[2] // self.factor, self.box[3] // self.factor)
        return cv2.resize(crop(image, self.box), size, interpolation=cv2.INTER_AREA)

    def cover(self, mask: np.ndarray) -> np.ndarray:
        """The share of each working pixel that a full-size mask covers."""
        return self.shrink(mask.astype(np.float32))

    def to_picture(self, points: np.ndarray) -> np.ndarray:
        return (points + 0.5) * self.factor - 0.5 + self.box[:2]

    def from_picture(self, points: np.ndarray) -> np.ndarray:
        return (points - self.box[:2] + 0.5) / self.factor - 0.5


def shows_scene(frame: np.ndarray) -> bool:
    """A scene has contrast, which a blank frame lacks, and plain areas, which noise lacks."""
    side = max(min(frame.shape[:2]) // 100, 3)
    local = cv2.morphologyEx(frame, cv2.MORPH_GRADIENT, np.ones((side, side), np.uint8))[::side, ::side].max(2)
    contrast = max(int(np.ptp(channel)) for channel in cv2.split(frame))
    return bool(contrast > 30 and np.quantile(local, 0.3) < 0.12 * contrast)


class Reference:
    """The first frame, made ready for any number of clips to be fitted to it."""

    def __init__(self, first_frame: np.ndarray, window: Window) -> None:
        self.shape, self.window = first_frame.shape, window
        scene = window.shrink(first_frame).astype(np.float32)
        self.template = grey(scene)
        self.own_blur = max(_edge_blur(scene), SHARPEST)
        self._where = np.random.default_rng(0).permutation(scene.shape[0] * scene.shape[1])[:_PROBES]
        scenes = np.stack([self._probe(blur(scene, sigma)) for sigma in BLURS])
        self._origin = scenes[0].mean(0)  # centring keeps float32 sums exact enough
        self._x = np.ascontiguousarray((scenes - self._origin).T)  # (channel, pixel, blur)
        self._x_squared, self._x_by_blur = self._x**2, np.ascontiguousarray(self._x.transpose(0, 2, 1))

    def fit(self, frames: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Fit each frame to the best of the blurs: its index, gain, offset and success."""
        rows, origin, x = np.arange(len(frames)), self._origin, self._x
        seen = np.stack([self._probe(frame) for frame in frames])
        y = seen.transpose(2, 0, 1).astype(np.float32, order="C")  # (channel, frame, pixel)
        y -= origin[:, None, None]
        y_squared, work = y**2, np.empty_like(y)
        kept = np.ones(y.shape[1:], bool)
        for _ in range(6):
            share = kept.astype(np.float32)
            share /= share.sum(1, keepdims=True)
            weighted = np.multiply(share, y, out=work)
            mean_x, mean_y = share @ x, weighted.sum(2, keepdims=True)  # (channel, frame, blur or 1)
            covariance = weighted @ x - mean_x * mean_y
            var_x = share @ self._x_squared - mean_x**2
            var_y = np.multiply(share, y_squared, out=work).sum(2, keepdims=True) - mean_y**2
            correlation = covariance.sum(0) / (np.sqrt(np.maximum(var_x * var_y, 0)).sum(0) + 1e-3)
            choice = correlation.argmax(1)
            covariance, var_x, mean_x = (values[:, rows, choice] for values in (covariance, var_x, mean_x))
            # A channel in which the scene hardly varies borrows the gain of the others.
            common, pull = covariance.sum(0) / (var_x.sum(0) + 1e-3), 0.05 * var_x.sum(0) + 1e-3
            gain = (covariance + pull * common) / (var_x + pull)
            offset = mean_y[..., 0] - gain * mean_x
            error = self._x_by_blur.take(choice, axis=1, out=work, mode="clip")  # the default mode buffers `out`
            error *= -gain[..., None]
            error += y
            error -= offset[..., None]
            # Agents, lines and marks stand out by colour; leave them out of the next round.
            error -= error.sum(0) / 3
            tint = length(np.moveaxis(error, 0, -1)) / np.maximum(common, LEAST_GAIN)[:, None]
            noise = median(tint)
            previous, kept = kept, tint <= np.maximum(2 * noise, 20)[:, None]
            if max(map(np.count_nonzero, kept != previous)) / kept.shape[1] < 0.005:
                break
        matched = (correlation.max(1) >= LEAST_MATCH) & (gain.min(0) >= LEAST_GAIN) & (noise <= MOST_NOISE)
        return choice, gain.T, offset.T + origin * (1 - gain.T), matched

    def _probe(self, image: np.ndarray) -> np.ndarray:
        return image.reshape(-1, 3).take(self._where, axis=0)


class Footage:
    """`matched[t]` says whether frame t can be recognised as the first frame's scene."""

    def __init__(self, clip: Clip, reference: Reference) -> None:
        self._frames = []
        for frame in clip():
            if frame.shape != reference.shape:
                frame = cv2.resize(frame, reference.shape[1::-1], interpolation=cv2.INTER_AREA)
            self._frames.append(reference.window.shrink(frame))
            self.last_frame = frame
        self._frames = steadied(self._frames, reference.template)
        self._own_blur = reference.own_blur
        choice, gain, offset, self.matched = reference.fit(self._frames)
        self.blur = np.array(BLURS)[choice]
        # A frame that shows another scene says nothing about drift or blur: keep the last that did.
        for t in np.flatnonzero(~self.matched):
            self.blur[t], gain[t], offset[t] = (self.blur[t - 1], gain[t - 1], offset[t - 1]) if t else (0, 1, 0)
        self._corrections = np.dstack([np.eye(3, dtype=np.float32) / gain[..., None], -offset / gain])

    def __len__(self) -> int:
        return len(self._frames)

    def frame(self, t: int) -> np.ndarray:
        """Frame t in the first frame's colours, as float32."""
        return cv2.transform(self._frames[t].astype(np.float32), self._corrections[t])

    def spread(self, count: int) -> list[int]:
        """Up to this many evenly spaced frame numbers, ending with the last."""
        return sorted({round(t) for t in np.linspace(len(self) - 1, 0, count)})

    def ending(self) -> range:
        """The frames that show the outcome."""
        return range(len(self) - math.ceil(len(self) / 30), len(self))

    def line_peak(self, t: int, width: float) -> float:
        """How strong an opaque line of this width would look in frame t."""
        return math.erf(width / (8**0.5 * self._softness(t)))

    def unblurred(self, t: int, width: float) -> float:
        """The least real width of a line that looks this wide, at half its strength, in frame t."""
        return math.sqrt(max(width**2 - (2.8 * self._softness(t)) ** 2, 0))

    def disc_peak(self, t: int, diameter: float) -> float:
        """How strong an opaque disc would look in frame t."""
        return 1 - math.exp(-(diameter**2) / (8 * self._softness(t) ** 2))

    def is_legible(self, legible: np.ndarray) -> bool:
        """Whether enough of the clip, and its outcome, can be made out."""
        return bool(legible.mean() >= 0.85 and legible[self.ending()].all())

    def _softness(self, t: int) -> float:
        """Frame t's whole blur: the first frame's own, and what it has gained since."""
        return math.hypot(self.blur[t], self._own_blur)


def _edge_blur(scene: np.ndarray) -> float:
    """The blur of the first frame itself, from its steepest edge. It matters when that is a prediction's frame."""

    def measured(smoothing: float, reach: int) -> float:
        smooth = blur(scene, smoothing)
        steepest = max(abs(np.diff(smooth, axis=axis)).max(initial=1) for axis in (0, 1))
        height = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((reach, reach), np.uint8)).max()
        return math.sqrt(max((height / steepest) ** 2 / (2 * math.pi) - smoothing**2, 0))

    # In a soft picture, grain and compression blocks are steeper than its edges.
    return sharp if (sharp := measured(0, 13)) < 0.9 else measured(1, 19)
