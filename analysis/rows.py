"""One sample's rows in each of a run's tables."""

from functools import partial
from itertools import pairwise
from typing import Any

from trajprobe.probes.labels import label_pair, same_answer
from trajprobe.probes.records import Failure, OutsideSettings, Rating, Reading, RunRecord, Sample, SampleRecord
from trajprobe.probes.store import RunFolder, rating_key, vlm_key
from trajprobe.probes.suites.vgi_tasks import DOMAINS, SKILLS, VGI
from trajprobe.probes.verdicts import Judgement, Measure

Row = dict[str, Any]


class SampleRows:
    def __init__(self, folder: RunFolder, record: RunRecord, ratings: dict[str, Rating], sample: Sample) -> None:
        self._folder, self._record, self._ratings, self._sample = folder, record, ratings, sample
        self._who = {"model": record.settings.model} | sample.model_dump()
        self._instance, self._clips = folder.instance_record(sample), folder.stored_clips(sample)
        self._vlm = record.vlm
        self._read: dict[int, Reading] = {}
        self.gaps: list[Row] = []
        facts = SampleRecord.read(folder.sample(sample) / "sample.json").steps if folder.sample(sample).exists() else {}
        self.readings = [
            self._reading(step) | (facts[step].model_dump() if step in facts else {})
            for step in record.settings.captured
        ]
        self.pairs = [row for steps in pairwise(record.settings.at) if (row := self._pair(*steps))]
        self.verdict = self._verdict()

    def _find(self, part: str, kind: Any, *steps: int) -> tuple[Row, Rating | None]:
        """The beginning of a row, and the result if there is one. Anything else is noted as a gap."""
        row, rater, rating = dict(self._who), self._record.rater or "", None
        if self._instance is None or not all(step in self._clips for step in steps):
            row |= self._absence()
        else:
            digests = [self._clips[step].digest for step in steps]
            instance = self._instance
            key = (
                vlm_key(kind, digests, self._sample, instance, rater)
                if self._vlm
                else rating_key(digests[0], instance, rater)
            )
            row["clip"] = self._clips[steps[0]].path.relative_to(self._folder.root).as_posix()
            if rating := self._ratings.get(key):
                row |= {"status": "ok"} if rating.error is None else {"status": "error", "error": rating.error}
        if row.setdefault("status", "unrated") == "ok":
            return row, rating
        self.gaps.append(row | {"part": part})
        return row, None

    def _absence(self) -> Row:
        if isinstance(self._record.settings, OutsideSettings):
            return {"status": "missing"}
        if not (path := self._folder.failure(self._sample)).exists():
            return {"status": "pending"}
        failure = Failure.read(path)
        return {"status": "error", "error": f"{failure.stage}: {failure.error}"}

    def _reading(self, step: int) -> Row:
        row, rating = self._find(f"step {step}", "state", step)
        row["step"] = step
        if not rating or not (reading := rating.reading):
            return row
        self._read[step] = reading
        if self._vlm:
            return row | reading.model_dump(include={"state", "answer", "evidence", "votes"})
        overlay = self._folder.overlay(rating.key).relative_to(self._folder.root).as_posix()
        return row | reading.summary() | {"overlay": overlay}

    def _pair(self, one: int, other: int) -> Row | None:
        if one not in self._read or other not in self._read:
            return None
        before, after = self._read[one], self._read[other]
        same = partial(self._compared, one, other) if self._vlm else same_answer
        if (label := label_pair(before, after, same=same)) is None:
            return None
        lenient = label_pair(before, after, same=same, several_is_wrong=True)
        states = {"from_state": before.state, "to_state": after.state}
        return (
            self._who | {"from_step": one, "to_step": other, "label": label, "label_several_as_wrong": lenient} | states
        )

    def _compared(self, one: int, other: int, before: Reading, after: Reading) -> bool | None:
        """A VLM's answers are free text, so only its own comparison of the two clips can tell."""
        if self._clips[one].digest == self._clips[other].digest:
            return True
        if "several" in (before.state, after.state):
            return None
        _, rating = self._find(f"pair {one}→{other}", "pair", one, other)
        return rating.comparison.same if rating and rating.comparison else None

    def _verdict(self) -> Row:
        row, rating = self._find("score", "score", self._record.settings.final)
        if self._record.settings.suite == VGI:
            row |= {"domain": DOMAINS.get(self._sample.task, "other"), "skills": SKILLS.get(self._sample.task, [])}
        if rating and (reading := rating.reading):
            return row | reading.summary() | {"strict": reading.comp == 1 and reading.rub == 1}
        if rating and rating.judgement and self._vlm:
            return row | _judged(rating.judgement, self._vlm.measure)
        return row


def _judged(judgement: Judgement, measure: Measure) -> Row:
    comp, rub, last_frame, violations = judgement.comp, judgement.rub, judgement.last_frame, judgement.violations
    row: Row = {"comp": comp, "rub": rub, "last_frame": last_frame, "evidence": judgement.evidence}
    row["unanimous"] = judgement.unanimous if len(judgement.passes) > 1 else None
    row["violations"] = {str(index): count for index, count in enumerate(violations, 1)} if violations else None
    if comp is None and rub is None:  # a still
        return row
    if measure in ("comp", "rub"):
        return row | {"strict": row[measure] == 1}
    row |= {"final": round((comp or 0) * (rub or 0), 4), "strict": comp == 1 and rub == 1}
    return row if last_frame is None else row | {"outcome_and_process": last_frame and rub == 1}
