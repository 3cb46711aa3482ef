"""The evidence overlay: what the rule rater saw, drawn on the clip's last frame."""

from collections.abc import Sequence

import cv2
import numpy as np

from trajprobe.probes.rules.footage import Window

type Places = Sequence[np.ndarray] | np.ndarray

SIDE = 448
ANSWER, FAULT, CANDIDATE, EDGE = (86, 180, 233), (240, 228, 66), (204, 121, 167), (20, 20, 20)


def draw_evidence(
    frame: np.ndarray,
    window: Window,
    answer: Places = (),
    faults: Places = (),
    candidates: Places = (),
    goal: np.ndarray | None = None,
) -> np.ndarray:
    """Blue dots for the answer, yellow crosses for faults, pink dots for faint candidates, a diamond on the goal."""
    scale = SIDE / max(frame.shape)
    image = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)

    def spots(places: Places) -> list[list[int]]:
        return ((window.to_picture(np.reshape(places, (-1, 2))) + 0.5) * scale).astype(int).tolist()

    for places, colour, radius in ((answer, ANSWER, 2), (candidates, CANDIDATE, 5)):
        for spot in spots(places):
            cv2.circle(image, spot, radius, colour, -1, cv2.LINE_AA)
    signs = ((faults, cv2.MARKER_TILTED_CROSS, FAULT), ([] if goal is None else [goal], cv2.MARKER_DIAMOND, (255,) * 3))
    for places, sign, colour in signs:
        for spot in spots(places):
            cv2.drawMarker(image, spot, EDGE, sign, 14, 4, cv2.LINE_AA)
            cv2.drawMarker(image, spot, colour, sign, 14, 2, cv2.LINE_AA)
    return image
