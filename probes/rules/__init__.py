"""The rule rater: reads a clip's state from its pixels and its first frame. docs/rules.md gives the method."""

from collections import deque
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from trajprobe.probes.rater_registry import checked_reading
from trajprobe.probes.records import Reading
from trajprobe.probes.rules.footage import Clip, shows_scene
from trajprobe.probes.task_registry import find_task
from trajprobe.probes.task_rules import AnyRules, own_rules

# Readings are cached under this name: raise the number with any change that can alter one.
RATER = "rules/1"


class Reader(Protocol):
    def read(self, clip: Clip) -> tuple[Reading, np.ndarray]:
        """The reading, and the last frame with the evidence drawn on it."""


@dataclass(frozen=True)
class _Checked:
    """A plugin's reader."""

    reader: Reader

    def read(self, clip: Clip) -> tuple[Reading, np.ndarray]:
        match self.reader.read(clip):
            case (reading, np.ndarray(shape=(_, _, 3)) as picture) if picture.dtype == np.uint8 and picture.size:
                return checked_reading(reading, needs_scores=True), picture
        raise ValueError("the plugin's reader must return a Reading and an RGB picture of uint8")


def reader_for(first_frame: np.ndarray, rules: AnyRules) -> Reader:
    """A reader for any clip that starts from this frame. Raises ValueError if the frame does not fit the rules."""
    task = find_task(rules.task)
    reader = task.part("reader")(first_frame, own_rules(rules))
    return _Checked(reader) if task.version else reader


def read_clip(clip: Clip, rules: AnyRules, first_frame: np.ndarray | None = None) -> tuple[Reading, np.ndarray]:
    """Read one clip. Without the model's input image, the clip's own first frame gives the scene."""
    if first_frame is None:
        first_frame = next(clip())
        if not shows_scene(first_frame):
            deque(clip(), maxlen=0)  # a damaged file is an error, never a state
            return Reading(state="unreadable", evidence=["the first frame is blank or noise"]), first_frame
    return reader_for(first_frame, rules).read(clip)


def check_rules(first_frame: np.ndarray, rules: AnyRules) -> None:
    """Raise ValueError unless clips that start from this frame can be read by these rules."""
    read_clip(lambda: iter([first_frame]), rules, first_frame)
