"""The rule rater: reads a clip's state from its pixels and its first frame. docs/rules.md gives the method."""

from collections import deque
from typing import Protocol

import numpy as np

from trajprobe.probes.records import Reading
from trajprobe.probes.rules.footage import Clip, shows_scene
from trajprobe.probes.rules.maze import MazeReader
from trajprobe.probes.rules.pick import PickReader
from trajprobe.probes.task_rules import MazeRules, Rules

# Readings are cached under this name: raise the number with any change that can alter one.
RATER = "rules/1"


class Reader(Protocol):
    def read(self, clip: Clip) -> tuple[Reading, np.ndarray]:
        """The reading, and the last frame with the evidence drawn on it."""


def reader_for(first_frame: np.ndarray, rules: Rules) -> Reader:
    """A reader for any clip that starts from this frame. Raises ValueError if the frame does not fit the rules."""
    if isinstance(rules, MazeRules):
        return MazeReader(first_frame, rules)
    return PickReader(first_frame, rules)


def read_clip(clip: Clip, rules: Rules, first_frame: np.ndarray | None = None) -> tuple[Reading, np.ndarray]:
    """Read one clip. Without the model's input image, the clip's own first frame gives the scene."""
    if first_frame is None:
        first_frame = next(clip())
        if not shows_scene(first_frame):
            deque(clip(), maxlen=0)  # a damaged file is an error, never a state
            return Reading(state="unreadable", evidence=["the first frame is blank or noise"]), first_frame
    return reader_for(first_frame, rules).read(clip)


def check_rules(first_frame: np.ndarray, rules: Rules) -> None:
    """Raise ValueError unless clips that start from this frame can be read by these rules."""
    read_clip(lambda: iter([first_frame]), rules, first_frame)
