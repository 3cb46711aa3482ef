"""Table 7, the scores and raters' agreement, for a terminal."""

from typing import TYPE_CHECKING

from rich import box
from rich.columns import Columns
from rich.console import Console
from rich.table import Column, Table

from trajprobe.analysis.notices import notices
from trajprobe.analysis.rows import grouped, having
from trajprobe.analysis.run import Run
from trajprobe.analysis.scores import score_groups, score_remarks, score_summary, shown
from trajprobe.analysis.tables import HEADINGS, finding, transitions

if TYPE_CHECKING:
    from trajprobe.analysis.agreement import Agreement

SHOWN_ERRORS = 3
_COMPARED = {"state": "States of snapshots", "label": "Labels of pairs", "strict": "Strict success of final videos"}


def print_run(run: Run, console: Console) -> None:
    tables = []
    if run.pair_rows:
        title = f"Table 7: {run.record.settings.model}, {len(run.pair_rows)} pairs, % (count)"
        tables.append(table := _table(title, "Steps", "n", *HEADINGS.values()))
        for row in transitions(run):
            cells = [f"{row.percent[label]:.1f} ({count})" if row.n else "-" for label, count in row.counts.items()]
            table.add_row(f"{row.from_step}→{row.to_step}", str(row.n), *cells)
    if summary := score_summary(run):
        groups = score_groups(run)  # VGI-Bench's 27 tasks are left to the report
        headings, rows = shown(summary[:1] + groups["domain"] + groups["level"] if groups["domain"] else summary)
        title = f"{'Stills' if headings == ['Success'] else 'Final videos'}, ×100"
        tables.append(table := _table(title, "Group" if groups["domain"] else "Task", "n", *headings))
        if "Gap" in headings:  # to fit 80 columns
            table.padding = 0
            for column in table.columns:
                column.header = str(column.header).replace(" ", "\n")
        for cells in rows:
            table.add_row(*cells)
    console.print(Columns(tables, padding=(1, 4)), soft_wrap=False)
    lines = [*([finding(run)] if run.intervals else []), *score_remarks(run), *notices(run)]
    errors = [rows[0] for rows in grouped(having(run.gap_rows, "error"), "error").values()][:SHOWN_ERRORS]
    lines += ["  {task}/{instance}, seed {seed}: {error}".format_map(one) for one in errors]
    for line in lines:
        console.print(line)


def print_agreement(found: dict[str, "Agreement"], one: str | None, other: str | None, console: Console) -> None:
    console.print(f"Rows: {one}. Columns: {other}.")
    for name, result in found.items():
        kappa = "undefined" if result.kappa is None else f"{result.kappa:.2f}"
        share = f"{result.agreed} of {result.n} agree ({result.agreed / result.n:.1%})"
        console.print(f"\n{_COMPARED[name]}: {share}, kappa {kappa}")
        table = _table("", "", *result.confusion)
        for answer, counts in result.confusion.items():
            table.add_row(answer, *map(str, counts.values()))
        console.print(table, soft_wrap=False)


def _table(title: str, first: str, *headings: str) -> Table:
    return Table(
        Column(first, overflow="fold", no_wrap=True, max_width=32),
        *(Column(heading, justify="right", overflow="fold") for heading in headings),
        title=title,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=(0, 0, 0, 1),
    )
