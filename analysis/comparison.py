"""Two runs on the same instances, compared instance by instance."""

from collections.abc import Iterable
from dataclasses import replace

from trajprobe.analysis import measures, scores, tables
from trajprobe.analysis.display import Line, Table
from trajprobe.analysis.estimates import Estimate
from trajprobe.analysis.pooling import Pool, Source, opened
from trajprobe.analysis.tracks import MAKING, Case
from trajprobe.hooks.steps import StepChoice
from trajprobe.probes.records import Settings


def pair_of(
    first: Source, second: Source, rater: str | None = None, at: StepChoice = None, mixed: bool = False
) -> Pool:
    pool = Pool.of(opened([first, second], rater, at), mixed, paired=True)
    if not pool.countable:
        raise ValueError(f"these runs {pool.clash}. Choose common ones with --at or --rater, or allow it with --mixed")
    return pool


def comparison_by(pool: Pool, by: tuple[str, ...]) -> list[Table]:
    if "run" in by or "model" in by:
        raise ValueError("a comparison can be grouped by task, domain, skill or level")
    if not (found := [table for group in pool.sections(*by) for table in comparison_tables(group)]):
        names = " and ".join(one.name for one in pool.members)
        raise ValueError(f"{names} have no rated instance in common; instances are matched by task and name")
    return found


def comparison_tables(pool: Pool) -> list[Table]:
    """Of a pool with two members, the second minus the first. Empty if they have no figure in common."""
    if len(runs := pool.by("run")) < 2:
        return []
    pool.check()
    group = f": {pool.name}" if pool.labels else ""
    names = [member.name for member in pool.members]
    rows = _paired_rows(*runs)
    first, second = (_headlines(run, [row[side] for row in rows], pool) for side, run in enumerate(runs))
    lines = []
    for key, (text, estimate) in first.items():
        if key in second and (cells := _paired(estimate, second[key][1]))[0].n:
            lines.append(Line((text,), [str(cells[0].n), *cells], key))
    by_interval = [Line((str(change),), [*change.cells.values()]) for _, _, change in rows]
    columns = {"n": "n", "first": names[0], "second": names[1], "difference": "difference"}
    change = f"{names[1]} minus {names[0]}"
    found = [
        Table("comparison", f"{change}, ×100{group}", ("Measure",), columns, lines, _notes(pool)),
        Table("by_interval", f"Table 7, {change}, in points{group}", ("Steps",), tables.HEADINGS, by_interval),
    ]
    return [replace(table, group=pool.name) for table in found if lines and table.lines]


def _paired_rows(first: Pool, second: Pool) -> list[list[tables.Interval]]:
    """For each interval of both: each run's row over the instances that both have there, and their difference."""
    others, found = {str(row): row for row in tables.transitions(second)}, []
    for row in (row for row in tables.transitions(first) if str(row) in others):
        cells = {label: _paired(cell, others[str(row)].cells[label]) for label, cell in row.cells.items()}
        found.append([replace(row, cells={label: three[side] for label, three in cells.items()}) for side in range(3)])
    return found


def _headlines(run: Pool, rows: list[tables.Interval], pair: Pool) -> dict[str, tuple[str, Estimate]]:
    """A share of a part of the pairs is not among them, since the runs' parts would differ."""
    found = {name: (scores.HEADINGS[name], mean) for one in scores.scores_of([run]) for name, mean in one.means.items()}
    found.pop("gap", None)
    found |= {
        label: (f"Pairs: {tables.HEADINGS[label]}", cell) for label, cell in tables.total(rows).cells.items() if rows
    }
    if run.has_states and run.steps == pair.steps:
        found["several"] = "Samples with several candidates", measures.several(run)
        found["samples_recovered"] = "Samples that end right after wrong or several", measures.recovered(run)
    return found


def _paired(one: Estimate, other: Estimate) -> list[Estimate]:
    first, second, difference = one.paired(other)

    def behind(*sides: Estimate) -> Iterable[Case]:
        cases = (case for side in sides for case in side.cases() if difference.sizes[case.track.number])
        return sorted(cases, key=lambda case: case.track.number)

    return [
        replace(first, cases=lambda: behind(one)),
        replace(second, cases=lambda: behind(other)),
        replace(difference, cases=lambda: [case for case in behind(one, other) if difference.sums[case.track.number]]),
    ]


def _differences(first: Settings | None, second: Settings | None) -> list[str]:
    if not (first and second):
        return []
    names = ("model", "suite", *MAKING)
    return [
        f"{name} ({one} against {other})" if name in ("model", "suite", "size") else name
        for name in names
        if (one := getattr(first, name)) != (other := getattr(second, name))
        and not (name == "lora_scale" and None in (one, other))
    ]


def _notes(pool: Pool) -> list[str]:
    first, second = ({track.number for track in pool.tracks if track.member is one} for one in pool.members)
    notes = [
        "n counts the instances that both have rated. Each weighs the same, with the mean of its seeds over the "
        "intervals that both have labelled."
    ]
    if alone := len(first ^ second):
        notes.append(f"{alone} instances are in only one of the two, and are left out.")
    if differences := _differences(*(member.settings for member in pool.members)):
        notes.append(f"They differ in {', '.join(differences)}.")
    if changed := pool.redrawn():
        notes.append(f"{changed} instances have one name in both, but another first frame or prompt.")
    return notes
