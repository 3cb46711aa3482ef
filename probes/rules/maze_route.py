"""What following an agent or a line through a maze finds."""

from dataclasses import dataclass, field

import numpy as np

TELEPORT = 0.6  # covering this share of the whole route between two frames is a jump, however short the route


@dataclass
class Route:
    """Places are (x, y) in working pixels, and each list of faults has one place per breach."""

    kind: str
    places: np.ndarray
    arrived: bool
    progress: float  # the share of the way that was covered by continuous movement
    skipped: float  # the share that was covered by jumps
    crossings: list[np.ndarray] = field(default_factory=list)
    jumps: list[np.ndarray] = field(default_factory=list)
    duplicates: list[np.ndarray] = field(default_factory=list)
    vanishings: list[np.ndarray] = field(default_factory=list)
    changes: list[np.ndarray] = field(default_factory=list)  # the agent swells, or its colour is drawn elsewhere
    ghosts: list[np.ndarray] = field(default_factory=list)  # where faint candidates lie
    faint: np.ndarray | None = None  # which of the places are only faintly drawn
    dissolved: bool = False  # the agent turns to haze, so that no route can be made out
