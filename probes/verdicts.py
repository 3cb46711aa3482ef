"""The records of a VLM rater: who it was, and what it decided besides a snapshot's state."""

import hashlib
from collections.abc import Collection
from statistics import median_low
from typing import Any, Literal

from pydantic import Field

from trajprobe.probes.schema import Record

Measure = Literal["all", "final", "comp", "rub"]


def rubric_score(violations: Collection[int]) -> float:
    """The mean of 1/(x+1) over a checklist's counts."""
    return round(sum(1 / (count + 1) for count in violations) / len(violations), 4)


class Backend(Record):
    """Everything but the question that changes a model's reply. A temperature of None leaves it to the server."""

    kind: Literal["openai", "local"]
    model: str
    base_url: str | None = None
    revision: str | None = None
    temperature: float | None
    max_tokens: int
    json_schema: bool = False
    request_fields: dict[str, Any] = Field(default_factory=dict)


class VlmSettings(Record):
    """Everything that changes a VLM's readings and scores."""

    backend: Backend
    protocol: int
    repeats: int
    sheets: bool
    state_fps: float
    measure: Measure
    even_fps: float | None
    windows: bool

    @property
    def name(self) -> str:
        digest = hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:8]
        return f"{self.backend.kind}:{self.backend.model}@{digest}"


class Comparison(Record):
    """Whether two wrong snapshots give the same answer."""

    same: bool
    votes: list[bool]
    evidence: str


class Comment(Record):
    frame_indices: list[int | str]
    comment: str


class Window(Record):
    """One look at some frames. Round 2 is the zoom."""

    round: int
    fps: float
    frames: list[int]
    times: list[float]
    evaluations: list[Comment]
    frames_to_inspect_closely: list[int]


class Item(Record):
    index: int
    rule: str
    n_violations: int
    evidence: str


class Pass(Record):
    """The judge's work on a clip, once over. Parts that were not measured are None."""

    tier: int | None = None
    completeness_reasoning: str | None = None
    windows: list[Window] = Field(default_factory=list)
    checklist: list[Item] | None = None
    overall_reasoning: str | None = None
    last_frame: bool | None = None
    last_frame_reasoning: str | None = None


class Judgement(Record):
    """A final video's scores: each part is the median over an odd number of passes. A still has only `last_frame`."""

    passes: list[Pass]

    @property
    def comp(self) -> float | None:
        tiers = [one.tier for one in self.passes if one.tier is not None]
        return median_low(tiers) / 2 if tiers else None

    @property
    def violations(self) -> list[int] | None:
        counts = [[item.n_violations for item in one.checklist] for one in self.passes if one.checklist]
        return [median_low(votes) for votes in zip(*counts, strict=True)] or None

    @property
    def rub(self) -> float | None:
        return rubric_score(violations) if (violations := self.violations) else None

    @property
    def last_frame(self) -> bool | None:
        votes = [one.last_frame for one in self.passes if one.last_frame is not None]
        return median_low(votes) if votes else None

    @property
    def evidence(self) -> list[str]:
        """The reasons of the pass that is most like the result."""

        def likeness(one: Pass) -> int:
            alone = Judgement(passes=[one])
            return sum(getattr(alone, name) == getattr(self, name) for name in ("comp", "violations", "last_frame"))

        best = max(self.passes, key=likeness)
        broken = [
            f"Item {one.index} ×{one.n_violations}: {one.evidence}" for one in best.checklist or () if one.n_violations
        ]
        reasons = [best.completeness_reasoning, *broken, best.overall_reasoning, best.last_frame_reasoning]
        return [reason for reason in reasons if reason]

    @property
    def unanimous(self) -> bool:
        alone = [Judgement(passes=[one]) for one in self.passes]
        return len({(one.comp, tuple(one.violations or ()), one.last_frame) for one in alone}) == 1
