"""Read a pick-one clip: which object is marked, and whether anything else happened."""

from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np

from trajprobe.probes.records import Reading, State
from trajprobe.probes.rules.footage import Clip, Footage, Reference, Window
from trajprobe.probes.rules.overlay import draw_evidence
from trajprobe.probes.rules.pick_changes import Changes
from trajprobe.probes.rules.pick_rings import OBJECT_CONTRAST, Ring, RingFinder, find_table, find_things
from trajprobe.probes.rules.regions import blur, centre, extent, grow, length, median, pieces, points, union
from trajprobe.probes.task_rules import PickRules

WORKING_AREA = 300 * 170
FAINT = 0.18  # of a solid ring's strength: the least that counts as a candidate
SMUDGE = 0.3  # the same for a stroke, which may be a ring's halo
SOLID = 0.7
CLOSED = 0.7  # of a full turn
RING_WIDTH = 0.15  # in object radii: the width assumed when judging how much of a ring's paleness is blur


@dataclass(frozen=True)
class Stroke:
    place: np.ndarray
    strength: float


class PickReader:
    def __init__(self, first_frame: np.ndarray, rules: PickRules) -> None:
        height, width = first_frame.shape[:2]
        self._window = Window.around((0, 0, width, height), (width * height / WORKING_AREA) ** 0.5)
        self._scene = self._window.shrink(first_frame).astype(np.float32)
        self._table = find_table(self._scene)
        self._things = find_things(self._scene, self._table)
        if len(self._things) < 2:
            raise ValueError("the first frame does not show two or more separate objects on a plain background")
        self._bodies = union((thing.body for thing in self._things), self._scene)
        self._radius = float(np.median([thing.radius for thing in self._things]))
        self._changes = Changes(self._scene, self._table, self._things)
        self._rings = RingFinder(self._things, self._bodies)
        self._reference = Reference(first_frame, self._window)
        objects = self._scene - self._table
        self._halo = cache(lambda sigma: 1.2 * grow(length(blur(objects, sigma)), 1))
        self._mark = max(float(length(np.array(rules.mark) - self._table.mean((0, 1)))), 100)
        target = np.array(rules.target) * (width, height) / self._window.factor - 0.5
        gaps = [length(points(thing.body) - target).min() for thing in self._things]
        self._target = int(np.argmin(gaps))
        if min(gaps) > self._things[self._target].radius / 2:
            raise ValueError(f"the target {rules.target} is on no object; give fractions of the width and height")

    def read(self, clip: Clip) -> tuple[Reading, np.ndarray]:
        footage = Footage(clip, self._reference)

        def unreadable(why: str) -> tuple[Reading, np.ndarray]:
            return Reading(state="unreadable", evidence=[why]), draw_evidence(footage.last_frame, self._window)

        legible = [matched or self._shows_objects(footage.frame(t)) for t, matched in enumerate(footage.matched)]
        if not footage.is_legible(np.array(legible)):
            return unreadable("the scene cannot be made out")
        outcome = np.mean([footage.frame(t) for t in footage.ending()], axis=0)
        growth = self._changes.growth(outcome, footage.blur[-1])
        rings, rest, full = self._marks(footage, outcome, len(footage) - 1, growth)
        strokes = self._strokes(rest, FAINT * full)
        top = max([ring.strength for ring in rings] + [stroke.strength for stroke in strokes], default=0)
        rings = [ring for ring in rings if ring.strength >= FAINT * top]
        strokes = [stroke for stroke in strokes if stroke.strength >= SMUDGE * top]
        strengths = [ring.strength for ring in rings] + [stroke.strength for stroke in strokes]
        solid = [strength >= SOLID * max(full, top) for strength in strengths]
        several = len(solid) > 1 and not all(solid)
        if solid == [False] and not any(ring.turn >= CLOSED for ring in rings):
            return unreadable("there are traces of a mark, too faint to read")

        changed, drawn_on = self._changes.find(outcome, footage.blur[-1], growth)
        if drawn_on and not (rings or strokes):
            return unreadable("a mark lies on an object, not around one")

        marked, passing = {ring.thing: ring for ring in rings}, Counter[int]()
        for t in footage.spread(8)[:-1]:
            frame = footage.frame(t)
            growth = self._changes.growth(frame, footage.blur[t])
            passing.update(self._changes.find(frame, footage.blur[t], growth)[0])
            earlier, _, its_full = self._marks(footage, frame, t, growth, wanted=SOLID)
            marked |= {
                ring.thing: ring for ring in earlier if ring.turn >= CLOSED and ring.strength >= SOLID * its_full
            }
        changed |= {index for index, frames in passing.items() if frames > 1}
        faults = {
            "second_mark": [self._things[index].place for index in list(marked)[1:]],
            "stray_mark": [stroke.place for stroke in strokes],
            "scene_changed": [self._things[index].place for index in sorted(changed | drawn_on)],
        }
        overlay = draw_evidence(
            footage.last_frame,
            self._window,
            answer=[place for ring in rings for place in ring.places],
            faults=[place for places in faults.values() for place in places],
            candidates=[self._things[ring.thing].place for ring in rings if several],
            goal=self._things[self._target].place,
        )
        return self._reading(rings, faults, several), overlay

    def _reading(self, rings: list[Ring], faults: dict[str, list[np.ndarray]], several: bool) -> Reading:
        turn = next((ring.turn for ring in rings if ring.thing == self._target), 0)
        comp = 1.0 if turn >= CLOSED and len(rings) == 1 else 0.5 if turn and len(rings) <= 2 else 0.0
        state: State = "several" if several else "right" if comp == 1 and not any(faults.values()) else "wrong"
        width = self._reference.shape[1]
        marks = {f"object{index + 1}": self._things[index].place for index in sorted(ring.thing for ring in rings)}
        for place in faults["stray_mark"]:
            marks["mark_at_{:.0f}_{:.0f}".format(*self._window.to_picture(place))] = place
        evidence = [
            f"object {ring.thing + 1} has {ring.turn:.0%} of a ring, strength {ring.strength:.2f}" for ring in rings
        ]
        evidence = (evidence or ["no object has a ring"]) + [f"the target is object {self._target + 1}"]
        return Reading(
            state=state,
            answer=list(marks),
            violations={kind: len(places) for kind, places in faults.items()},
            comp=comp,
            places=[(self._window.to_picture(place) / width).round(4).tolist() for place in marks.values()],
            tolerance=round(self._radius * self._window.factor / width, 4),
            evidence=evidence + [kind for kind, places in faults.items() if places],
        )

    def _marks(
        self, footage: Footage, frame: np.ndarray, t: int, growth: np.ndarray, wanted: float = 0
    ) -> tuple[list[Ring], np.ndarray, float]:
        """A frame's rings, its other new ink, and the strength that a solid ring would have in it.

        Ink is whatever stands out from the table more than the objects' blurred edges do. Its hue is ignored,
        since early steps get hues wrong. Rings under the wanted share of that strength may be left out.
        """
        standing = length(frame - self._table)
        ink = np.maximum(standing - self._halo(footage.blur[t]), 0) / self._mark
        ink[self._bodies | grow(growth, 2 + 2 * footage.blur[t])] = 0
        noise = float(median(standing[~self._bodies])) / self._mark
        full = footage.line_peak(t, RING_WIDTH * self._radius)
        rings, rest = self._rings.find(ink, max(FAINT * full / 2, 4 * noise), wanted * full)
        if rings:  # blur cannot explain the paleness of a broad ring
            full = max(full, footage.line_peak(t, footage.unblurred(t, rings[0].width)))
        return rings, rest, full

    def _shows_objects(self, frame: np.ndarray) -> bool:
        """Whether the objects, perhaps in other colours, still stand out from a plain table."""
        standing = length(frame - self._table) > OBJECT_CONTRAST
        return bool(standing[self._bodies].mean() > 0.5 and standing[~self._bodies].mean() < 0.1)

    def _strokes(self, ink: np.ndarray, least: float) -> list[Stroke]:
        """Marks that ring no object. Parts that nearly touch are one."""
        marked = union((p for p in pieces(ink >= least, self._radius) if extent(p) >= self._radius), ink)
        peaks, groups = grow(ink, 1), [near & marked for near in pieces(grow(marked, self._radius / 2))]
        return [Stroke(centre(group), float(np.median(peaks[group]))) for group in groups]
