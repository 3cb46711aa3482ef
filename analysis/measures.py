"""What Table 7 hides: other ways to count the same runs."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import replace
from typing import get_args

import numpy as np

from trajprobe.analysis import courses
from trajprobe.analysis.display import Cell, Line, Table
from trajprobe.analysis.estimates import Estimate
from trajprobe.analysis.pooling import Pool
from trajprobe.analysis.tables import HEADINGS, total, transitions
from trajprobe.analysis.tracks import Case, Track
from trajprobe.probes.records import State

STATES: tuple[State, ...] = get_args(State)
SHARE = {"share": "%"}


def measures_by(pool: Pool, by: tuple[str, ...]) -> list[Table]:
    if not (found := [table for group in pool.sections(*by) for table in measure_tables(group)]):
        raise ValueError(
            "these measures need the states of snapshots: give a run that is rated at several steps, "
            "or a label file in which every row has a from_state and a to_state that fit its label"
            + next((f", as {one} has not" for one in pool.tracks if not one.rows and not one.states), "")
        )
    return found


def measure_tables(pool: Pool) -> list[Table]:
    """All that apply to these samples."""
    makers = (corrections, candidates, by_start, states, commitments, missed, prediction) if pool.has_states else ()
    found = [
        table
        for make in (*makers, violations)
        if (table := make(pool)) and (make in (missed, commitments) or _has_figures(table))
    ]
    return [
        replace(table, title=f"{table.title}: {pool.name}", group=pool.name) if pool.labels else table
        for table in found
    ]


def last_step(pool: Pool) -> str:
    """It need not be the last of the denoising."""
    ends = {member.steps[-1] for member in pool.members if member.steps}
    return f"step {ends.pop()}" if len(ends) == 1 else "each run's last probed step"


def from_wrong(pool: Pool) -> Estimate:
    return pool.estimate(
        (Case(track, pair.from_step, pair.to_step), pair.label == "wrong_to_right")
        for track in pool.tracks
        for pair in track.all_pairs
        if pair.from_state == "wrong"
    )


def recovered(pool: Pool) -> Estimate:
    return _samples(pool, {track: courses.recovery(track) for track in _whole(pool)})


def several(pool: Pool) -> Estimate:
    return _samples(pool, {track: one[0] if (one := courses.resolution(track)) else None for track in _whole(pool)})


def corrections(pool: Pool) -> Table:
    sequels = {track: found for track in _whole(pool) if (found := list(courses.sequels(track)))}
    every = [one for found in sequels.values() for one in found]
    first = {track: next((one.case for one in found if one.state == "right"), None) for track, found in sequels.items()}
    rows = {
        "all_pairs": ("Pairs that go from wrong to right, as in Table 7", corrected(pool)),
        "from_wrong": ("The same, of the pairs that start wrong", from_wrong(pool)),
        "several_as_wrong": ("Pairs that go from wrong or several to right", corrected(pool, several_is_wrong=True)),
        "across_gap": (
            "Corrected across a gap, of wrong answers before one",
            pool.estimate((one.case, one.state == "right") for one in every if one.across),
        ),
        "lasting": (
            "Corrections of either kind that last to the end",
            pool.estimate((one.case, one.lasts) for one in every if one.state == "right"),
        ),
        "samples_corrected": ("Later right, of samples with a wrong answer", _samples(pool, first)),
        "samples_recovered": ("Samples that end right after being wrong or several", recovered(pool)),
    }
    return _shares(pool, "corrections", "Self-correction, counted in several ways", rows)


def candidates(pool: Pool) -> Table:
    resolved = [one for track in _whole(pool) if (one := courses.resolution(track))]
    rows = {"several": ("Samples with several candidates at some step", several(pool))}
    for state, text in (
        ("right", "next read right"),
        ("wrong", "next read wrong"),
        (None, "are not readable by the end"),
    ):
        estimate = pool.estimate((case, then == state) for case, then in resolved)
        rows[f"to_{state or 'none'}"] = f"Of those, {text}", estimate
    return _shares(pool, "candidates", "Coexisting candidates, in the manner of Chain-of-Steps", rows)


def by_start(pool: Pool) -> Table:
    """Stable, split in two, of all pairs. Then the changes, of the pairs that could make them."""
    columns = {
        "stable_right": "stable and right",
        "stable_wrong": "stable and wrong",
        "corrected": "corrected, of wrong",
        "spoiled": "spoiled, of right",
    }
    found = defaultdict(list)
    for track in pool.tracks:
        for pair in track.all_pairs:
            found[pair[4:6]].append((Case(track, *pair[4:6]), pair))
    lines = []
    for before, after in pool.intervals:
        pairs = found[before, after]
        cells = [
            pool.estimate(
                (case, pair.from_state == state and pair.label and pair.label == "stable") for case, pair in pairs
            )
            for state in courses.READABLE
        ] + [
            pool.estimate((case, pair.label == label) for case, pair in pairs if pair.from_state == state)
            for state, label in (("wrong", "wrong_to_right"), ("right", "right_to_wrong"))
        ]
        lines.append((f"{before}→{after}", cells))
    lines.append(("all", [Estimate.joined(column) for column in zip(*(cells for _, cells in lines), strict=True)]))
    rows = [Line((name,), [*cells]) for name, cells in lines]
    return Table("by_start", "Pairs by the state in which they start, %", ("Steps",), columns, rows, fractions=True)


def states(pool: Pool) -> Table:
    lines = []
    for step in pool.steps:
        seen = [(Case(track, step, step), track.states[step]) for track in pool.tracks if step in track.states]
        cells = [pool.estimate((case, found == state) for case, found in seen) for state in STATES]
        lines.append(Line((str(step),), [*cells]))
    return Table("states", "States at each step, %", ("Step",), {one: one for one in STATES}, lines, fractions=True)


def commitments(pool: Pool) -> Table | None:
    title = "The step at which samples commit, %"
    if not (tracks := _whole(pool)):
        return None
    if any(len(track.pairs) < len(track.member.intervals) for track in tracks):
        return Table(
            "commitments", title, ("Step",), {}, [], ["Commitments are left out until all wrong answers are compared."]
        )
    steps = zip(tracks, map(courses.commitment, tracks), strict=True)
    found = [(Case(track, *_leading_to(track, step)), step, track.course[-1][1]) for track, step in steps]

    def share(steps: Container[int | None], states: Container[State] = STATES) -> Estimate:
        return pool.estimate((case, step in steps and state in states) for case, step, state in found)

    lines = [
        Line((str(step),), [share([step], ["right"]), share([step], ["wrong"]), share(pool.steps[: index + 1])])
        for index, step in enumerate(pool.steps)
    ] + [Line(("never",), [None, None, share([None])])]
    columns = {"right": "to a right answer", "wrong": "to a wrong answer", "so_far": "by this step"}
    notes = ["A sample commits at the step from which all its pairs are stable; never, if its last is unreadable."]
    return Table("commitments", title, ("Step",), columns, lines, notes + _about_samples(pool), fractions=True)


def missed(pool: Pool) -> Table | None:
    if not any(track.rows and track.rows.sparse_pairs is not None and track.course for track in pool.tracks):
        return None
    found = [one for track in pool.tracks for one in courses.missed_changes(track)]
    lines = [
        Line((HEADINGS[label],), [pool.estimate((case, miss) for kind, case, miss in found if kind == label)], label)
        for label in courses.CHANGES
    ]
    title = "Changes that Table 7 misses at the usual steps"
    notes = ["With every step captured, a change between right and wrong counts across an unreadable gap too."]
    return Table("missed", title, ("Change",), SHARE, lines, notes, fractions=True)


def prediction(pool: Pool) -> Table:
    """A person gives no Final, so strict success stands in."""
    scored = [track for track in pool.tracks if track.verdict["status"] == "ok"]
    measure, name = ("final", "Final")
    if not all("final" in track.verdict for track in scored):
        measure, name = ("strict", "Strict success")
    lines = []
    for step in pool.steps:
        items = defaultdict(list)
        for track in scored:
            if step in track.states and measure in track.verdict:
                items[track.states[step]].append((Case(track, step, track.member.steps[-1]), track.verdict[measure]))
        cells: list[Cell] = [pool.estimate(items[state], counted=False) for state in STATES]
        lines.append(Line((str(step),), [*cells, _explained([[value for _, value in one] for one in items.values()])]))
    notes = [f"R² is the share of the variance in {name} that the state explains, in these samples."]
    title = f"{name} by the state at each step, ×100"
    columns = {str(state): str(state) for state in STATES} | {"r2": "R²"}
    return Table("prediction", title, ("Step",), columns, lines, notes, fractions=True)


def violations(pool: Pool) -> Table:
    """The rules count them in every snapshot, and a VLM only in the final video."""
    columns = {"first": "first step", "any": "any step", "final": "final video"}
    items: dict[tuple[str, str], dict[str, list[tuple[Case, float]]]] = defaultdict(lambda: defaultdict(list))
    for track in pool.tracks:
        seen = defaultdict(list)
        for step in track.member.steps:
            for kind, count in track.readings.get(step, {}).get("violations", {}).items():
                seen[kind].append((Case(track, step, step), count > 0))
        for kind, found in seen.items():
            items[track.task, kind]["first"] += [one for one in found[:1] if one[0].before == track.member.steps[0]]
            items[track.task, kind]["any"].append(max(found, key=lambda one: one[1]))
        for kind, count in (track.verdict.get("violations") or {}).items():
            rule = track.rows.checklist.get(kind, kind) if track.rows else kind
            items[track.task, rule]["final"].append((Case(track), count > 0))
    columns = {key: heading for key, heading in columns.items() if any(one[key] for one in items.values())}
    lines = [
        Line(names, [pool.estimate(items[names][key]) for key in columns])
        for names in sorted(items, key=lambda names: names[0])
    ]
    title = "Samples that break each rule, %"
    notes = ["Violations are counted in every clip but the unreadable ones, so faint candidates can break a rule."]
    return Table("violations", title, ("Task", "Rule"), columns, lines, notes, fractions=True)


def corrected(pool: Pool, several_is_wrong: bool = False) -> Estimate:
    return total(transitions(pool, several_is_wrong)).cells["wrong_to_right"]


def _whole(pool: Pool) -> list[Track]:
    return [track for track in pool.tracks if track.course]


def _samples(pool: Pool, found: dict[Track, Case | None]) -> Estimate:
    """The share of these that have a case."""
    return pool.estimate((case or Case(track), case is not None) for track, case in found.items())


def _shares(pool: Pool, key: str, title: str, rows: dict[str, tuple[str, Estimate]]) -> Table:
    lines = [Line((text,), [estimate], name) for name, (text, estimate) in rows.items()]
    return Table(key, title, ("Counting",), SHARE, lines, _about_samples(pool), fractions=True)


def _about_samples(pool: Pool) -> list[str]:
    notes = [f"The end is {last_step(pool)}."]
    if lacking := len(pool.tracks) - len(_whole(pool)):
        notes.append(f"{lacking} samples are not rated at every step, and are left out where all steps matter.")
    return notes


def _leading_to(track: Track, step: int | None) -> tuple[int, int]:
    steps = track.member.steps
    index = steps.index(step) if step else len(steps) - 1
    return steps[max(index - 1, 0)], steps[index]


def _explained(groups: list[list[float]]) -> float | None:
    parts = [np.array(group, float) for group in groups if group]
    if not parts or np.ptp(values := np.concatenate(parts)) == 0:
        return None
    return round(float(100 * (1 - sum(len(part) * part.var() for part in parts) / (len(values) * values.var()))), 1) + 0


def _has_figures(table: Table) -> bool:
    return any(isinstance(cell, Estimate) and cell.n for line in table.lines for cell in line.cells)
