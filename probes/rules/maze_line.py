"""Follow a line that is drawn through a maze."""

import cv2
import numpy as np

from trajprobe.probes.rules.maze_layout import Layout
from trajprobe.probes.rules.maze_route import TELEPORT, Route
from trajprobe.probes.rules.maze_sight import SOLID, Sight
from trajprobe.probes.rules.regions import at, centre, depth, extent, grow, length, pieces, points, spine, union, walk

BRANCH = 1.2  # how far, in cells, a side branch or an erased stretch must lead
FRAGMENT = 0.3  # how long, in cells, a separate stroke must be
SMUDGE = 0.6  # the same, if it is faint
LINE_WIDTH = 0.25  # in cells: the width assumed when judging how much of a line's paleness is blur


def is_line(sight: Sight) -> bool:
    """A line is long and stays where it was drawn; an agent is short, moves on, or has left the start on a trail."""
    layout, t = sight.layout, int(sight.lit.sum((1, 2)).argmax())
    swept = sight.lit.any(0).sum()
    if sight.lit[-1].sum() < 0.6 * swept:  # something broader than the line has swept the floor
        heads = [head for piece in pieces(sight.lit[-1]) for head in sight.heads(-1, piece)]
        if heads and length(np.array(heads) - centre(layout.start)).min() > layout.cell / 2:
            return False
    longest = max(map(extent, pieces(sight.lit[t])), default=0)
    stays = sight.lit[t].sum() >= max(0.6 * sight.lit[: t + 1].any(0).sum(), 0.4 * swept)
    return stays and longest > max(1.6 * layout.agent_size, 0.9 * layout.cell) + 2 * sight.footage.blur[t]


def follow_line(sight: Sight) -> Route:
    layout, ending = sight.layout, sight.footage.ending()
    drawn = sight.lit[ending].mean(0) >= 0.5
    strength = grow(sight.ink[ending].mean(0), layout.cell / 6)
    strokes = strength[spine(drawn) & ~grow(layout.start, 2)]
    full = max(sight.footage.line_peak(-1, LINE_WIDTH * layout.cell), np.quantile(strokes, 0.9) if len(strokes) else 0)
    solid = drawn & (strength >= SOLID * full)
    smudges = [piece for piece in pieces(drawn) if extent(piece) < SMUDGE * layout.cell and not (piece & solid).any()]
    drawn &= ~union(smudges, drawn)
    faint = _strokes(layout, drawn & ~grow(solid | layout.start | layout.goal, layout.cell / 4))

    route, main = _read(layout, drawn)
    # A faint stretch on the one and only line is part of that line. Beside a fork or a gap it is a candidate.
    if route.duplicates or route.jumps:
        # A fault must also show in the solid ink alone, or a flicker in a faint stroke would pass for a correction.
        # Nor is a speck beside a finished line certain, as it would be allowed if it touched the line.
        specks = [piece for piece in pieces(solid) if route.arrived and extent(piece) < layout.cell]
        firm, _ = _read(layout, solid & ~union(specks, solid))
        certain = (route.duplicates and firm.duplicates) or (route.jumps and firm.jumps)
        if not certain or sum(piece.sum() for piece in faint) > 0.05 * solid.sum():
            route.ghosts = [centre(piece) for piece in faint] or route.duplicates + route.jumps

    if solid.any():
        route.faint = ~at(solid, route.places)

    new = main & ~grow(layout.start, 2)
    covered = (sight.lit & new).sum((1, 2)) / max(new.sum(), 1)
    spurt = float(np.diff(np.maximum.accumulate(covered), prepend=0).max())
    if spurt > TELEPORT and extent(new) > 1.5 * layout.cell:
        route.jumps.append(centre(new))
        route.skipped, route.progress = spurt, route.progress * (1 - spurt)
    earlier = sight.solid[sight.footage.spread(12)].any(0)
    erased = pieces(earlier & ~grow(drawn | layout.start | layout.goal, BRANCH * layout.cell), layout.cell / 3)
    route.vanishings = [centre(piece) for piece in erased[:1]]
    return route


def _strokes(layout: Layout, mask: np.ndarray) -> list[np.ndarray]:
    return [piece for piece in pieces(mask, layout.cell / 3) if extent(piece) >= FRAGMENT * layout.cell]


def _read(layout: Layout, drawn: np.ndarray) -> tuple[Route, np.ndarray]:
    """The finished drawing as a route, and the part of it that is joined to the start."""
    # A line may stop a hair short of a mark.
    parts = _strokes(layout, drawn | (grow(layout.start, layout.cell / 8) & layout.free) | layout.start)
    main = union((part for part in parts if (part & layout.start).any()), drawn)
    apart = [part for part in parts if not (part & layout.start).any() and (part & ~grow(layout.goal, 2)).any()]
    whole = union([main, *apart], drawn)
    left = layout.to_goal[main].min(initial=layout.route_length)
    arrived = bool(left <= 0.15 * layout.cell + 1)
    route = Route(
        kind="line",
        places=points(spine(whole, 0.5)).astype(float),
        arrived=arrived,
        progress=1 - float(left) / layout.route_length,
        skipped=0,
        crossings=_crossings(layout, whole),
        jumps=[centre(part) for part in apart],
        duplicates=_branches(layout, main, arrived),
    )
    return route, main


def _crossings(layout: Layout, line: np.ndarray) -> list[np.ndarray]:
    """Places where the line's middle is deep in a wall, or where the line goes on behind one."""
    deep, on_floor = spine(line, 0.5) & layout.in_wall, line & layout.free
    found = []
    for piece in pieces(line & ~layout.free):
        beside = grow(piece, 1) & on_floor
        if (piece & deep).any() or (beside.any() and not layout.joined(points(beside))):
            found.append(centre(piece))
    return found


def _branches(layout: Layout, line: np.ndarray, arrived: bool) -> list[np.ndarray]:
    """Side branches off the way from the start to the line's end, and loops."""
    line = grow(line, 1) & (layout.free | line)  # thin diagonal strokes need edges in common to be walked
    from_start = walk(line, layout.start)
    line &= np.isfinite(from_start)
    if not line.any():
        return []
    nearness = layout.to_goal if arrived else -from_start
    from_end = walk(line, line & (nearness <= nearness[line].min()))
    detour = np.where(line, from_start + from_end, 0) - (from_start + from_end)[line].min()
    width = 2 * float(np.median(depth(line)[spine(line)]))
    branches = pieces(detour / 2 > BRANCH * layout.cell + width / 2)
    outlines, nesting = cv2.findContours(line.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    holes = [outline for outline, links in zip(outlines, nesting[0], strict=True) if links[3] >= 0]
    loops = [hole.mean((0, 1)) for hole in holes if cv2.arcLength(hole, True) > 3 * layout.cell]
    return [centre(branch) for branch in branches] + loops
