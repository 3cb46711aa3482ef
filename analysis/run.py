"""A run folder as data frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from trajprobe.probes.labels import label_pair
from trajprobe.probes.records import ClipsRecord, Failure, Rating, Reading, RunRecord, Sample, SampleRecord
from trajprobe.probes.store import RunFolder, rating_key

_WHO = ["model", "task", "instance", "seed"]
PAIR_COLUMNS = [*_WHO, "from_step", "to_step", "label", "level", "from_state", "to_state", "label_several_as_wrong"]
SCORE_COLUMNS = ["model", "task", "level", "instance", "seed", "comp", "rub", "final", "status"]
READING_COLUMNS = [
    *[*_WHO, "level", "step", "sigma", "expert", "status", "error"],
    *["state", "answer", "violations", "comp", "rub", "final", "evidence", "clip", "overlay"],
]


@dataclass(frozen=True)
class Run:
    """`readings` has a row for each planned snapshot and `scores` for each planned sample.

    Their `status` is ok, error, unrated (decoded, but no rater has judged it) or pending (not yet made).
    `pairs` has a row wherever both snapshots have a reading. Paths are relative to `path`.
    """

    path: Path
    record: RunRecord
    pairs: pd.DataFrame
    readings: pd.DataFrame
    scores: pd.DataFrame

    @property
    def intervals(self) -> list[tuple[int, int]]:
        return list(pairwise(self.record.settings.at))


def load_run(path: str | Path) -> Run:
    """Open a run, finished or not. Pairs and scores are derived from the readings, never from the CSV files."""
    folder = RunFolder(Path(path))
    record, ratings = folder.record(), folder.ratings()
    pairs, readings, scores = [], [], []
    for sample in record.samples:
        who = {"model": record.settings.model} | sample.model_dump()
        read = {}
        for row, reading in _snapshots(folder, record, ratings, sample):
            readings.append(who | row)
            if reading:
                read[row["step"]] = reading
        scores.append(readings[-1])
        for before, after in pairwise(record.settings.at):
            if before in read and after in read:
                pairs.append(who | {"from_step": before, "to_step": after} | _pair(read[before], read[after]))
    numbers = dict.fromkeys(("comp", "rub", "final"), float)
    return Run(
        folder.root,
        record,
        pd.DataFrame(pairs, columns=PAIR_COLUMNS),
        pd.DataFrame(readings, columns=READING_COLUMNS).astype(numbers),
        pd.DataFrame(scores, columns=SCORE_COLUMNS).astype(numbers),
    )


def _pair(before: Reading, after: Reading) -> dict[str, str]:
    return {
        "label": label_pair(before, after),
        "from_state": before.state,
        "to_state": after.state,
        "label_several_as_wrong": label_pair(before, after, several_is_wrong=True),
    }


def _snapshots(
    folder: RunFolder, record: RunRecord, ratings: dict[str, Rating], sample: Sample
) -> Iterator[tuple[dict[str, Any], Reading | None]]:
    instance, steps = folder.instance_record(sample), record.settings.captured
    if instance is None or not folder.clips(sample).exists():
        failure = Failure.read(folder.failure(sample)) if folder.failure(sample).exists() else None
        status = {"status": "error", "error": f"{failure.stage}: {failure.error}"} if failure else {"status": "pending"}
        yield from (({"step": step} | status, None) for step in steps)
        return
    digests = ClipsRecord.read(folder.clips(sample) / "clips.json").clips
    facts = SampleRecord.read(folder.sample(sample) / "sample.json").steps if folder.sample(sample).exists() else {}
    for step in steps:
        row = {"step": step, "status": "unrated", "clip": folder.clip(sample, step).relative_to(folder.root).as_posix()}
        row |= facts[step].model_dump() if step in facts else {}
        rating = ratings.get(rating_key(digests[step], instance, record.rater or ""))
        reading = rating.reading if rating else None
        if rating and reading:
            overlay = folder.overlay(rating.key).relative_to(folder.root).as_posix()
            row |= reading.summary() | {"status": "ok", "overlay": overlay}
        elif rating:
            row |= {"status": "error", "error": rating.error}
        yield row, reading
