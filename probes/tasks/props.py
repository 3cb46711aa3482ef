"""Things that move over a finished board: a clock's hands, a ball, a block."""

import cv2
import numpy as np

from trajprobe.probes.task_rules import Colour
from trajprobe.probes.tasks.canvas import Canvas, lay, polygon_mask, to_uint8

BLUE: Colour = (40, 90, 215)


def put(image: np.ndarray, canvas: Canvas, corners: np.ndarray, colour: Colour, relief: float) -> None:
    """Lay a polygon on a uint8 image, working on no more of the image than it touches."""
    mask, pad = polygon_mask(canvas, corners), int(5 * relief)
    x, y, width, height = cv2.boundingRect(mask)
    if width:
        box = np.s_[max(y - pad, 0) : y + height + pad, max(x - pad, 0) : x + width + pad]
        patch = image[box].astype(np.float32)
        lay(patch, np.ascontiguousarray(mask[box]), colour, relief)
        image[box] = to_uint8(patch)
