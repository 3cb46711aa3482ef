"""Tiny clips whose pixels say what they are, so that a scripted judge can go by what it is really sent."""

from pathlib import Path

import numpy as np
from mock_judge import write_task

from trajprobe.probes.media import write_video

STEP = 20  # levels of grey between two codes, which survives H.264 and JPEG


def coded(code, end=None):
    """A frame with one number in its left half and another in its right."""
    frame = np.full((36, 64, 3), STEP * code, np.uint8)
    frame[:, 32:] = STEP * (code if end is None else end)
    return frame


def code_of(image, side=0):
    return round(np.asarray(image)[18, 12 + 40 * side].mean() / STEP)


def write_clip(path, code=1, frames=25, fps=24):
    """Its right half turns to 12 in the last frame alone."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_video(Path(path), [coded(code, 0)] * (frames - 1) + [coded(code, 12)], fps)
    return Path(path)


def bench(count=1, **clip):
    """data/ with one task, and videos/ with a clip for each instance. Returns the command that scores them."""
    write_task(Path("data"), "sorting", count=count)
    for number in range(1, count + 1):
        write_clip(f"videos/sorting/sorting_lv1_{number:03}.mp4", number % 12, **clip)
    return "score videos --suite data --out run"
