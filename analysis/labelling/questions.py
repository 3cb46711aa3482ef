"""What a person is asked about a run, and in which order. Every order is that of a hash, so it is always the same."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from typing import Literal

from trajprobe.probes.records import Sample
from trajprobe.probes.store import RunFolder, StoredClip, key_of, vlm_key
from trajprobe.probes.vlm.job import Job, stored_job

BLOCK = 20  # samples whose clips are shuffled together


@dataclass(frozen=True)
class Question:
    """A clip's state, or whether two clips give the same answer. Two are compared only if both `states` are wrong."""

    kind: Literal["state", "pair"]
    key: str
    job: Job
    clips: tuple[StoredClip, ...]
    states: tuple[str, ...] = ()


@dataclass(frozen=True)
class Subject:
    """One run's sample, with all that may be asked about it."""

    run: RunFolder
    place: str
    questions: list[Question]


def draw(run: RunFolder, rater: str, limit: int | None) -> tuple[list[Subject], int]:
    """The first `limit` samples in the random order, and how many of them are left out for having no clips."""
    record = run.record()
    drawn = sorted(record.samples, key=_place)[:limit]
    jobs = [job for sample in drawn if (job := stored_job(run, sample))]
    subjects = [Subject(run, _place(job.sample), _questions(job, record.settings.at, rater)) for job in jobs]
    return subjects, len(drawn) - len(jobs)


def blocks(subjects: Iterable[Subject]) -> list[list[Subject]]:
    """A short last block joins the one before it, since a few samples would hardly be shuffled."""
    ordered = sorted(subjects, key=attrgetter("place"))
    starts = range(0, max(len(ordered) - BLOCK // 2 + 1, 1), BLOCK)
    return [ordered[start:end] for start, end in pairwise([*starts, len(ordered)])]


def shuffled(questions: Sequence[Question]) -> list[Question]:
    """Each key once, and no two about one sample in a row where that can be avoided."""
    left = [(one.job.sample.path, one) for _, one in sorted({one.key: one for one in questions}.items())]
    counts, order, last = Counter(sample for sample, _ in left), [], None
    while left:
        [(largest, count)] = counts.most_common(1)
        urgent = 2 * count > len(left) and largest != last
        fitting = (n for n, (sample, _) in enumerate(left) if (sample == largest if urgent else sample != last))
        last, question = left.pop(next(fitting, 0))
        counts[last] -= 1
        order.append(question)
    return order


def _place(sample: Sample) -> str:
    """Which samples `--limit` draws rests on this, so a change would orphan labels that were given under one."""
    return key_of("labelling", sample.path)


def _questions(job: Job, at: list[int], rater: str) -> list[Question]:
    def key(kind: Literal["state", "pair"], *clips: StoredClip) -> str:
        return vlm_key(kind, [clip.digest for clip in clips], job.sample, job.instance, rater)

    states = {step: key("state", clip) for step, clip in job.clips.items()}
    questions = [Question("state", states[step], job, (clip,)) for step, clip in job.clips.items()]
    for steps in pairwise(at):
        if set(steps) <= states.keys() and states[steps[0]] != states[steps[1]]:
            sides = sorted(steps, key=states.__getitem__)
            clips = tuple(job.clips[step] for step in sides)
            questions.append(Question("pair", key("pair", *clips), job, clips, tuple(states[step] for step in sides)))
    return questions
