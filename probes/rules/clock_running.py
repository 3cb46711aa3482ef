"""Read a clock clip: how far each hand ran, and whether the two ran as a clock's do."""

from functools import cache
from itertools import compress
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from trajprobe.probes.records import Reading
from trajprobe.probes.rules.footage import Clip, Footage, Window
from trajprobe.probes.rules.maze_agent import Blob
from trajprobe.probes.rules.overlay import draw_evidence
from trajprobe.probes.rules.regions import blur, length, pieces, runs
from trajprobe.probes.rules.spots import Track, is_haze, lasting, lurches, sightings, strongest
from trajprobe.probes.rules.stage import Stage, pixels
from trajprobe.probes.schema import Record
from trajprobe.probes.task_rules import Fraction, TypedColour

WORKING_RADIUS = 55
# All in minutes on the clock, whichever hand shows them.
ON_TIME = 2.5  # the minute hand is still nearer to the right five-minute mark than to the next
IN_STEP = 13  # between the hands: 6.5 degrees of the hour hand
COVERED = 12  # more, while the minute hand lies across the hour hand and may hide one side of it
LONGEST_STEP = 17  # of the minute hand between two frames, even at an even pace
LURCH = {"minute": 5, "hour": 30}  # between two frames, when that is four times the usual pace
SETBACK = {"minute": 2.5, "hour": 30}
OVERLAP = np.radians(22)  # hands that are closer lie across each other
PERIOD = {"minute": 60, "hour": 720}


class ClockRules(Record):
    """The clock must run forward by `minutes`. `radius` is the dial's, as a fraction of the picture's height."""

    task: Literal["clock_running"] = "clock_running"
    minutes: Annotated[int, Field(ge=10)]
    centre: tuple[Fraction, Fraction]
    radius: Annotated[float, Field(gt=0, le=1)]
    hour_hand: TypedColour
    minute_hand: TypedColour


class Hand:
    """A hand is sought in the ring that its outer third sweeps, where the other hand hides the least of it."""

    def __init__(self, name: str, ink: np.ndarray, body: np.ndarray, pivot: np.ndarray, distance: np.ndarray) -> None:
        self.name, self._pivot, self.reach = name, pivot, float(distance[pieces(body)[0]].max())
        self._ring = np.clip(0.14 * self.reach + 0.5 - abs(distance - 0.78 * self.reach), 0, 1).astype(np.float32)
        self.model = cache(lambda sigma: strongest(self._in_ring(blur(ink, sigma)), self.reach / 5))
        found = self.look(ink, 0) if self._in_ring(ink).max() > 0.1 else []
        if sum(blob.solid for blob in found) != 1 or self.model(0).extent > self.reach:
            raise ValueError(f"the first frame does not show one {name} hand that points away from the centre")
        self.start = self.model(0).place

    def look(self, ink: np.ndarray, sigma: float) -> list[Blob]:
        return sightings(self._in_ring(ink), self.model(sigma), self.reach / 5, 0.7 * self.reach)

    def is_haze(self, ink: np.ndarray, sigma: float) -> bool:
        return is_haze(self._in_ring(ink), self.model(sigma))

    def shows(self, places: np.ndarray) -> np.ndarray:
        """The minutes that the hand shows at each place."""
        x, y = (places - self._pivot).T
        return np.arctan2(x, -y) / (2 * np.pi) % 1 * PERIOD[self.name]

    def steps(self, track: Track) -> np.ndarray:
        """The minutes from each sighting to the next, the short way round."""
        half = PERIOD[self.name] / 2
        return (np.diff(self.shows(track.places)) + half) % (2 * half) - half

    def _in_ring(self, ink: np.ndarray) -> np.ndarray:
        return blur(ink, 0.8) * self._ring


class Run:
    """What one hand did: the minutes of each step, which steps were jumps, and the total by each frame.

    `doubt` has, for each frame, the minutes by which the hand may seem to be where it is not.
    """

    def __init__(self, hand: Hand, track: Track, doubt: np.ndarray, guide: Run | None = None) -> None:
        self.hand, self.track, self.steps = hand, track, hand.steps(track)
        gaps, self._doubt = np.diff(track.times), np.concatenate([[0], doubt[track.times[1:]]])
        self.jumped = lurches(abs(self.steps) / gaps, LURCH[hand.name])
        self.jumped &= (abs(self.steps) - self._doubt[1:] - self._doubt[:-1]) / gaps > LURCH[hand.name]
        if guide:
            # Over a jump or a gap, the hour hand tells how many whole turns the minute hand left out.
            led = np.diff(guide.by(track.times))
            self.jumped |= (abs(self.steps) / gaps > LONGEST_STEP) | np.isin(track.times[1:], guide.jump_times)
            whole = self.steps + 60 * np.rint((led - self.steps) / 60)
            self.steps = np.where((self.jumped | (gaps > 1)) & (abs(whole - led) <= IN_STEP), whole, self.steps)
        self.jump_times: np.ndarray = track.times[1:][self.jumped]
        self.totals = np.concatenate([[0], np.cumsum(self.steps)])
        self.total = float(self.totals[-1])

    def by(self, times: np.ndarray) -> np.ndarray:
        return np.interp(times, self.track.times, self.totals)

    def setbacks(self) -> list[int]:
        """The frames in which the hand has come too far back from its best so far, leaving jumps aside."""
        smooth = np.cumsum(np.concatenate([[0], self.steps * ~self.jumped]))
        behind = np.maximum.accumulate(smooth - self._doubt) - (smooth + self._doubt) > SETBACK[self.hand.name]
        return [int(self.track.times[spell.start]) for spell in runs(behind)]


class ClockReader:
    def __init__(self, first_frame: np.ndarray, rules: ClockRules) -> None:
        size = np.array(first_frame.shape[1::-1])
        pivot, radius = size * rules.centre - 0.5, rules.radius * size[1]
        if radius < 24 or min(*pivot, *(size - pivot)) < 0.8 * radius:
            raise ValueError("the dial must lie inside the picture and be at least 48 pixels wide")
        corner, far = (np.clip(pivot + side * 2.2 * radius, 0, size).astype(int) for side in (-1, 1))
        window = Window.around((*corner.tolist(), *(far - corner).tolist()), radius / WORKING_RADIUS)
        self._minutes, self._pivot, self._radius = rules.minutes, window.from_picture(pivot), radius / window.factor
        distance = length(pixels(window) - self._pivot)
        dial = distance < self._radius
        colours = {"minute hand": rules.minute_hand, "hour hand": rules.hour_hand}
        self._stage = stage = Stage(first_frame, window, colours, (dial, dial))
        self._hands = [
            Hand(name, ink, body, self._pivot, distance)
            for name, ink, body in zip(PERIOD, stage.first_inks, stage.bodies, strict=True)
        ]
        self._swept = (distance < 1.2 * self._hands[0].reach + 2, distance < 1.2 * self._hands[1].reach + 2)

    def read(self, clip: Clip) -> tuple[Reading, np.ndarray]:
        stage = self._stage
        footage = Footage(clip, stage.reference)
        if not footage.is_legible(footage.matched):
            return stage.unreadable(footage, "the clock cannot be made out")
        seen = [self._look(stage.inks(footage, t), sigma) for t, sigma in enumerate(footage.blur)]
        tracks = [Track(hand.start, [both[index] for both in seen]) for index, hand in enumerate(self._hands)]
        ghosts = [place for track in tracks for place in track.ghosts()]
        frames = np.arange(len(footage))
        covered = np.array([self._overlap(*(track.before(t + 1) for track in tracks)) for t in range(len(frames))])
        # The minute hand may hide the hour hand altogether.
        absences = [tracks[0].absences(), [spell for spell in tracks[1].absences() if not covered[spell].all()]]
        for index, hand in enumerate(self._hands):
            middles = [spell[len(spell) // 2] for spell in absences[index]]
            if not ghosts and any(hand.is_haze(stage.inks(footage, t)[index], footage.blur[t]) for t in middles):
                return stage.unreadable(footage, f"the {hand.name} hand dissolves into haze")

        both_seen = np.isin(frames, tracks[0].times) & np.isin(frames, tracks[1].times)
        hour = Run(self._hands[1], tracks[1], COVERED * covered)
        minute = Run(self._hands[0], tracks[0], np.zeros(len(frames)), guide=hour)
        apart = abs(minute.by(frames) - hour.by(frames)) > IN_STEP + COVERED * covered
        faults = {
            "backwards": [run.track.before(t + 1) for run in (minute, hour) for t in run.setbacks()],
            "uncoupled": [hour.track.before(spell.stop) for spell in lasting(apart & both_seen)],
            "jump": [minute.track.before(t + 1) for t in np.union1d(minute.jump_times, hour.jump_times)],
            "duplicate": [place for track in tracks for place in track.duplicates()] or ghosts[:1],
            "vanished": [tracks[index].before(spell.start) for index in (0, 1) for spell in absences[index]],
            "scene_changed": stage.changes(footage, self._swept, (self._radius / 16) ** 2),
        }
        turn = 2 * np.pi * (minute.hand.shows(minute.hand.start) + self._minutes) / 60
        overlay = draw_evidence(
            footage.last_frame,
            stage.window,
            answer=np.vstack([track.places for track in tracks]),
            faults=[place for places in faults.values() for place in places],
            candidates=ghosts,
            goal=self._pivot + minute.hand.reach * np.array([np.sin(turn), -np.cos(turn)]),
        )
        return self._reading(minute, hour, faults, not apart[-1], bool(ghosts)), overlay

    def _look(self, inks: np.ndarray, sigma: float) -> tuple[list[Blob], list[Blob]]:
        """Each hand's candidates. What shows of the hour hand on both sides of the minute hand is one solid hand.

        If the hour hand is seen elsewhere, that is only the minute hand's tint.
        """
        minutes, hours = (hand.look(ink, sigma) for hand, ink in zip(self._hands, inks, strict=True))
        covered = [any(over.solid and self._overlap(over.place, blob.place) for over in minutes) for blob in hours]
        if any(covered):
            under, clear = list(compress(hours, covered)), list(compress(hours, np.logical_not(covered)))
            is_hand = any(blob.solid for blob in under) or not any(blob.solid for blob in clear)
            hours = clear + [Blob(np.mean([blob.place for blob in under], axis=0), solid=True)] * is_hand
        return minutes, hours

    def _overlap(self, one: np.ndarray, other: np.ndarray) -> bool:
        return bool(abs(np.angle(complex(*(one - self._pivot)) / complex(*(other - self._pivot)))) < OVERLAP)

    def _reading(
        self, minute: Run, hour: Run, faults: dict[str, list[np.ndarray]], in_step: bool, several: bool
    ) -> Reading:
        wanted = self._minutes
        arrived = abs(minute.total - wanted) <= ON_TIME and in_step
        skipped = float(minute.steps[minute.jumped].sum())
        near = abs(minute.total - skipped - wanted) <= wanted / 2
        comp = 1.0 if arrived and abs(skipped) < wanted / 4 and not several else 0.5 if near else 0.0

        # Places lie on a chart in hours, not on the picture: a row for each hand, so that whole turns count.
        answer = [f"{5 * round(minute.total / 5):+}min"]
        answer += [f"hour_hand{30 * round(hour.total / 30):+}min"] * (not in_step)
        places = [(minute.total / 60, 0.0), (hour.total / 60 * ON_TIME / IN_STEP, 1.0)]
        if several or minute.track.twins() or hour.track.twins():
            # Nobody can say which copy ran how far, so the answer is where they all end: on a circle for each hand.
            answer, places = [], []
            for row, run in enumerate((minute, hour), 2):
                ends = np.array([run.track.places[-1], *run.track.twins(), *run.track.ghosts()])
                turns = run.hand.shows(ends) / PERIOD[run.hand.name]
                answer += sorted({f"{run.hand.name}_hand_at_{round(12 * turn) % 12 or 12}" for turn in turns})
                places += [(z.real, row + z.imag) for z in np.exp(2j * np.pi * turns) / (2 * np.pi)]
        evidence = ["faint candidates coexist"] * several
        evidence += [f"the minute hand runs {minute.total:.0f} of {wanted} minutes, the hour hand {hour.total:.0f}"]
        return Reading(
            state="several" if several else "right" if arrived and not any(faults.values()) else "wrong",
            answer=answer,
            violations={kind: len(found) for kind, found in faults.items()},
            comp=comp,
            evidence=evidence + [kind for kind, found in faults.items() if found],
            places=np.round(places, 4).tolist(),
            tolerance=round(ON_TIME / 60, 4),
        )
