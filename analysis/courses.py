"""What happens to one sample over its steps."""

from collections import Counter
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
    """Each change between neighbouring steps, and whether the usual steps miss it.

    One of the usual pairs accounts for one change with its own label. Where it has no label, because a VLM or a person
    did not compare its two wrong answers, the changes from wrong to wrong within it are left out.
    """
    if not track.rows or track.rows.sparse_pairs is None or not track.course:
        return
    sparse = {pair.from_step: pair.label for pair in track.rows.sparse_pairs}
    for before, after in pairwise(choose_steps(None, track.course[-1][0])):
        credit = Counter([sparse.get(before)])
        for pair in track.pairs:
            label = pair.label
            if (
                before <= pair.from_step < after
                and label in CHANGES
                and (before in sparse or label != "wrong_to_wrong")
            ):
                credit[label] -= 1
                yield label, Case(track, pair.from_step, pair.to_step), credit[label] < 0


def _first_readable(course: list[tuple[int, State]]) -> tuple[int, State | None]:
    """Or else the last step, with None."""
    return next(((step, state) for step, state in course if state in READABLE), (course[-1][0], None))
