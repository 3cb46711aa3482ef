"""Which frames the judge sees, and in which windows, by VGI-Bench's protocol. Times are in seconds."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NamedTuple

COMPLETENESS_FPS, RUBRIC_FPS, ZOOM_FPS = 2, 4, 8
ZOOM_REACH = 0.5
WINDOW = 10
SLACK = 5e-4  # some containers round times to the millisecond
_RUN_GAP = 0.175


class Shot(NamedTuple):
    """The first frame at or after a sampling time."""

    time: float
    frame: int


def grid(times: Sequence[float], fps: float) -> list[Shot]:
    """The whole clip at this rate, always with its last frame. `times` has every frame's time."""
    return _shots(times, _ticks(0, times[-1], fps))


def zoom(times: Sequence[float], nominated: Iterable[float]) -> list[list[Shot]]:
    """The runs of frames around the nominated times, at the zoom's rate."""
    spans: list[list[float]] = []
    for time in sorted(nominated):
        start, end = max(time - ZOOM_REACH, 0), min(time + ZOOM_REACH, times[-1])
        if spans and start <= spans[-1][1] + 1e-3:
            spans[-1][1] = end
        else:
            spans.append([start, end])
    runs: list[list[float]] = []
    for start, end in spans:
        if not runs or start - runs[-1][-1] > _RUN_GAP:
            runs.append([])
        runs[-1] += _ticks(start, end, ZOOM_FPS)
    return [_shots(times, run) for run in runs]


def windows[T](shots: Sequence[T]) -> list[Sequence[T]]:
    """Ten at a time, with neighbours sharing one."""
    return [shots[start : start + WINDOW] for start in range(0, max(len(shots) - 1, 1), WINDOW - 1)]


def kept_nominations(frames: Sequence[int], nominated: Iterable[object]) -> list[int]:
    """The first distinct ones that lie in the window, up to half of its frames."""
    valid = [frame for frame in nominated if isinstance(frame, int) and frame in frames]
    return list(dict.fromkeys(valid))[: math.ceil(len(frames) / 2)]


def _ticks(start: float, end: float, fps: float) -> list[float]:
    return [start + step / fps for step in range(math.ceil((end - start - SLACK) * fps))] + [end]


def _shots(times: Sequence[float], ticks: Iterable[float]) -> list[Shot]:
    """In a slow clip, several ticks fall on one frame. It is shown once."""
    frames = {len(times) - 1 if tick >= times[-1] else bisect_left(times, tick - SLACK): tick for tick in ticks}
    return [Shot(tick, frame) for frame, tick in frames.items()]
