"""A run folder as rows and as data frames."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from trajprobe.analysis.lines import Line
from trajprobe.analysis.rows import Pair, Row, SampleRows, sample_rows
from trajprobe.probes.collector import collector_paused
from trajprobe.probes.records import PERSON, RunRecord
from trajprobe.probes.store import RunFolder
from trajprobe.probes.verdicts import VlmSettings

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Run:
    """One rater's results. `readings` has a row for each planned snapshot, and `verdicts` for each planned sample.

    Their `status` is ok, error, unrated (decoded, but not judged), pending (not yet made) or missing (no file given).
    A verdict is stopped if the run's denoising ends early.
    `pairs` has a row for each pair with a label, and `gaps` for each snapshot, pair or score that is not ok.
    Paths are relative to `path`.

    Each data frame is made on first use, from what `load_run` read. The tables are computed from the plain rows,
    since pandas takes longer to import than they take to compute.
    """

    path: Path
    record: RunRecord
    _samples: list[SampleRows] = field(repr=False)

    @cached_property
    def pair_rows(self) -> list[Pair]:
        return [row for one in self._samples for row in one.pairs]

    @cached_property
    def verdict_rows(self) -> list[Row]:
        return [one.verdict for one in self._samples]

    @cached_property
    def gap_rows(self) -> list[Row]:
        return [row for one in self._samples for row in one.gaps]

    def reading_rows(self) -> Iterator[Row]:
        return (row for one in self._samples for row in one.readings())

    @cached_property
    def pairs(self) -> "pd.DataFrame":
        from trajprobe.analysis import frames

        return frames.pairs(self.pair_rows)

    @cached_property
    def readings(self) -> "pd.DataFrame":
        from trajprobe.analysis import frames

        return frames.readings(self.reading_rows())

    @cached_property
    def verdicts(self) -> "pd.DataFrame":
        from trajprobe.analysis import frames

        return frames.verdicts(self.verdict_rows)

    @cached_property
    def gaps(self) -> "pd.DataFrame":
        from trajprobe.analysis import frames

        return frames.gaps(self.gap_rows)

    @property
    def scores(self) -> "pd.DataFrame":
        from trajprobe.analysis import frames

        return self.verdicts[frames.SCORE_COLUMNS]

    @property
    def vlm(self) -> VlmSettings | None:
        return self.record.vlm

    @property
    def intervals(self) -> list[tuple[int, int]]:
        return list(pairwise(self.record.settings.at))


@collector_paused()
def load_run(path: str | Path, rater: str | None = None) -> Run:
    """Open a run, finished or not. Pairs and scores are derived from the readings, never from the CSV files.

    `rater` is the beginning of the name of one that has rated the run. By default it is the last to have done so.
    """
    folder = RunFolder(Path(path))
    record = folder.record()
    lines = {key: line for key, line in folder.newest(Line).items() if not line.taken_back}
    if rater:
        record = record.model_copy(update={"rater": _full_name(rater, record, lines.values())})
    return Run(folder.root, record, sample_rows(folder, record, lines))


def _full_name(start: str, record: RunRecord, lines: Iterable[Line]) -> str:
    names = [*sorted({one.rater for one in lines if one.rater.startswith(("rules/", PERSON))}), *record.raters]
    found = [name for name in names if start in (name, name.rpartition("@")[0])] or [
        name for name in names if name.startswith(start) or name.partition(":")[2].startswith(start)
    ]
    if len(found) != 1:
        problem = "fits several of the run's raters" if found else "has not rated this run; its raters are"
        raise ValueError(f"{start!r} {problem}: {', '.join(found or names) or 'none'}")
    return found[0]
