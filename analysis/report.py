"""The files derived from a run's readings: pairs.csv, scores.csv, verdicts.csv, table7.csv and report.html."""

from pathlib import Path

import jinja2
import pandas as pd

from trajprobe.analysis.notices import missing_names, notices
from trajprobe.analysis.rows import SAMPLE, grouped, having
from trajprobe.analysis.run import Run
from trajprobe.analysis.scores import score_groups, score_remarks, score_summary, shown
from trajprobe.analysis.tables import HEADINGS, finding, transitions
from trajprobe.probes.store import write_whole

SHOWN_CORRECTIONS = 24


def write_results(run: Run) -> None:
    columns = ["from_step", "to_step", "n", *HEADINGS, *(f"{label}_percent" for label in HEADINGS)]
    rows = [
        [row.from_step, row.to_step, row.n, *row.counts.values(), *row.percent.values()] for row in transitions(run)
    ]
    for name, frame in {
        "pairs": run.pairs,
        "scores": run.scores,
        "verdicts": run.verdicts,
        "table7": pd.DataFrame(rows, columns=columns),
    }.items():
        write_whole(run.path / f"{name}.csv", frame.map(_as_text).to_csv(index=False, lineterminator="\n").encode())
    write_whole(run.path / "report.html", render_report(run).encode())


def render_report(run: Run) -> str:
    """One page with no scripts and nothing from the network. It links to the clips beside it."""
    samples = {who: {row["step"]: row for row in rows} for who, rows in grouped(run.reading_rows(), *SAMPLE).items()}
    corrections = [pair for pair in run.pair_rows if pair.label == "wrong_to_right"]
    settings = run.record.settings.model_dump(exclude_none=True)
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
        pairs=len(run.pair_rows),
        table=transitions(run),
        lenient_table=transitions(run, "label_several_as_wrong"),
        uncompared=sum(pair.label_several_as_wrong is None for pair in run.pair_rows),
        scores=shown(summary) if (summary := score_summary(run)) else None,
        remarks=score_remarks(run),
        groups={name: shown(rows) for name, rows in score_groups(run).items() if rows},
        vlm=run.vlm,
        verdicts=[dict.fromkeys(("comp", "rub", "last_frame")) | row for row in having(run.verdict_rows, "ok")],
        missing=missing_names(run),
        correction_count=len(corrections),
        corrections=[
            [samples[pair.task, pair.instance, pair.seed][step] for step in (pair.from_step, pair.to_step)]
            for pair in corrections[:SHOWN_CORRECTIONS]
        ],
        samples=samples,
        errors=[rows[0] for rows in grouped(having(run.gap_rows, "error"), *SAMPLE, "error").values()],
        settings=settings.pop("sampling", {})
        | settings
        | run.record.model_dump(include={"revision", "rater"})
        | (run.vlm.backend.model_dump(exclude={"kind", "model", "revision"}) if run.vlm else {})
        | (run.vlm.model_dump(exclude={"backend"}) if run.vlm else {})
        | {f"fast path: {name}": " and ".join(ways) for name, ways in run.record.fast_paths.items()}
        | run.record.versions,
    )


def _as_text(value: object) -> object:
    """Keep a spreadsheet from running a folder's name, or a model's words, as a formula."""
    if isinstance(value, dict):
        value = [f"{name}:{count}" for name, count in value.items()]
    if isinstance(value, list):
        value = " ".join("; ".join(value).split())
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
