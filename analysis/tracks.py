"""Runs and label files in one form: a member of a pool, with a track for each of its samples."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from trajprobe.analysis.rows import Pair, Row, SampleRows
from trajprobe.analysis.run import Run
from trajprobe.analysis.sheets import Sheet
from trajprobe.probes.records import Settings, State
from trajprobe.probes.suites.vgi_tasks import DOMAINS, NAMESAKES, SKILLS

OTHER = "other"
FROM_A_FILE = "a label file"
MAKING = ("weights", "lora", "lora_scale", "size", "sampling", "ensemble", "branch")  # settings that decide a video

Steps = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Member:
    name: str
    source: Run | Sheet

    @property
    def run(self) -> Run | None:
        return self.source if isinstance(self.source, Run) else None

    @property
    def path(self) -> Path:
        return self.source.path

    @cached_property
    def intervals(self) -> list[Steps]:
        if isinstance(self.source, Run):
            return self.source.intervals
        return sorted({(pair.from_step, pair.to_step) for pair in self.source.pairs})

    @cached_property
    def steps(self) -> list[int]:
        return self.run.record.settings.at if self.run else sorted({step for one in self.intervals for step in one})

    @property
    def rater(self) -> str | None:
        return self.run.record.rater if self.run else FROM_A_FILE

    @property
    def settings(self) -> Settings | None:
        """Known only if the samples were generated here."""
        settings = self.run.record.settings if self.run else None
        return settings if isinstance(settings, Settings) else None

    def gives(self, column: str) -> bool:
        return isinstance(self.source, Run) or column in self.source.given

    def tracks(self) -> Iterator[Track]:
        if isinstance(source := self.source, Run):
            for sample, rows in zip(source.record.samples, source.sample_rows, strict=True):
                who = sample.task, sample.instance, sample.seed, sample.level
                yield Track(self, source.record.settings.model, *who, rows.pairs, rows)
            return
        samples = defaultdict(list)
        for pair in source.pairs:
            samples[pair[:4]].append(pair)
        for name, pairs in samples.items():
            yield Track(self, *name, pairs[0].level, sorted(pairs, key=lambda pair: pair[4:6]), None)


@dataclass(eq=False)
class Track:
    """One sample's way through the steps. `number` is its instance's, within the pool."""

    member: Member
    model: str
    task: str
    instance: str
    seed: int
    level: str
    pairs: list[Pair]
    rows: SampleRows | None
    number: int = -1

    def __str__(self) -> str:
        return f"{self.task}/{self.instance}, seed {self.seed}".removeprefix("/")

    @property
    def run(self) -> str:
        return self.member.name

    @property
    def domain(self) -> str:
        given = self.member.source.domains if isinstance(self.member.source, Sheet) else {}
        return (
            given.get((self.task, self.instance))
            or self.verdict.get("domain")
            or DOMAINS.get(NAMESAKES.get(self.task, self.task), OTHER)
        )

    @property
    def skills(self) -> list[str]:
        given = self.member.source.skills if isinstance(self.member.source, Sheet) else {}
        return (
            given.get((self.task, self.instance))
            or self.verdict.get("skills")
            or SKILLS.get(NAMESAKES.get(self.task, self.task), [])
        )

    @property
    def identity(self) -> tuple | None:
        """What it shares with a copy of itself, and with no other sample. None unless it has clips."""
        name = self.model, self.task, self.instance, self.seed
        if not self.rows or not self.rows.digests:
            return None
        if made := self.member.settings:
            return *name, self.rows.instance.source, made.view, *(getattr(made, name) for name in MAKING)
        return *name, *sorted(self.rows.digests.items())

    @property
    def prompt(self) -> str:
        return self.rows.instance.prompt if self.rows and self.rows.digests else ""

    @property
    def verdict(self) -> Row:
        return self.rows.verdict if self.rows else {"status": "unscored"}

    @cached_property
    def states(self) -> dict[int, State]:
        """By step. Empty for a label file that lacks one of this sample's, or gives a step two."""
        if self.rows:
            return self.rows.states
        states: dict[int, State] = {}
        for pair in self.pairs:
            for step, state in ((pair.from_step, pair.from_state), (pair.to_step, pair.to_state)):
                if state is None or states.setdefault(step, state) != state:
                    return {}
        return states

    @property
    def all_pairs(self) -> list[Pair]:
        """With the pairs of wrong answers that are not compared. To drop those would raise every other rate."""
        if len(self.pairs) == len(self.member.intervals):
            return self.pairs
        labelled, who = {pair[4:6] for pair in self.pairs}, (self.model, self.task, self.instance, self.seed)
        return self.pairs + [
            Pair(*who, *steps, None, self.level, "wrong", "wrong", None)
            for steps in self.member.intervals
            if steps not in labelled and self.states.get(steps[0]) == self.states.get(steps[1]) == "wrong"
        ]

    @cached_property
    def course(self) -> list[tuple[int, State]]:
        """Each probed step with its state. Empty unless all are known."""
        states, steps = self.states, self.member.steps
        return [(step, states[step]) for step in steps] if all(map(states.__contains__, steps)) else []

    @cached_property
    def readings(self) -> dict[int, Row]:
        return {row["step"]: row for row in self.rows.readings()} if self.rows else {}


class Case(NamedTuple):
    """Two steps of a sample that show why it was counted. Both are None for its final video."""

    track: Track
    before: int | None = None
    after: int | None = None
