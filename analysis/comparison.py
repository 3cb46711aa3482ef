"""Two runs on the same instances, compared instance by instance."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from trajprobe.analysis import measures, scores, tables
from trajprobe.analysis.display import Line, Table
from trajprobe.analysis.estimates import Estimate
from trajprobe.analysis.pooling import Pool, Source, open_source
from trajprobe.analysis.tracks import Case
from trajprobe.hooks.steps import StepChoice


@dataclass(frozen=True)
class _Side:
    """What is compared. A share of a part of the pairs is not, since the runs' parts would differ."""

    headlines: dict[str, tuple[str, Estimate]]
    rows: dict[str, tables.Interval]

    @classmethod
    def of(cls, run: Pool) -> "_Side":
        found = {
            name: (scores.HEADINGS[name], mean) for one in scores.scores_of([run]) for name, mean in one.means.items()
        }
        rows = tables.transitions(run)
        found |= {
            label: (f"Pairs: {tables.HEADINGS[label]}", cell)
            for label, cell in tables.total(rows).cells.items()
            if rows
        }
        if run.has_states:
            found["several"] = "Samples with several candidates", measures.several(run)
            found["samples_recovered"] = "Samples that end right after wrong or several", measures.recovered(run)
        found.pop("gap", None)
        return cls(found, {str(row): row for row in rows})


def pair_of(
    first: Source, second: Source, rater: str | None = None, at: StepChoice = None, mixed: bool = False
) -> Pool:
    pool = Pool.of([open_source(one, rater, at) for one in (first, second)], mixed, paired=True)
    if not pool.countable:
        raise ValueError(f"these runs {pool.clash}. Choose common ones with --at or --rater, or allow it with --mixed")
    return pool


def comparison_by(pool: Pool, by: tuple[str, ...]) -> list[Table]:
    if "run" in by or "model" in by:
        raise ValueError("a comparison can be grouped by task, domain, skill or level")
    if not (found := [table for group in pool.sections(*by) for table in comparison_tables(group)]):
        raise ValueError("{} and {} have no rated instance in common".format(*(one.name for one in pool.members)))
    return found


def comparison_tables(pool: Pool) -> list[Table]:
    """Of a pool with two members, the second minus the first. Empty if they have no figure in common."""
    if len(runs := pool.by("run")) < 2:
        return []
    pool.check()
    first, second = map(_Side.of, runs)
    group = f": {pool.name}" if pool.labels else ""
    names = [member.name for member in pool.members]
    lines = []
    for key, (text, estimate) in first.headlines.items():
        if key in second.headlines and (cells := _paired(estimate, second.headlines[key][1]))[0].n:
            lines.append(Line((text,), [str(cells[0].n), *cells], key))
    by_interval = [
        Line((name,), [_paired(cell, second.rows[name].cells[label])[2] for label, cell in row.cells.items()])
        for name, row in first.rows.items()
        if name in second.rows
    ]
    columns = {"n": "n", "first": names[0], "second": names[1], "difference": "difference"}
    change = f"{names[1]} minus {names[0]}"
    found = [
        Table("comparison", f"{change}, ×100{group}", ("Measure",), columns, lines, _notes(pool)),
        Table("by_interval", f"Table 7, {change}, in points{group}", ("Steps",), tables.HEADINGS, by_interval),
    ]
    return [replace(table, group=pool.name) for table in found if lines and table.lines]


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


def _notes(pool: Pool) -> list[str]:
    first, second = ({track.number for track in pool.tracks if track.member is one} for one in pool.members)
    notes = ["n counts the instances that both have rated. Each weighs the same, with the mean of its seeds."]
    if alone := len(first ^ second):
        notes.append(f"{alone} instances are in only one of the two, and are left out.")
    sources = {(one.number, one.rows.instance.source) for one in pool.tracks if one.rows and one.rows.digests}
    if changed := len(sources) - len({number for number, _ in sources}):
        notes.append(f"{changed} instances have one name in both, but another first frame or prompt.")
    return notes
