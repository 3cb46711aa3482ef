"""Fit a picture into a video frame without stretching or cropping it."""

from dataclasses import dataclass

import cv2
import numpy as np

from trajprobe.models.catalog import Size

Box = tuple[int, int, int, int]  # left, top, width, height


@dataclass(frozen=True)
class Fit:
    """Where a picture lies in the frame, and the colour of the bars beside it."""

    size: Size
    box: Box
    bars: np.ndarray

    @classmethod
    def of(cls, image: np.ndarray, size: Size) -> Fit:
        scale = min(size[0] / image.shape[1], size[1] / image.shape[0])
        width, height = max(round(image.shape[1] * scale), 1), max(round(image.shape[0] * scale), 1)
        rim = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
        box = ((size[0] - width) // 2, (size[1] - height) // 2, width, height)
        return cls(size, box, np.median(rim, axis=0).astype(np.uint8))

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Place the picture, or any frame of its ground truth, in the box."""
        frame = np.tile(self.bars, (self.size[1], self.size[0], 1))
        method = cv2.INTER_AREA if self.box[2] <= image.shape[1] else cv2.INTER_CUBIC
        crop(frame, self.box)[:] = cv2.resize(image, self.box[2:], interpolation=method)
        return frame


def crop(frame: np.ndarray, box: Box) -> np.ndarray:
    """A view of the part of a frame that lies in the box."""
    left, top, width, height = box
    return frame[top : top + height, left : left + width]
