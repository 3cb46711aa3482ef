"""What happens to one sample over its steps."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from trajprobe.analysis.tracks import Case, Track
from trajprobe.hooks.steps import choose_steps
from trajprobe.probes.labels import Label
from trajprobe.probes.records import State

READABLE: tuple[State, ...] = ("right", "wrong")
CHANGES: tuple[Label, ...] = ("wrong_to_right", "right_to_wrong", "wrong_to_wrong")


class Sequel(NamedTuple):
    """A wrong answer and the next readable one, which is None if none follows.

    It is `across` a gap if a step between has no readable answer. It `lasts` if it is right, is never wrong again,
    and is right at the last step.
    """

    case: Case
    state: State | None
    across: bool
    lasts: bool


def sequels(track: Track) -> Iterator[Sequel]:
    """For each wrong answer before the last step."""
    course = track.course
    for index, (step, state) in enumerate(course[:-1]):
        if state == "wrong":
            rest = course[index + 1 :]
            after, found = _first_readable(rest)
            lasts = rest[-1][1] == "right" and all(later != "wrong" for _, later in rest)
            yield Sequel(Case(track, step, after), found, rest[0][1] not in READABLE, lasts)


def resolution(track: Track) -> tuple[Case, State | None] | None:
    """The first readable answer after the first step with several candidates, if it has such a step."""
    for index, (step, state) in enumerate(track.course):
        if state == "several":
            after, found = _first_readable(track.course[index:])
            return Case(track, step, after), found
    return None


def recovery(track: Track) -> Case | None:
    """If it ends right: its last step with a wrong answer or several candidates, beside its last step of all."""
    end, state = track.course[-1]
    doubts = [step for step, earlier in track.course if earlier in ("wrong", "several")]
    return Case(track, doubts[-1], end) if state == "right" and doubts else None


def commitment(track: Track) -> int | None:
    """The step from which every pair is stable, or None if the last step is not readable. It needs all the pairs."""
    step, state = track.course[-1]
    if state not in READABLE:
        return None
    for pair in reversed(track.pairs):
        if pair.label != "stable":
            break
        step = pair.from_step
    return step


def missed_changes(track: Track) -> Iterator[tuple[Label, Case, bool]]:
    """Each change in a sample with every step, and whether Table 7 at the usual steps misses it.

    Right and wrong may change into each other across a gap, and wrong into wrong′ from one step to the next.
    A usual pair accounts for one change within it that has its own label. Where it has no label, because a VLM or a
    person did not compare its two wrong answers, the changes from wrong to wrong′ within it are left out.
    """
    if not track.rows or track.rows.sparse_pairs is None or not track.course:
        return
    usual = choose_steps(None, track.course[-1][0])
    sparse = {(pair.from_step, pair.to_step): pair.label for pair in track.rows.sparse_pairs}
    unclaimed, direct = set(sparse.items()), {(pair.from_step, pair.to_step): pair.label for pair in track.pairs}
    for (before, state), (after, then) in pairwise(one for one in track.course if one[1] in READABLE):
        around = next((steps for steps in pairwise(usual) if steps[0] <= before and after <= steps[1]), (0, 0))
        label: Label = "wrong_to_wrong" if state == then else "wrong_to_right" if then == "right" else "right_to_wrong"
        if state != then or (direct.get((before, after)) == label and around in sparse):
            yield label, Case(track, before, after), (around, label) not in unclaimed
            unclaimed.discard((around, label))


def _first_readable(course: list[tuple[int, State]]) -> tuple[int, State | None]:
    """Or else the last step, with None."""
    return next(((step, state) for step, state in course if state in READABLE), (course[-1][0], None))
