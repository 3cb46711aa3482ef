"""What commands print at their end, and the status with which they exit."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import typer

from trajprobe.analysis import exports, markup
from trajprobe.analysis.agreement import Agreements, Disagreement
from trajprobe.analysis.display import Table
from trajprobe.analysis.notices import error_lines, notices
from trajprobe.analysis.pooling import Pool, pool
from trajprobe.analysis.report import update_report, write_report
from trajprobe.analysis.results import Tables, table7
from trajprobe.analysis.rows import having
from trajprobe.analysis.terminal import print_tables
from trajprobe.options import Form
from trajprobe.probes.collector import collector_paused
from trajprobe.probes.progress import plain_console
lazy from trajprobe.probes.vlm.rater import Ending

OUT_OF_BUDGET = 3
SHOWN_DISAGREEMENTS = 20


def show(found: Tables, form: Form = "text") -> int:
    """Returns the status to exit with."""
    if form == "json":
        print(json.dumps(found.summary()))
    elif form in ("csv", "latex"):
        _print_file(found.csv() if form == "csv" else found.latex() + "\n")
    else:
        _print(found.tables, found.notes, form)
    return warn(found.pool) if form in ("csv", "latex") else _status(found.pool)


def warn(found: Pool) -> int:
    """For output in which the notices would go unseen. Returns the status to exit with."""
    print_tables([], notices(found) + error_lines(found), plain_console(stderr=True))
    return _status(found)


def show_agreement(found: Agreements, form: Form) -> None:
    listed = [one._asdict() for one in found.disagreements]
    if form == "json":
        print(
            json.dumps(
                {"raters": found.raters, **found.on, "disagreements": listed, "notices": found.notices}, default=asdict
            )
        )
    elif form == "csv":
        _print_file(exports.csv_text(Disagreement._fields, listed))
        print_tables([], found.notices, plain_console(stderr=True))
    else:
        notes = found.notes
        if listed and form == "text":
            more = "; --format csv lists them all" if len(listed) > SHOWN_DISAGREEMENTS else ""
            notes += [
                f"{len(listed)} disagreements{more}:",
                *(f"  {one}" for one in found.disagreements[:SHOWN_DISAGREEMENTS]),
            ]
        _print(found.tables, notes, form)


@collector_paused()
def report(found: Pool, out: Path | None = None) -> int:
    """Returns the status to exit with."""
    return _show_report(found, write_report(found, out=out))


def _show_report(found: Pool, page: Path) -> int:
    status = show(table7(found, by=None if found.countable else "run"))
    print(f"Report: {page}")
    return status


def finish(path: Path, ending: Ending) -> None:
    """Report on a run that has just been rated."""
    with collector_paused():
        failed = _show_report(found := pool(path), update_report(found)) if ending.has_results else 0
    end(ending, failed)


def end(ending: Ending, failed: int) -> None:
    """Once the results are printed."""
    if ending.problem:
        raise ValueError(f"rating stopped: {ending.problem} Nothing is lost; run the command again to go on.")
    if ending.out_of_budget:
        plain_console(stderr=True).print("Stopped at --max-calls. Run the command again to go on.")
    if failed or ending.out_of_budget:
        raise typer.Exit(failed or OUT_OF_BUDGET)


def finish_capture(path: Path) -> None:
    """A run without clips has no tables yet, only notices."""
    if warn(pool(path)):
        raise typer.Exit(1)


def _status(found: Pool) -> int:
    return int(any(having(run.gap_rows, "error") for run in found.runs))


def _print(tables: list[Table], notes: list[str], form: Form) -> None:
    if form == "text":
        print_tables(tables, notes, plain_console())
    else:
        _print_file({"markdown": markup.markdown, "latex": markup.latex}[form](tables, notes) + "\n")


def _print_file(text: str) -> None:
    """It is meant for a file, so it is UTF-8 whatever the terminal's encoding."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
