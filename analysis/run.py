"""A run folder as rows and as data frames."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path

lazy import pandas as pd

from trajprobe.analysis.lines import Line, checked_line
from trajprobe.analysis.rows import SCORE_COLUMNS, Pair, Row, SampleRows, sample_rows
from trajprobe.hooks.steps import StepChoice, choose_steps
from trajprobe.probes.collector import collector_paused
from trajprobe.probes.rater_registry import PLUGIN
from trajprobe.probes.records import PERSON, RunRecord
from trajprobe.probes.store import RunFolder
from trajprobe.probes.verdicts import VlmSettings
lazy from trajprobe.analysis import frames


@dataclass(frozen=True)
class Run:
    """One rater's results. `readings` has a row for each planned snapshot, and `verdicts` for each planned sample.

    Their `status` is ok, error, unrated (decoded, but not judged), pending (not yet made) or missing (no file given).
    A verdict is stopped if the run's denoising ends early.
    `pairs` has a row for each pair with a label, and `gaps` for each snapshot, pair or score that is not ok.
    Paths are relative to `path`. `raters` names all who have rated the run, and a `thinned` run was opened at other
    steps than it was made for.

    Each data frame is made on first use, from what `load_run` read. The tables are computed from the plain rows,
    since pandas takes longer to import than they take to compute.
    """

    path: Path
    record: RunRecord
    sample_rows: list[SampleRows] = field(repr=False)
    raters: tuple[str, ...] = ()
    thinned: bool = False

    @cached_property
    def pair_rows(self) -> list[Pair]:
        return [row for one in self.sample_rows for row in one.pairs]

    @cached_property
    def verdict_rows(self) -> list[Row]:
        return [one.verdict for one in self.sample_rows]

    @cached_property
    def gap_rows(self) -> list[Row]:
        return [row for one in self.sample_rows for row in one.gaps]

    def reading_rows(self) -> Iterator[Row]:
        return (row for one in self.sample_rows for row in one.readings())

    @cached_property
    def pairs(self) -> pd.DataFrame:
        return frames.pairs(self.pair_rows)

    @cached_property
    def readings(self) -> pd.DataFrame:
        return frames.readings(self.reading_rows())

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        return frames.verdicts(self.verdict_rows)

    @cached_property
    def gaps(self) -> pd.DataFrame:
        return frames.gaps(self.gap_rows)

    @property
    def scores(self) -> pd.DataFrame:
        return self.verdicts[SCORE_COLUMNS]

    @property
    def vlm(self) -> VlmSettings | None:
        return self.record.vlm

    @property
    def intervals(self) -> list[tuple[int, int]]:
        return list(pairwise(self.record.settings.at))


@collector_paused()
def load_run(path: str | Path, rater: str | None = None, at: StepChoice = None) -> Run:
    """Open a run, finished or not. Pairs and scores are derived from the readings, never from the CSV files.

    `rater` is the beginning of the name of one that has rated the run. By default it is the last of the rules,
    plugins and VLMs to have done so, or else the only person. `at` forms the pairs from only some captured steps.
    """
    folder = RunFolder(Path(path))
    record = stored = folder.record()
    lines = standing_lines(folder)
    logged = {line.rater for line in lines.values()}
    names = [*sorted(name for name in logged if name.startswith(("rules/", PLUGIN, PERSON))), *record.raters]
    if rater:
        record = record.model_copy(update={"rater": _full_name(rater, names, folder.root)})
    elif len(names) == 1 and names[0].startswith(PERSON) and not _shows_rules(folder, record):
        record = record.model_copy(update={"rater": names[0]})
    if at is not None:
        record = record.model_copy(update={"settings": record.settings.model_copy(update={"at": _among(at, record)})})
    thinned = record.settings.at != stored.settings.at
    return Run(folder.root, record, sample_rows(folder, record, lines), tuple(names), thinned)


@collector_paused()
def load_beside(folder: RunFolder, other: Run) -> Run:
    """With another run's rater, even if that has not rated this one yet."""
    record = folder.record().model_copy(update={"rater": other.record.rater, "raters": other.record.raters})
    return Run(folder.root, record, sample_rows(folder, record, standing_lines(folder)))


def standing_lines(folder: RunFolder) -> dict[str, Line]:
    return {key: line for key, line in folder.newest(Line, checked_line).items() if not line.taken_back}


def _shows_rules(folder: RunFolder, record: RunRecord) -> bool:
    """If the rules have rated the run and their readings are lost, a person's must not take their place."""
    instances = map(folder.instance_record, record.samples)
    return record.rater is not None and any(one and one.rules for one in instances)


def _among(at: StepChoice, record: RunRecord) -> list[int]:
    captured = record.settings.captured
    steps = captured if isinstance(at, str) and at == "all" else choose_steps(at, sys.maxsize)
    if lacking := [step for step in steps if step not in captured]:
        has = ", ".join(map(str, captured)) or "none"
        raise ValueError(f"step {lacking[0]} of {record.settings.model} was not captured; its steps are: {has}")
    return steps


def _full_name(start: str, names: list[str], root: Path) -> str:
    def spellings(name: str) -> tuple[str, ...]:
        short = name.rpartition("@")[0]
        return name, short, short.removeprefix(PLUGIN), name.removeprefix(PLUGIN), name.removeprefix(PERSON)

    found = [name for name in names if start in spellings(name)] or [
        name for name in names if name.startswith(start) or name.partition(":")[2].startswith(start)
    ]
    if len(found) != 1:
        problem = f"fits several raters of {root}" if found else f"has not rated {root}; its raters are"
        raise ValueError(f"{start!r} {problem}: {', '.join(found or names) or 'none'}")
    return found[0]
