"""Count calls without making any, by doing the rater's own work with stand-in replies."""

import re
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trajprobe.probes.plan import Plan
from trajprobe.probes.records import OutsideSettings, Rating, Sample, Settings
from trajprobe.probes.store import StoredClip
from trajprobe.probes.verdicts import VlmSettings
from trajprobe.probes.vlm.cache import CallCache
from trajprobe.probes.vlm.job import Job, Pictures, Worker
from trajprobe.probes.vlm.pictures import Film, Picture
from trajprobe.probes.vlm.questions import Brief, Question, Reply


@dataclass
class Tally:
    """Stands in for the VLM: cached replies where there are any, and otherwise the cheapest or the dearest."""

    cache: CallCache
    sheets: bool
    dear: bool
    calls: int = 0
    images: int = 0
    most_images: int = 0
    _asked: set[str] = field(default_factory=set)

    def __call__[R: Reply](self, question: Question[R], vote: int) -> Future[R]:
        key, future = self.cache.key(question, vote), Future[R]()
        if (reply := self.cache.find(key, question)) is None:
            pictures = question.pictures
            reply = question.reply.model_validate(self._stand_in(key, pictures, question.items))
            if key not in self._asked:
                images = min(len(pictures), 1) if self.sheets else len(pictures)
                self.calls, self.images = self.calls + 1, self.images + images
                self.most_images = max(self.most_images, images)
                self._asked.add(key)
        future.set_result(reply)
        return future

    def _stand_in(self, key: str, pictures: list[Picture], items: int) -> dict[str, Any]:
        """The fields of every kind of reply."""
        frames = [int(match[1]) for one in pictures if (match := re.match(r"global_frame (\d+)", one.caption))]
        return {
            "tier": 2 if self.dear else 0,
            "evaluations": [{"comment": key}],
            "frames_to_inspect_closely": frames[::2] if self.dear else [],
            "checklist": [{"index": index + 1, "n_violations": 0} for index in range(items)],
            "success": False,
            "state": "wrong" if self.dear else "right",
            "same_answer": True,
        }


@dataclass(frozen=True)
class UnmadeJob(Job):
    """A sample that is still to be generated, with frames at these times."""

    times: tuple[float, ...] = ()

    @classmethod
    def planned(cls, plan: Plan, sample: Sample) -> Job:
        clips = {step: StoredClip(Path(), f"{sample.path}/{step}") for step in plan.settings.captured}
        times = tuple(frame / plan.model.fps for frame in range(plan.settings.sampling.frames))
        return cls.of(sample, plan.samples[sample], clips, times=times)

    def brief(self) -> Brief:
        return Brief(self.sample, self.instance, b"input", b"reference" if self.reference else None)

    def film(self, clip: StoredClip, rates: Iterable[float]) -> Film:
        return Film(self.times, dict.fromkeys(range(len(self.times)), clip.digest.encode()))


@dataclass(frozen=True)
class Estimate:
    least: Tally
    most: Tally
    errors: list[str]

    def __str__(self) -> str:
        least, most = self.least, self.most
        text = f"{least.calls:,} calls with {least.images:,} images"
        if most.calls != least.calls:
            text += f", or {most.calls:,} with {most.images:,} if every follow-up is needed"
        return f"{text}; up to {most.most_images} images a call" if most.calls else text


def estimate(
    jobs: Iterable[Job],
    study: Settings | OutsideSettings,
    settings: VlmSettings,
    known: Mapping[str, Rating],
    calls: CallCache,
) -> Estimate:
    """The follow-ups are a zoom on each whole clip, and a comparison of each pair. Re-asks come on top."""
    found = Estimate(Tally(calls, settings.sheets, dear=False), Tally(calls, settings.sheets, dear=True), [])
    for job in jobs:
        pictures = Pictures(job)  # shared, so that each clip is decoded once
        errors = [
            result["error"]
            for tally in (found.least, found.most)
            for _, result in Worker(study, settings, known, tally).results(job, pictures)
            if "error" in result
        ]
        found.errors.extend(dict.fromkeys(errors))
    return found
