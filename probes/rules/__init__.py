"""The rule rater: reads a clip's state from its pixels and its first frame. docs/rules.md gives the method."""

from typing import Protocol

import numpy as np

from trajprobe.probes.records import MazeRules, Reading, Rules
from trajprobe.probes.rules.footage import Clip
from trajprobe.probes.rules.maze import MazeReader
from trajprobe.probes.rules.pick import PickReader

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


def check_rules(first_frame: np.ndarray, rules: Rules) -> None:
    """Raise ValueError unless clips that start from this frame can be read by these rules."""
    reader_for(first_frame, rules).read(lambda: iter([first_frame]))
