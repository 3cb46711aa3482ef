"""Table 7 and the scores, for a terminal."""

from rich import box
from rich.columns import Columns
from rich.console import Console
from rich.table import Column, Table

from trajprobe.analysis.run import Run
from trajprobe.analysis.tables import HEADINGS, finding, notices, score_summary, transitions

SHOWN_ERRORS = 3


def print_run(run: Run, console: Console) -> None:
    tables = []
    if len(run.pairs):
        title = f"Table 7: {run.record.settings.model}, {len(run.pairs)} pairs, % (count)"
        tables.append(table := _table(title, "Steps", *HEADINGS.values()))
        for row in transitions(run):
            cells = [f"{row.percent[label]:.1f} ({count})" if row.n else "-" for label, count in row.counts.items()]
            table.add_row(f"{row.from_step}→{row.to_step}", str(row.n), *cells)
    if summary := score_summary(run):
        tables.append(table := _table("Final videos, ×100", "Task", "Comp.", "Rub.", "Final", "Strict success"))
        for one in summary:
            table.add_row(
                one.group, str(one.n), *(f"{100 * x:.1f}" for x in (one.comp, one.rub, one.final, one.strict))
            )
    console.print(Columns(tables, padding=(1, 4)), soft_wrap=False)
    for line in [finding(run), *notices(run)]:
        console.print(line)
    errors = run.readings[run.readings.status == "error"].drop_duplicates("error")
    for error in errors.head(SHOWN_ERRORS).itertuples():
        console.print(f"  {error.task}/{error.instance}, seed {error.seed}: {error.error}")


def _table(title: str, first: str, *headings: str) -> Table:
    columns = [Column(heading, justify="right", overflow="fold") for heading in ("n", *headings)]
    first_column = Column(first, overflow="fold")
    return Table(
        first_column,
        *columns,
        title=title,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=(0, 0, 0, 1),
    )
