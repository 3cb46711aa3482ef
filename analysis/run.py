"""A run folder as data frames."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pandas as pd

from trajprobe.analysis.rows import Row, SampleRows
from trajprobe.probes.records import Rating, RunRecord
from trajprobe.probes.store import RunFolder
from trajprobe.probes.verdicts import VlmSettings

SAMPLE = ["task", "instance", "seed"]
_WHO = ["model", *SAMPLE]
PAIR_COLUMNS = [*_WHO, "from_step", "to_step", "label", "level", "from_state", "to_state", "label_several_as_wrong"]
SCORE_COLUMNS = ["model", "task", "level", "instance", "seed", "comp", "rub", "final", "status"]
VERDICT_COLUMNS = [
    *[*SCORE_COLUMNS, "domain", "skills", "strict", "last_frame", "outcome_and_process"],
    *["violations", "unanimous", "evidence", "clip"],
]
READING_COLUMNS = [
    *[*_WHO, "level", "step", "sigma", "expert", "status", "error"],
    *["state", "answer", "violations", "comp", "rub", "final", "evidence", "clip", "overlay", "votes"],
]
GAP_COLUMNS = [*_WHO, "level", "part", "status", "error"]


@dataclass(frozen=True)
class Run:
    """One rater's results. `readings` has a row for each planned snapshot, and `verdicts` for each planned sample.

    Their `status` is ok, error, unrated (decoded, but not judged), pending (not yet made) or missing (no file given).
    `pairs` has a row for each pair with a label, and `gaps` for each snapshot, pair or score that is not ok.
    Paths are relative to `path`.
    """

    path: Path
    record: RunRecord
    pairs: pd.DataFrame
    readings: pd.DataFrame
    verdicts: pd.DataFrame
    gaps: pd.DataFrame

    @property
    def scores(self) -> pd.DataFrame:
        return self.verdicts[SCORE_COLUMNS]

    @property
    def vlm(self) -> VlmSettings | None:
        return self.record.vlm

    @property
    def intervals(self) -> list[tuple[int, int]]:
        return list(pairwise(self.record.settings.at))


def load_run(path: str | Path, rater: str | None = None) -> Run:
    """Open a run, finished or not. Pairs and scores are derived from the readings, never from the CSV files.

    `rater` is the beginning of the name of one that has rated the run. By default it is the last to have done so.
    """
    folder = RunFolder(Path(path))
    record, ratings = folder.record(), folder.ratings()
    if rater:
        record = record.model_copy(update={"rater": _full_name(rater, record, ratings)})
    samples = [SampleRows(folder, record, ratings, sample) for sample in record.samples]

    def frame(rows: list[list[Row]], columns: list[str], **kinds: object) -> pd.DataFrame:
        return pd.DataFrame([row for some in rows for row in some], columns=columns).astype(kinds)

    numbers = dict.fromkeys(("comp", "rub", "final"), float)
    truths = dict.fromkeys(("strict", "last_frame", "outcome_and_process", "unanimous"), "boolean")
    return Run(
        folder.root,
        record,
        frame([one.pairs for one in samples], PAIR_COLUMNS),
        frame([one.readings for one in samples], READING_COLUMNS, **numbers),
        frame([[one.verdict] for one in samples], VERDICT_COLUMNS, **numbers, **truths),
        frame([one.gaps for one in samples], GAP_COLUMNS),
    )


def _full_name(start: str, record: RunRecord, ratings: dict[str, Rating]) -> str:
    names = [*sorted({one.rater for one in ratings.values() if one.rater.startswith("rules/")}), *record.raters]
    found = [name for name in names if start in (name, name.rpartition("@")[0])] or [
        name for name in names if name.startswith(start) or name.partition(":")[2].startswith(start)
    ]
    if len(found) != 1:
        problem = "fits several of the run's raters" if found else "has not rated this run; its raters are"
        raise ValueError(f"{start!r} {problem}: {', '.join(found or names) or 'none'}")
    return found[0]
