"""Everything that a VLM is asked about one sample: each snapshot's state, the final video's scores, and the pairs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from trajprobe.probes.records import InstanceRecord, OutsideSettings, Rating, Sample, Settings
from trajprobe.probes.schema import describe
from trajprobe.probes.store import RunFolder, StoredClip, vlm_key
from trajprobe.probes.suites.instance import ImageFile, Instance
from trajprobe.probes.suites.oracle import unaided
from trajprobe.probes.verdicts import VlmSettings
from trajprobe.probes.vlm.calls import Ask, Stopped, replies
from trajprobe.probes.vlm.judge import judge_rates, judge_still, judge_video
from trajprobe.probes.vlm.pictures import Film, image_jpeg, load_film
from trajprobe.probes.vlm.questions import Brief, Question, Reply
from trajprobe.probes.vlm.states import COMPARE_FPS, voted_comparison, voted_reading

CONTROL = -1  # stands for the step of a control's wrong final video, among a branch's clips

Pixels = Callable[[], np.ndarray]
Result = dict[str, Any]
Task = Callable[[], Callable[[], Result]]  # asks its questions, and gives the function that waits for the replies


@dataclass(frozen=True)
class Job:
    sample: Sample
    instance: InstanceRecord
    first_frame: Pixels
    reference: Pixels | None
    clips: Mapping[int, StoredClip]

    def __post_init__(self) -> None:
        object.__setattr__(self, "instance", unaided(self.instance))

    @classmethod
    def of(cls, sample: Sample, instance: Instance, clips: Mapping[int, StoredClip], **more: Any) -> Self:
        """For clips that are in no run yet."""
        return cls(sample, instance.record(None), instance.first_frame, instance.final_frame, clips, **more)

    def brief(self) -> Brief:
        if not self.instance.prompt:
            raise ValueError("it has no prompt, so a VLM cannot know the task; import it with --suite or --prompt")
        reference = image_jpeg(self.reference()) if self.reference else None
        return Brief(self.sample, self.instance, image_jpeg(self.first_frame()), reference)

    def film(self, clip: StoredClip, rates: Iterable[float]) -> Film:
        return load_film(clip.checked(), rates)


def stored_job(run: RunFolder, sample: Sample) -> Job | None:
    """None until the sample has clips."""
    instance, clips = run.instance_record(sample), run.stored_clips(sample)
    if instance is None or not clips:
        return None
    reference = run.reference(sample)
    return Job(
        sample,
        instance,
        ImageFile(run.first_frame(sample)),
        ImageFile(reference) if reference.exists() else None,
        clips,
    )


class Pictures:
    """A job's brief and films, each made once and only when needed. `compute` runs that work."""

    def __init__(self, job: Job, compute: Callable[[Callable[[], Any]], Any] = lambda work: work()) -> None:
        self._job, self._compute, self._films = job, compute, dict[str, Film]()
        self.brief: Callable[[], Brief] = cache(lambda: compute(job.brief))

    def film(self, clip: StoredClip, rates: Iterable[float]) -> Film:
        if clip.digest not in self._films:
            self._films[clip.digest] = self._compute(partial(self._job.film, clip, rates))
        return self._films[clip.digest]


@dataclass(frozen=True)
class Worker:
    """Finds the results that a job lacks."""

    study: Settings | OutsideSettings
    settings: VlmSettings
    known: Mapping[str, Rating]
    ask: Ask
    seconds: Callable[[Question[Any]], float | None] = lambda _: None

    def last_failure(self, job: Job) -> float:
        """When the job last had an error that still stands, or 0."""
        keys = [*(self._key("state", job, step) for step in job.clips), self._key("score", job, self.study.final)]
        keys += [self._key("pair", job, *steps) for steps in self._pairs]
        return max((one.time.timestamp() for key in keys if (one := self.known.get(key)) and one.error), default=0)

    def results(self, job: Job, pictures: Pictures) -> Iterator[tuple[str, Result]]:
        """Each key with its result or its error, as `RunFolder.log` takes them."""
        steps = {step: self._key("state", job, step) for step in self.study.captured if step in job.clips}
        readings = {key: self.known[key].reading for key in steps.values() if key in self.known}
        tasks: dict[str, Task] = {key: partial(self._read, job, pictures, step) for step, key in steps.items()}
        if self.study.final in job.clips:
            tasks[self._key("score", job, self.study.final)] = lambda: partial(self._score, job, pictures)
        for key, result in self._finish(tasks):
            readings[key] = result.get("reading")
            yield key, result
        wrong = {step for step, key in steps.items() if (reading := readings.get(key)) and reading.state == "wrong"}
        wrong |= job.clips.keys() & {CONTROL}
        yield from self._finish(
            {
                self._key("pair", job, one, other): partial(self._compare, job, pictures, one, other)
                for one, other in self._pairs
                if {one, other} <= wrong and job.clips[one].digest != job.clips[other].digest  # or no call is needed
            }
        )

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        return [*pairwise(self.study.at), (CONTROL, self.study.final)]

    def _finish(self, tasks: Mapping[str, Task]) -> Iterator[tuple[str, Result]]:
        """Start every task that has no result yet, so that their calls overlap, and then wait for each."""
        started = {}
        for key, start in tasks.items():
            if key not in self.known or self.known[key].error:
                try:
                    started[key] = start()
                except ValueError as error:
                    yield key, {"error": describe(error)}
        for key, wait in reversed(started.items()):  # the judge is last, and asks only once it is waited for
            try:
                yield key, wait()
            except Stopped:
                continue
            except ValueError as error:  # one clip's fault must not end a run, nor ever become a label
                yield key, {"error": describe(error)}

    def _read(self, job: Job, pictures: Pictures, step: int) -> Callable[[], Result]:
        frames = self._film(job, pictures, step).sampled(self.settings.state_fps)
        votes = self._votes(question := pictures.brief().state(frames))
        return lambda: {"reading": voted_reading(replies(votes)), "seconds": self.seconds(question)}

    def _score(self, job: Job, pictures: Pictures) -> Result:
        judge = judge_still if isinstance(self.study, OutsideSettings) and self.study.holds == "stills" else judge_video
        film = self._film(job, pictures, self.study.final)
        return {"judgement": judge(pictures.brief(), film, self.settings, self.ask)}

    def _compare(self, job: Job, pictures: Pictures, *steps: int) -> Callable[[], Result]:
        ordered = sorted(steps, key=lambda step: job.clips[step].digest)  # so that A and B tell nothing of the steps
        one, other = (self._film(job, pictures, step) for step in ordered)
        votes = self._votes(
            pictures.brief().same_answer(one.sampled(COMPARE_FPS, "A, "), other.sampled(COMPARE_FPS, "B, "))
        )
        return lambda: {"comparison": voted_comparison(replies(votes))}

    def _film(self, job: Job, pictures: Pictures, step: int) -> Film:
        """With the frames for every question about this clip, so that it is decoded once."""
        clip, final = job.clips[step], job.clips.get(self.study.final)
        rates = {self.settings.state_fps, COMPARE_FPS} if self.study.captured else set()
        return pictures.film(
            clip, rates | judge_rates(self.settings) if final and final.digest == clip.digest else rates
        )

    def _votes[R: Reply](self, question: Question[R]) -> list[Future[R]]:
        return [self.ask(question, vote) for vote in range(self.settings.repeats)]

    def _key(self, kind: Any, job: Job, *steps: int) -> str:
        digests = [job.clips[step].digest for step in steps if step in job.clips]
        return vlm_key(kind, digests, job.sample, job.instance, self.settings.name)
