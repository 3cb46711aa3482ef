"""Follow an agent that moves through a maze."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from trajprobe.probes.rules.maze_layout import Layout
from trajprobe.probes.rules.maze_route import TELEPORT, Route
from trajprobe.probes.rules.maze_sight import FAINT, SOLID, Sight
from trajprobe.probes.rules.regions import at, blur, centre, depth, distance_to, extent, length, pieces, runs

LONGEST_STEP = 2.5  # cells between two frames, even at an even pace
LONGEST_LURCH = 1.0  # cells between two frames, when that is four times the usual pace
GHOST_TIME = 0.1  # the share of frames in which faint candidates must coexist


@dataclass(frozen=True)
class Blob:
    place: np.ndarray
    solid: bool
    smeared: bool = False  # faint and drawn out: the agent in many places at once


def follow_agent(sight: Sight) -> Route:
    layout, frames = sight.layout, len(sight.footage)
    blobs = [_blobs(sight, t) for t in range(frames)]
    times, track, others = [-1], [centre(layout.start)], []
    for t, found in enumerate(blobs):
        ranked = sorted(found, key=lambda blob: (not blob.solid, length(blob.place - track[-1])))
        others.append(ranked[1:])
        if ranked:
            times.append(t)
            track.append(ranked[0].place)
    places = np.array(track)
    jumped = _jumps(layout, places)

    # Arriving, the agent may sink into the goal or turn into something else.
    gone = times[-1] < sight.footage.ending().start
    reach = layout.agent_size / 2 / layout.cell + 0.1 if gone else 0.15
    arrived = sight.gap_to_goal(places[-1]) <= reach or _on_goal_cell(sight, places[-1])
    absent = np.array([not found for found in blobs])
    if arrived:
        absent[times[-1] :] = False
    if not layout.marks.shows_agent and len(times) > 1:
        absent[: times[1]] = False
    absences = [spell for spell in runs(absent) if len(spell) > frames / 40]

    left = at(layout.to_goal, places) / layout.route_length
    skipped = float(np.maximum(-np.diff(left), 0)[jumped].sum())
    doubled = np.array([any(blob.solid for blob in rest) for rest in others])
    doublings = [spell for spell in runs(doubled) if len(spell) > frames / 40]
    twins = [blob.place for spell in doublings for t in spell for blob in others[t] if blob.solid]
    ghosts = [
        [blob.place for blob in found]
        for found, rest in zip(blobs, others, strict=True)
        if any(not blob.solid for blob in rest) or any(blob.smeared for blob in found)
    ]
    passed = _passed(layout, places, jumped)
    return Route(
        kind="agent",
        places=np.vstack([passed, *twins]),
        arrived=arrived,
        progress=1 - float(left[-1]) - skipped,
        skipped=skipped,
        crossings=_crossings(layout, places, jumped),
        jumps=list(places[1:][jumped]),
        duplicates=[others[spell.start][0].place for spell in doublings],
        vanishings=[places[np.searchsorted(times, spell.start) - 1] for spell in absences],
        changes=_changes(sight, np.vstack([passed, *(blob.place for blob in blobs[-1])])),
        ghosts=[place for found in ghosts for place in found] if len(ghosts) >= GHOST_TIME * frames else [],
        dissolved=any(_is_haze(sight, spell) for spell in absences),
    )


def _blobs(sight: Sight, t: int) -> list[Blob]:
    size, ink = sight.layout.agent_size, sight.ink[t]
    area, full = np.pi / 4 * size**2, sight.footage.disc_peak(t, size)
    blobs = []
    for piece in pieces(sight.lit[t], 0.08 * area):
        peak, amount = ink[piece].max(), np.count_nonzero(piece)
        if peak >= SOLID * full and (heads := sight.heads(t, piece)):
            blobs += [Blob(head, solid=True) for head in heads]
            continue
        if _is_stroke(sight, piece) or (amount < 0.15 * area and peak < SOLID * full):
            continue
        long = extent(piece) > 1.3 * max(sight.layout.cell, size) + 2 * sight.footage.blur[t]
        # Motion blur thins an agent out but keeps its amount of colour.
        solid = peak >= SOLID * full or (not long and peak >= 0.4 * full and ink[piece].sum() >= 0.75 * area)
        if peak >= FAINT * full:
            blobs.append(Blob(centre(ink * piece), solid, long and not solid))
    return blobs


def _is_stroke(sight: Sight, piece: np.ndarray) -> bool:
    """Long, and much thinner than the agent: a trail, or a tail that fades behind it."""
    size = sight.layout.agent_size
    return extent(piece) > 1.3 * size and 2 * depth(piece).max() < 0.75 * size


def _changes(sight: Sight, passed: np.ndarray) -> list[np.ndarray]:
    """In the last frame: an agent that has swollen, and strokes where it has never been."""
    layout, last = sight.layout, sight.solid[-1]
    track = np.zeros(last.shape, bool)
    track[tuple(np.rint(passed).astype(int).T[::-1])] = True
    found = [piece for piece in pieces(last & (distance_to(track) > layout.cell)) if extent(piece) > layout.cell]
    if layout.marks.shows_agent:
        found += pieces(depth(last) > 0.9 * layout.agent_size + sight.footage.blur[-1])
    return [centre(piece) for piece in found[:1]]


def _on_goal_cell(sight: Sight, place: np.ndarray) -> bool:
    """For a goal mark that is small beside its cell."""
    layout = sight.layout
    return bool(length(place - centre(layout.goal)) <= 0.4 * layout.cell and sight.gap_to_goal(place) <= 0.5)


def _jumps(layout: Layout, places: np.ndarray) -> np.ndarray:
    """For each move between sightings, whether it is a jump."""
    moves = length(np.diff(places, axis=0)) / layout.cell
    moving = moves[moves > 0.05]
    pace = np.median(moving) if len(moving) > 2 else 0
    gained = -np.diff(at(layout.to_goal, places)) / layout.route_length
    lurched = (moves > LONGEST_LURCH) & (moves > 4 * pace)
    return (moves > LONGEST_STEP) | lurched | ((gained > TELEPORT) & (moves > 0.5))


def _crossings(layout: Layout, places: np.ndarray, jumped: np.ndarray) -> list[np.ndarray]:
    """Between two sightings on the floor, the agent went deep into a wall or came out on its other side."""
    deep, on_floor = at(layout.in_wall, places), np.flatnonzero(at(layout.free, places))
    found = []
    for before, after in pairwise([*on_floor, len(places)]):
        ends = places[[before, min(after, len(places) - 1)]]
        if deep[before:after].any():
            found.append(places[before + deep[before:after].argmax()])
        elif after < len(places) and not jumped[before:after].any() and not layout.joined(ends):
            found.append(ends.mean(0))
    return found


def _passed(layout: Layout, places: np.ndarray, jumped: np.ndarray) -> np.ndarray:
    """The sightings, with the way between them filled in so that speed makes no difference."""
    passed = [places]
    for before, after in zip(places[:-1][~jumped], places[1:][~jumped], strict=True):
        ends = np.array([before, after])
        way = np.linspace(before, after, int(4 * length(after - before) / layout.cell) + 2)
        if not at(layout.free, way).all() and at(layout.free, ends).all() and layout.joined(ends):
            # A quick agent went round a corner between two frames.
            corners = [corner for corner in (np.diag(ends), np.diag(ends[::-1])) if at(layout.free, corner)]
            way = np.vstack([np.linspace(end, corners[0], 8) for end in ends]) if len(corners) == 1 else ends
        passed.append(way)
    return np.vstack(passed)


def _is_haze(sight: Sight, spell: range) -> bool:
    """Whether the agent's colour is still about while no agent can be seen."""
    size, free = sight.layout.agent_size, sight.layout.free
    ink = np.array([blur(sight.ink[t], size / 4) for t in spell])
    noise = np.median(ink)  # walls included, since haze may fill most of the floor
    amount = np.where(free & (ink > 0.02 + 4 * noise), ink, 0).sum((1, 2))
    return bool(np.quantile(amount, 0.75) > 0.1 * np.pi / 4 * size**2)
