"""Find a maze's colours, its goal and the places where its agent may start, in the first frame."""

from dataclasses import dataclass

import cv2
import numpy as np

from trajprobe.models.fit import Box, crop
from trajprobe.probes.rules.footage import Clip
from trajprobe.probes.rules.regions import blur, centre, depth, distance_to, extent, grow, length, pieces, points, union
from trajprobe.probes.task_rules import Colour, MazeRules

DISTINCT = 50  # colours nearer than this, in RGB levels, are taken as one
WALL_CONTRAST = 60  # anything this far from the floor's colour is a wall, however dark the other walls are


@dataclass(frozen=True)
class Mark:
    """An agent, a start mark or a goal. Masks are full size."""

    body: np.ndarray
    whole: np.ndarray  # with what belongs to it, such as a flag's pole or the tile under a ball
    under: np.ndarray  # the colour that it stands on, as a difference from the floor's


@dataclass(frozen=True)
class Marks:
    """The colours as they really are in the picture, and what lies on the floor."""

    floor: np.ndarray
    wall: np.ndarray
    agent: np.ndarray
    contrast: np.ndarray  # each pixel's distance from the floor's colour
    limit: float  # the contrast from which a pixel is wall
    starts: list[Mark]
    goals: list[Mark]
    shows_agent: bool  # otherwise the starts are marks of another colour


def find_marks(image: np.ndarray, rules: MazeRules) -> Marks:
    floor = _floor_colour(image, rules.floor)
    # From here on, colours are differences from the floor's. A tinted picture tints the marks as it does the floor.
    pixels = image.astype(np.float32) - floor
    tint = (floor + 1) / (np.array(rules.floor) + 1) if min(rules.floor) > 100 else 1
    agent, goal = ((np.array(colour) * tint - floor).astype("f") for colour in (rules.agent, rules.goal))
    contrast, to_agent, to_goal = length(pixels), length(pixels - agent), length(pixels - goal)
    unmarked = ~grow(np.minimum(to_agent, to_goal) < np.minimum(contrast, 1.5 * DISTINCT), 2)
    limit, wall = _walls(pixels, np.where(unmarked, contrast, 0), floor)
    # Blends of floor and wall lie on this axis; what lies off it is a thing.
    axis = wall / length(wall)
    off_axis = np.sqrt(np.maximum(contrast**2 - (pixels @ axis) ** 2, 0))
    least = max(6, contrast.size / 20_000)

    def blobs(colour: np.ndarray, distance: np.ndarray, to_other: np.ndarray) -> list[np.ndarray]:
        """The shapes nearest to this colour, largest first."""
        reach, its_off_axis = min(length(colour), length(colour - wall)) / 2, length(np.cross(colour, axis))
        near = (distance < reach) & (distance < to_other + DISTINCT) & (off_axis >= its_off_axis / 2 - 10)
        if np.count_nonzero(near) <= least:
            return []
        near &= distance < np.partition(distance[near], int(least))[int(least)] + 1.2 * DISTINCT
        return [_to_half_strength(pixels, core) for core in _substantial(pieces(near, least))]

    starts, goals = blobs(agent, to_agent, to_goal), blobs(goal, to_goal, to_agent)
    if not goals:
        raise ValueError(f"the first frame shows no goal of the colour {_hex(rules.goal)}")
    tinted = pieces(blur(off_axis, 0.8) > DISTINCT / 2, least)
    loose = [piece for piece in tinted if piece.mean() < 0.08 and np.quantile(off_axis[piece], 0.8) > DISTINCT]
    shows_agent = len(starts) > int(length(agent - goal) < DISTINCT)  # one mark of their common colour is the goal
    if shows_agent:
        agent = _colour_of(pixels, starts[0])
    else:
        starts = _substantial([piece for piece in loose if not (piece & goals[0]).any()])
    if not starts:
        raise ValueError(f"the first frame shows no agent of the colour {_hex(rules.agent)}, and no start mark")
    for mark in (*starts, *goals):
        _remove_halo(contrast, pixels, mark, axis)
    start_marks, goal_marks = ([_mark(pixels, body, loose) for body in bodies] for bodies in (starts, goals))
    return Marks(floor, floor + wall, floor + agent, contrast, limit, start_marks, goal_marks, shows_agent)


def choose_start(marks: Marks, image: np.ndarray, clip: Clip) -> int:
    """Of several possible starts, the one nearest to where the agent's colour first spreads."""
    if len(marks.starts) == 1:
        return 0
    known = grow(_coloured(marks, image) | union((start.body for start in marks.starts if marks.shows_agent), image), 2)
    for frame in clip():
        new = _coloured(marks, cv2.resize(frame, image.shape[1::-1])) & ~known
        if np.count_nonzero(new) >= np.count_nonzero(marks.starts[0].body) / 10:
            return int(np.argmin([length(points(new) - centre(start.body)).min() for start in marks.starts]))
    return 0


def agents_outside(marks: Marks, image: np.ndarray, frame: np.ndarray, box: Box) -> list[np.ndarray]:
    """Solid new shapes of the agent's colour in the margins, where the maze is not read."""
    new = _coloured(marks, frame) & ~_coloured(marks, image)
    crop(new, box)[:] = False
    body = marks.starts[0].body
    shapes = pieces(new, np.count_nonzero(body) / 3)
    return [centre(shape) for shape in shapes if depth(shape).max() > extent(body) / 5]


def _coloured(marks: Marks, frame: np.ndarray) -> np.ndarray:
    reach = length(marks.agent - marks.floor) / 6
    return cv2.inRange(frame, *(tuple((marks.agent + side).tolist()) for side in (-reach, reach))) > 0


def _walls(pixels: np.ndarray, contrast: np.ndarray, floor: np.ndarray) -> tuple[float, np.ndarray]:
    """The contrast from which a pixel is wall, and the walls' colour. Without long walls, that is a plain grey."""
    split = 2 * cv2.threshold(cv2.convertScaleAbs(contrast, alpha=0.5), 0, 1, cv2.THRESH_OTSU)[0]
    limit, side = float(np.clip(split, WALL_CONTRAST / 3, WALL_CONTRAST)), min(contrast.shape)
    walls = union((piece for piece in pieces(contrast > limit, side) if extent(piece) > side / 4), contrast)
    # Well into the walls, so that grid lines do not pass for their colour, but not out to a far background.
    walls &= depth(walls) < side / 16
    return limit, _colour_of(pixels, walls) if walls.any() else np.full(3, -128 if floor.mean() > 128 else 128, "f")


def _colour_of(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A shape's colour, without its soft edge or its few strongest pixels."""
    colours = pixels[mask]
    colours = colours[:: len(colours) // 5000 + 1]
    return np.median(colours[np.argsort(length(colours))[len(colours) // 2 : len(colours) * 4 // 5 + 1]], axis=0)


def _substantial(shapes: list[np.ndarray]) -> list[np.ndarray]:
    return [shape for shape in shapes[:8] if 4 * np.count_nonzero(shape) >= np.count_nonzero(shapes[0])]


def _to_half_strength(pixels: np.ndarray, core: np.ndarray) -> np.ndarray:
    """In a soft picture only a mark's core has its colour. Its true edge is where half of that is left."""
    near, colour = distance_to(core) < extent(core) / 2, _colour_of(pixels, core)
    share = pixels[near] @ colour / (colour @ colour)
    mark = core.copy()
    mark[near] |= (share > 0.5) & (length(pixels[near] - share[:, None] * colour) < 0.2 * share * length(colour))
    return next(piece for piece in pieces(mark) if (piece & core).any())


def _mark(pixels: np.ndarray, body: np.ndarray, loose: list[np.ndarray]) -> Mark:
    gap, longest, own = distance_to(body), 3 * extent(body), _colour_of(pixels, body)
    whole = body | union((piece for piece in loose if gap[piece].min() <= 2 and extent(piece) < longest), body)
    around = pixels[(gap > 2) & (gap <= 4)]
    colour = np.median(around, axis=0)
    if length(np.cross(colour, own)) > DISTINCT * length(own):  # neither the floor nor the mark's own halo
        tile = next(
            piece for piece in pieces((length(pixels - colour) < DISTINCT) | (gap <= 2)) if (piece & body).any()
        )
        if extent(tile) < longest:
            return Mark(body, whole | tile, colour)
    return Mark(body, whole, np.zeros(3))


def _remove_halo(contrast: np.ndarray, pixels: np.ndarray, mark: np.ndarray, axis: np.ndarray) -> None:
    """Take a mark's share out of the contrast around it, or in a soft picture its halo would wall it in."""
    colour = _colour_of(pixels, mark)
    tint = colour - (colour @ axis) * axis
    if length(tint) > DISTINCT / 2:
        near = distance_to(mark) < 0.75 * extent(mark)
        share = (pixels[near] @ tint / (tint @ tint)).clip(0, 1.5)
        contrast[near] = np.minimum(contrast[near], length(pixels[near] - share[:, None] * colour))


def _floor_colour(image: np.ndarray, given: Colour) -> np.ndarray:
    """The common colour nearest to the given one."""
    step = max(1, min(image.shape[:2]) // 100)
    sample = image[::step, ::step].reshape(-1, 3).astype(np.float32)
    distance = length(sample - np.array(given))
    nearest = np.quantile(distance, 0.02)
    if nearest > 3 * DISTINCT:
        raise ValueError(f"the first frame shows no floor of the colour {_hex(given)}")
    return np.median(sample[distance <= nearest + DISTINCT / 2], axis=0)


def _hex(colour: Colour) -> str:
    return "#" + bytes(colour).hex()
