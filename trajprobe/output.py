"""What commands print at their end, and the status with which they exit."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import typer
from rich.console import Console

from trajprobe.analysis import scores
from trajprobe.analysis.notices import missing_names, notices
from trajprobe.analysis.rows import having
from trajprobe.analysis.run import load_run
from trajprobe.analysis.tables import transitions
from trajprobe.analysis.terminal import print_agreement, print_run
from trajprobe.probes.collector import collector_paused
from trajprobe.probes.progress import plain_console

if TYPE_CHECKING:
    from trajprobe.probes.vlm.rater import Ending

OUT_OF_BUDGET = 3


@collector_paused()
def show(path: Path, rater: str | None = None, *, write: bool, as_json: bool = False) -> bool:
    """Returns whether the run has errors."""
    run = load_run(path, rater)
    if write:
        from trajprobe.analysis.report import write_results  # with pandas and Jinja, which `table` does without

        write_results(run)
    if as_json:
        parts = {
            "pairs": len(run.pair_rows),
            "intervals": transitions(run),
            "scores": scores.score_summary(run),
            "scores_by": scores.score_groups(run),
            "pass_at": scores.pass_at(run),
            "rater": run.record.rater,
            "missing": missing_names(run),
            "notices": notices(run),
        }
        print(json.dumps(parts, default=asdict))
    else:
        print_run(run, plain_console())
    if write:
        print(f"Report: {path / 'report.html'}")
    return bool(having(run.gap_rows, "error"))


def finish(path: Path, ending: "Ending", console: Console) -> None:
    """Report on a run that has just been rated."""
    failed = show(path, write=True) if ending.has_results else False
    if ending.problem:
        raise ValueError(f"rating stopped: {ending.problem} Nothing is lost; run the command again to go on.")
    if ending.out_of_budget:
        console.print("Stopped at --max-calls. Run the command again to go on.")
    if failed or ending.out_of_budget:
        raise typer.Exit(1 if failed else OUT_OF_BUDGET)


def show_agreement(path: Path, one: str, other: str | None, *, as_json: bool) -> None:
    from trajprobe.analysis.agreement import agreement

    runs = load_run(path, one), load_run(path, other)
    found, names = agreement(*runs), [run.record.rater for run in runs]
    if as_json:
        print(json.dumps({"raters": names, **found}, default=asdict))
    else:
        print_agreement(found, names[0], names[1], plain_console())
