"""Find a maze's colours, its goal and the places where its agent may start, in the first frame."""

from dataclasses import dataclass

import cv2
import numpy as np

from trajprobe.probes.records import Colour, MazeRules
from trajprobe.probes.rules.footage import Clip
from trajprobe.probes.rules.regions import blur, centre, depth, extent, grow, length, pieces, points, union

DISTINCT = 50  # colours nearer than this, in RGB levels, are taken as one


@dataclass(frozen=True)
class Marks:
    """The colours as they really are in the picture, and full-size masks of what lies on the floor."""

    floor: np.ndarray
    wall: np.ndarray
    agent: np.ndarray
    contrast: np.ndarray  # each pixel's distance from the floor's colour
    split: float  # the contrast that best divides floor from the rest
    starts: list[np.ndarray]
    goals: list[np.ndarray]
    shows_agent: bool  # otherwise the starts are marks of another colour
    loose: list[np.ndarray]  # everything that is neither floor nor wall

    def whole(self, mask: np.ndarray) -> np.ndarray:
        """A mark with whatever belongs to it, such as a flag's pole or the tile under a ball."""
        near, longest = grow(mask, 2), 2.5 * extent(mask)
        return mask | union((piece for piece in self.loose if (piece & near).any() and extent(piece) < longest), mask)


def find_marks(image: np.ndarray, rules: MazeRules) -> Marks:
    pixels = image.astype(np.float32)
    floor = _floor_colour(pixels, rules.floor)
    contrast = length(pixels - floor)
    # A tinted first frame tints the marks as it does the floor.
    tint = (floor + 1) / (np.array(rules.floor) + 1) if min(rules.floor) > 100 else 1
    agent, goal = (np.float32(np.array(colour) * tint) for colour in (rules.agent, rules.goal))
    to_agent, to_goal = length(pixels - agent), length(pixels - goal)
    unmarked = ~grow(np.minimum(to_agent, to_goal) < np.minimum(contrast, 1.5 * DISTINCT), 2)
    halved = cv2.convertScaleAbs(np.where(unmarked, contrast, 0), alpha=0.5)
    split = 2 * cv2.threshold(halved, 0, 1, cv2.THRESH_OTSU)[0] + 1
    # Well into the walls, so that grid lines do not pass for their colour, but not out to a far background.
    walls = pixels[unmarked & (contrast > split) & (depth(contrast > split) < min(image.shape[:2]) / 16)]
    wall = np.median(walls, axis=0) if len(walls) else floor / 2
    # Blends of floor and wall lie on this axis; what lies off it is a thing.
    axis = (wall - floor) / max(float(length(wall - floor)), 1)
    off_axis = np.sqrt(np.maximum(contrast**2 - ((pixels - floor) @ axis) ** 2, 0))
    least = max(6, contrast.size / 20_000)

    def blobs(colour: np.ndarray, distance: np.ndarray, to_other: np.ndarray) -> list[np.ndarray]:
        reach = min(length(colour - floor), length(colour - wall)) / 2
        its_off_axis = length(np.cross(colour - floor, axis))
        near = (distance < reach) & (distance < to_other + DISTINCT) & (off_axis >= its_off_axis / 2 - 10)
        found = pieces(near, least)
        return [piece for piece in found if 4 * piece.sum() >= found[0].sum()]

    starts, goals = blobs(agent, to_agent, to_goal), blobs(goal, to_goal, to_agent)
    if not goals:
        raise ValueError(f"the first frame shows no goal of the colour {_hex(rules.goal)}")
    tinted = pieces(blur(off_axis, 0.8) > DISTINCT / 2, least)
    loose = [piece for piece in tinted if piece.mean() < 0.08 and off_axis[piece].mean() > DISTINCT]
    if length(agent - goal) < DISTINCT and len(goals) < 2:
        starts = []
    shows_agent = bool(starts)
    if shows_agent:
        on_agent = np.flatnonzero(starts[0])
        strongest = on_agent[contrast.flat[on_agent] >= np.median(contrast.flat[on_agent])]
        agent = np.median(pixels.reshape(-1, 3)[strongest], axis=0)
    else:
        others = [piece for piece in loose if not (piece & goals[0]).any()]
        starts = [piece for piece in others if 4 * piece.sum() >= others[0].sum()]
    if not starts:
        raise ValueError(f"the first frame shows no agent of the colour {_hex(rules.agent)}, and no start mark")
    return Marks(floor, wall, agent, contrast, split, starts, goals, shows_agent, loose)


def choose_start(marks: Marks, image: np.ndarray, clip: Clip) -> int:
    """Of several possible starts, the one nearest to where the agent's colour first spreads."""
    if len(marks.starts) == 1:
        return 0
    reach = length(marks.agent - marks.floor) / 6

    def coloured(frame: np.ndarray) -> np.ndarray:
        return cv2.inRange(frame, *(tuple((marks.agent + side).tolist()) for side in (-reach, reach))) > 0

    known = grow(coloured(image) | union(marks.starts if marks.shows_agent else [], image), 2)
    for frame in clip():
        new = coloured(cv2.resize(frame, image.shape[1::-1])) & ~known
        if np.count_nonzero(new) >= np.count_nonzero(marks.starts[0]) / 10:
            return int(np.argmin([length(points(new) - centre(start)).min() for start in marks.starts]))
    return 0


def _floor_colour(pixels: np.ndarray, given: Colour) -> np.ndarray:
    """The common colour nearest to the given one."""
    step = max(1, min(pixels.shape[:2]) // 100)
    sample = pixels[::step, ::step].reshape(-1, 3)
    distance = length(sample - np.float32(given))
    nearest = np.quantile(distance, 0.02)
    if nearest > 3 * DISTINCT:
        raise ValueError(f"the first frame shows no floor of the colour {_hex(given)}")
    return np.median(sample[distance <= nearest + DISTINCT / 2], axis=0)


def _hex(colour: Colour) -> str:
    return "#" + bytes(colour).hex()
