"""The files derived from a run's readings: pairs.csv, scores.csv, table7.csv and report.html."""

from pathlib import Path

import jinja2
import pandas as pd

from trajprobe.analysis.run import Run
from trajprobe.analysis.tables import HEADINGS, finding, notices, score_summary, transitions
from trajprobe.probes.store import write_whole

SHOWN_CORRECTIONS = 24
_SAMPLE = ["task", "instance", "seed"]


def write_results(run: Run) -> None:
    columns = ["from_step", "to_step", "n", *HEADINGS, *(f"{label}_percent" for label in HEADINGS)]
    rows = [
        [row.from_step, row.to_step, row.n, *row.counts.values(), *row.percent.values()] for row in transitions(run)
    ]
    for name, frame in {
        "pairs": run.pairs,
        "scores": run.scores,
        "table7": pd.DataFrame(rows, columns=columns),
    }.items():
        write_whole(run.path / f"{name}.csv", frame.map(_as_text).to_csv(index=False, lineterminator="\n").encode())
    write_whole(run.path / "report.html", render_report(run).encode())


def render_report(run: Run) -> str:
    """One page with no scripts and nothing from the network. It links to the clips beside it."""
    samples: dict[tuple, dict[int, dict]] = {}
    for reading in run.readings.to_dict("records"):
        samples.setdefault(tuple(reading[key] for key in _SAMPLE), {})[reading["step"]] = reading
    corrections = run.pairs[run.pairs.label == "wrong_to_right"]
    settings = run.record.settings.model_dump()
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return pages.get_template("report.html").render(
        record=run.record,
        finding=finding(run),
        notices=notices(run),
        headings=HEADINGS,
        pairs=len(run.pairs),
        table=transitions(run),
        lenient_table=transitions(run, "label_several_as_wrong"),
        scores=score_summary(run),
        correction_count=len(corrections),
        corrections=[
            [samples[pair.task, pair.instance, pair.seed][step] for step in (pair.from_step, pair.to_step)]
            for pair in corrections.head(SHOWN_CORRECTIONS).itertuples()
        ],
        samples=samples,
        errors=run.readings[run.readings.status == "error"].drop_duplicates([*_SAMPLE, "error"]).to_dict("records"),
        settings=settings.pop("sampling")
        | settings
        | run.record.model_dump(include={"revision", "rater"})
        | run.record.versions,
    )


def _as_text(value: object) -> object:
    """Keep a spreadsheet from running a folder's name as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
