"""One sample's rows in each of a run's tables."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from trajprobe.analysis.lines import BriefReading, Line
from trajprobe.hooks.steps import choose_steps
from trajprobe.probes.labels import Label, both_labels, same_answer
from trajprobe.probes.rater_registry import PLUGIN
from trajprobe.probes.readings import reading_keys
from trajprobe.probes.records import (
    PERSON,
    ClipsRecord,
    FoundClips,
    InstanceRecord,
    OutsideSettings,
    RunRecord,
    Sample,
    Settings,
    State,
)
from trajprobe.probes.store import RunFolder, clip_place, lost_clips, overlay_place, vlm_key
from trajprobe.probes.suites.vgi_tasks import DOMAINS, ORACLE, SKILLS, VGI
from trajprobe.probes.task_rules import OtherRules
from trajprobe.probes.verdicts import Judgement, Measure

Row = dict[str, Any]  # what does not apply is left out, or None
SAMPLE = ["task", "instance", "seed"]
SCORE_COLUMNS = ["model", "task", "level", "instance", "seed", "comp", "rub", "final", "status"]
VERDICT_COLUMNS = [
    *[*SCORE_COLUMNS, "domain", "skills", "strict", "last_frame", "outcome_and_process"],
    *["violations", "unanimous", "evidence", "clip"],
]


class Pair(NamedTuple):
    model: str
    task: str
    instance: str
    seed: int
    from_step: int
    to_step: int
    label: Label | None  # None only in Track.all_pairs
    level: str
    from_state: State | None  # a label file need not give them
    to_state: State | None
    label_several_as_wrong: Label | None


def grouped(rows: Iterable[Row], *by: str) -> dict[Any, list[Row]]:
    """By one column's value, or by a tuple of several columns' values, in the order in which they first appear."""
    groups, key = defaultdict(list), itemgetter(*by)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def having(rows: Iterable[Row], status: str) -> list[Row]:
    return [row for row in rows if row["status"] == status]


def _sparse_intervals(at: list[int]) -> list[tuple[int, int]]:
    """Those of the usual steps, for a run that probed every step and so more than these."""
    if not at or at != choose_steps("all", at[-1]) or at == (usual := choose_steps(None, at[-1])):
        return []
    return list(pairwise(usual))


class Source:
    """What the samples of a run share."""

    def __init__(self, folder: RunFolder, record: RunRecord, lines: dict[str, Line]) -> None:
        self.folder, self.settings, self.vlm, self.rater = folder, record.settings, record.vlm, record.rater or ""
        self.captured, self.intervals = record.settings.captured, list(pairwise(record.settings.at))
        self.sparse_intervals = _sparse_intervals(record.settings.at)
        self.lines, self.by_person = lines, self.rater.startswith(PERSON)
        self._facts: dict[int, Row] = {}
        self._instances: dict[tuple[str, str], tuple[InstanceRecord, Callable[[str], str]] | None] = {}

    def instance(self, sample: Sample) -> tuple[InstanceRecord, Callable[[str], str]] | None:
        """Its record and its `reading_keys`, made once for all its seeds."""
        name = sample.task, sample.instance
        if name not in self._instances:
            record = self.folder.instance_record(sample)
            self._instances[name] = (record, reading_keys(sample, record, self.rater)) if record else None
        return self._instances[name]

    def facts(self, sample: Sample) -> dict[int, Row]:
        """Each step's σ and expert. Samples mostly have the same, and then share one copy."""
        steps = record.steps if (record := self.folder.sample_record(sample)) else {}
        facts = {step: vars(one) for step, one in steps.items()}
        if facts != self._facts:
            self._facts = facts
        return self._facts


class SampleRows:
    """Its pairs, verdict and gaps are found at once. Its readings are spelled out on demand, from memory.

    If every step was probed, `sparse_pairs` are the pairs that the usual steps would have given. `reasons` says
    why a VLM found two steps' answers the same or not, and `checklist` spells out the items of a judge's verdict.
    A sample is `undecoded` if it is pending though it has its latents, and `unlisted` if its clips.json is lost.
    """

    def __init__(self, source: Source, sample: Sample, clips: ClipsRecord | None, facts: dict[int, Row]) -> None:
        self._source, self._sample, self.facts = source, sample, facts
        self._vlm, self.by_rules = source.vlm, not (source.vlm or source.by_person)
        self._by_plugin = source.rater.startswith(PLUGIN)  # which counts as rules do, but draws no evidence
        self._who = {"model": source.settings.model, **vars(sample)}
        instance = source.instance(sample)
        self.digests, self._names = (clips.clips, clips.names) if clips and instance else ({}, {})
        if instance:
            self.instance, self._rule_key = instance
        self._clips, self.unlisted, self.undecoded = clips, type(clips) is FoundClips, False
        self._absent: Row | None = None
        self.gaps: list[Row] = []
        self.lines = {step: self._find("state", step) for step in source.captured}
        self.reasons: dict[tuple[int, int], str] = {}
        self.pairs = self._pairs(source.intervals)
        self.checklist: dict[str, str] = {}
        self.verdict = self._verdict()
        noted = len(self.gaps)
        self.sparse_pairs = self._pairs(source.sparse_intervals) if source.sparse_intervals else None
        del self.gaps[noted:]  # no rater was asked to compare those
        del self._clips, self._source  # so that a Run holds no other rater's lines, and can be sent to another process

    @property
    def states(self) -> dict[int, State]:
        return {step: line.reading.state for step, line in self.lines.items() if line and line.reading}

    def reading(self, step: int) -> BriefReading:
        """Of a step in `states`."""
        line = self.lines[step]
        assert line and line.reading
        return line.reading

    def readings(self) -> Iterator[Row]:
        for step, line in self.lines.items():
            row = self._begin(step, line) | self.facts.get(step, {})
            row["step"] = step
            if line and (reading := line.reading):
                row |= {"state": reading.state, "answer": reading.answer, "evidence": reading.evidence}
                if self._vlm:
                    row["votes"] = reading.votes
                elif self.by_rules:
                    row |= self._scores(reading)
                    if not self._by_plugin:
                        row["overlay"] = overlay_place(line.key)
            yield row

    def content(self) -> tuple[object, ...]:
        """All that can be shown of the sample, as plain values."""
        rows = [*self.readings()], self.pairs, self.sparse_pairs, self.verdict, self.gaps, self.reasons, self.checklist
        return *rows, self.digests, self.digests and self.instance.source, self.unlisted, self.undecoded

    def _scores(self, reading: BriefReading) -> Row:
        """A plugin's rater may give none."""
        if self._by_plugin and not reading.violations and reading.state != "unreadable":
            return {}
        return {**reading.scores(), "violations": reading.violations}

    def _find(self, kind: Literal["state", "pair", "score"], step: int, other: int | None = None) -> Line | None:
        """The line for a step's clip, or for a pair's two. Anything but a result is noted as a gap."""
        source, digest = self._source, self.digests.get(step)
        if digest is None:
            line = None
        elif not self.by_rules:
            digests = [digest] if other is None else [digest, self.digests[other]]
            asked = "state" if kind == "score" and source.by_person else kind
            line = source.lines.get(vlm_key(asked, digests, self._sample, self.instance, source.rater))
        else:
            line = source.lines.get(self._rule_key(digest))
        if line is None or line.error is not None:
            part = {"state": f"step {step}", "pair": f"pair {step}→{other}", "score": "score"}[kind]
            self.gaps.append(self._begin(step, line) | {"part": part})
        return line

    def _begin(self, step: int, line: Line | None) -> Row:
        """Whose a row is, its clip and its status."""
        if step not in self.digests:
            self._absent = self._absent or self._absence()
            return self._who | self._absent
        row = self._who | {"clip": clip_place(self._sample, step, self._names.get(step))}
        if line and line.error is not None:
            return row | {"status": "error", "error": line.error}
        row["status"] = "ok" if line else "unrated"
        return row

    def _absence(self) -> Row:
        """Why a clip is not at hand."""
        folder, sample = self._source.folder, self._sample
        if isinstance(self._source.settings, OutsideSettings):
            return {"status": "missing"}
        if self._clips and not self._source.instance(sample):
            error = f"{folder.instance(sample)} is missing; run the command that made the run again"
        elif self._clips:
            error = lost_clips("a clip", folder.clips(sample))
        elif failure := folder.failure_record(sample):
            error = f"{failure.stage}: {failure.error}"
        else:
            self.undecoded = folder.latents(sample).is_file()
            return {"status": "pending"}
        return {"status": "error", "error": error}

    def _pairs(self, intervals: list[tuple[int, int]]) -> list[Pair]:
        source, sample, rows = self._source, self._sample, []
        who, level = (source.settings.model, sample.task, sample.instance, sample.seed), sample.level
        read = {step: line.reading for step, line in self.lines.items() if line and line.reading}
        for one, other in intervals:
            if one not in read or other not in read:
                continue
            before, after = read[one], read[other]
            same = same_answer if self.by_rules else partial(self._compared, one, other)
            label, lenient = both_labels(before, after, same)
            if label:
                rows.append(Pair._make((*who, one, other, label, level, before.state, after.state, lenient)))
        return rows

    def _compared(self, one: int, other: int, before: BriefReading, after: BriefReading) -> bool | None:
        """Only a VLM's or a person's own comparison of the two clips can tell."""
        if self.digests[one] == self.digests[other]:
            return True
        if "several" in (before.state, after.state):
            return None
        line = self._find("pair", one, other)
        if not line or not line.comparison:
            return None
        self.reasons[one, other] = line.comparison.evidence
        return line.comparison.same

    def _verdict(self) -> Row:
        settings, vlm, task = self._source.settings, self._vlm, self._sample.task
        if isinstance(settings, Settings) and settings.stop_after:
            line, row = None, self._who | {"status": "stopped"}
        else:
            line = self._find("score", settings.final)
            row = self._begin(settings.final, line)
        if settings.suite.removesuffix(ORACLE) == VGI:
            row |= {"domain": DOMAINS.get(task, "other"), "skills": SKILLS.get(task, [])}
        elif self.digests and isinstance(rules := self.instance.rules, OtherRules):
            row |= {name: rules.about[name] for name in ("domain", "skills") if rules.about.get(name)}
        if line and (reading := line.reading):
            if not self.by_rules:  # a person gives no scores, but `right` means what strict success does
                return row | {"strict": reading.state == "right"}
            row |= self._scores(reading)
            strict = row["comp"] == 1 and row["rub"] == 1 if "comp" in row else reading.state == "right"
            return row | {"evidence": reading.evidence, "strict": strict}
        if line and line.judgement and vlm:
            self.checklist = {str(item.index): item.rule for item in line.judgement.passes[0].checklist or ()}
            return row | _judged(line.judgement, vlm.measure)
        return row


def sample_rows(folder: RunFolder, record: RunRecord, lines: dict[str, Line]) -> list[SampleRows]:
    """Records are read one kind at a time, which is faster than sample by sample."""
    source = Source(folder, record, lines)
    clips = [folder.clips_record(sample) for sample in record.samples]
    facts = [source.facts(sample) for sample in record.samples]
    return [SampleRows(source, *parts) for parts in zip(record.samples, clips, facts, strict=True)]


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
