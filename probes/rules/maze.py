"""Read a maze clip: the route taken, the rules broken, and from those the state."""

import cv2
import numpy as np

from trajprobe.probes.records import Reading
from trajprobe.probes.rules.footage import Clip, Footage, Reference
from trajprobe.probes.rules.maze_agent import follow_agent
from trajprobe.probes.rules.maze_layout import Layout, find_layout
from trajprobe.probes.rules.maze_line import follow_line, is_line
from trajprobe.probes.rules.maze_marks import agents_outside, choose_start, find_marks
from trajprobe.probes.rules.maze_route import Route
from trajprobe.probes.rules.maze_sight import Palette, Sight
from trajprobe.probes.rules.overlay import draw_evidence
from trajprobe.probes.rules.regions import centre
from trajprobe.probes.task_rules import MazeRules

LONGEST_SIDE = 1920  # larger frames are shrunk to this first
# Routes this close, in cells, are one answer. Without a grid, cell edges mean nothing and the allowance is wider.
TOLERANCE = {True: 0.6, False: 1.0}


class MazeReader:
    def __init__(self, first_frame: np.ndarray, rules: MazeRules) -> None:
        scale = min(LONGEST_SIDE / max(first_frame.shape), 1)
        self._image = cv2.resize(first_frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        self._marks = find_marks(self._image, rules)
        self._by_start: dict[int, tuple[Layout, Reference, Palette]] = {}

    def read(self, clip: Clip) -> tuple[Reading, np.ndarray]:
        start = choose_start(self._marks, self._image, clip)
        if start not in self._by_start:
            layout = find_layout(self._image, self._marks, start)
            self._by_start[start] = layout, Reference(self._image, layout.window), Palette(layout)
        layout, reference, palette = self._by_start[start]
        footage = Footage(clip, reference)
        sight = Sight(layout, palette, footage)
        route = (follow_line if is_line(sight) else follow_agent)(sight) if sight.legible else None
        if route is None or (route.dissolved and not route.ghosts):
            why = "the agent dissolves into haze" if route else "the maze cannot be made out"
            return Reading(state="unreadable", evidence=[why]), draw_evidence(footage.last_frame, layout.window)
        outside = agents_outside(self._marks, self._image, footage.last_frame, layout.window.box)
        faults = {
            "wall_crossing": route.crossings,
            "jump": route.jumps,
            "duplicate": route.duplicates + list(map(layout.window.from_picture, outside)) or route.ghosts[:1],
            "vanished": route.vanishings,
            "scene_changed": sight.redrawn() or route.changes,
        }
        overlay = draw_evidence(
            footage.last_frame,
            layout.window,
            answer=route.places,
            faults=[place for places in faults.values() for place in places],
            candidates=route.ghosts,
            goal=centre(layout.goal),
        )
        return _reading(layout, route, faults), overlay


def _reading(layout: Layout, route: Route, faults: dict[str, list[np.ndarray]]) -> Reading:
    def name(place: np.ndarray) -> str:
        column, row = np.rint(layout.to_cells(place)).astype(int)
        return f"r{row}c{column}"

    def thinned(places: np.ndarray) -> list[tuple[float, float]]:
        _, apart = np.unique(np.rint(5 * layout.to_cells(places)), axis=0, return_index=True)
        return (layout.window.to_picture(places[apart]) / width).round(4).tolist()

    width = layout.marks.contrast.shape[1]
    outcome = "reaches the goal" if route.arrived else f"covers {max(route.progress, 0):.0%} of the way"
    evidence = [f"the {route.kind} {outcome}"]
    evidence += [f"{kind} at {' '.join(map(name, places[:8]))}" for kind, places in faults.items() if places]
    if route.ghosts:
        evidence.insert(0, "faint candidates coexist")
    comp = 1.0 if route.arrived and route.skipped < 0.25 else 0.5 if route.progress >= 0.5 else 0.0
    places = np.vstack([route.places, *route.ghosts])
    cells = np.unique(np.rint(layout.to_cells(places)[:, ::-1]).astype(int), axis=0)
    faint = np.zeros(len(places), bool) if route.faint is None or route.ghosts else route.faint
    return Reading(
        state="several" if route.ghosts else "right" if route.arrived and not any(faults.values()) else "wrong",
        answer=[f"r{row}c{column}" for row, column in cells],
        violations={kind: len(places) for kind, places in faults.items()},
        comp=min(comp, 0.5) if route.ghosts else comp,
        evidence=evidence,
        places=thinned(places[~faint]),
        fringe=thinned(places[faint]),
        tolerance=round(TOLERANCE[layout.on_grid] * layout.cell * layout.window.factor / width, 4),
    )
