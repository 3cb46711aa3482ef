"""Rate a run by the rules: read every clip that has no reading yet. Errors are logged, and tried again next time."""

from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np
from rich.console import Console

from trajprobe.models.fit import Box, crop
from trajprobe.probes.collector import collector_paused
from trajprobe.probes.files import whole
from trajprobe.probes.media import DECODERS, read_frames, write_image
from trajprobe.probes.overlap import Backlog
from trajprobe.probes.progress import progress
from trajprobe.probes.records import Rating, Sample
from trajprobe.probes.rules import RATER, Reader, reader_for
from trajprobe.probes.schema import describe
from trajprobe.probes.store import RunFolder, StoredClip, rating_keys
from trajprobe.probes.stored_pictures import stored_picture
from trajprobe.probes.task_rules import Rules
from trajprobe.probes.workers import worker_processes

FEW_SAMPLES = 8  # up to this many are rated by a thread, which takes no time to start


@dataclass(frozen=True)
class _Job:
    """One sample's unread clips, by the keys of their readings."""

    first_frame: Path
    rules: Rules
    box: Box | None
    clips: dict[str, StoredClip]


@contextmanager
def rule_raters(run: RunFolder, samples: int) -> Iterator[Callable[[Sample], None]]:
    """Gives a function that has a sample rated in the background. `rate_by_rules` makes up for a worker's death."""
    known = _begin(run)

    def rate(sample: Sample) -> None:
        if job := _job(run, sample, known):
            with suppress(BrokenExecutor):
                submit(job)

    with suppress(BrokenExecutor), _pool(run, samples) as submit:
        yield rate


def rate_by_rules(run: RunFolder, console: Console) -> None:
    with collector_paused():
        known = _begin(run)
        jobs = [job for sample in run.record().samples if (job := _job(run, sample, known))]
    try:
        with progress(console, "Rating", len(jobs)) as report, _pool(run, len(jobs)) as submit:
            for done, job in enumerate(jobs, 1):
                submit(job)
                report(done)
    except BrokenExecutor as error:
        raise ValueError("a rating process was killed, perhaps for memory; run the command again to go on") from error


def _begin(run: RunFolder) -> dict[str, Rating]:
    known = run.ratings()
    run.update(rater=RATER)
    return known


def _job(run: RunFolder, sample: Sample, known: dict[str, Rating]) -> _Job | None:
    instance = run.instance_record(sample)
    if instance is None or instance.rules is None:
        return None
    key_for = rating_keys(instance, RATER)
    clips = {key_for(clip.digest): clip for clip in run.stored_clips(sample).values()}
    unread = {key: clip for key, clip in clips.items() if key not in known or not known[key].reading}
    return _Job(run.first_frame(sample), instance.rules, instance.box, unread) if unread else None


@contextmanager
def _pool(run: RunFolder, samples: int) -> Iterator[Callable[[_Job], None]]:
    def settle(_: _Job, work: Future) -> None:
        work.result()

    few, backlog = samples <= FEW_SAMPLES, Backlog(2 * DECODERS, settle)
    pool = ThreadPoolExecutor(1, "rater") if few else worker_processes()
    read = partial(_read, run) if few else partial(_read_elsewhere, run.root)
    try:
        yield lambda job: backlog.add(job, pool.submit(read, job))
        backlog.finish()
    finally:
        pool.shutdown(cancel_futures=True)


_own_folder = lru_cache(1)(RunFolder)  # a worker's, with its own file of readings


def _read_elsewhere(root: Path, job: _Job) -> None:
    _read(_own_folder(root), job)


def _read(run: RunFolder, job: _Job) -> None:
    @cache
    def reader() -> Reader:
        return reader_for(_inside(stored_picture(job.first_frame), job.box), job.rules)

    for key, clip in job.clips.items():
        try:
            reading, overlay = reader().read(partial(_frames, clip.checked(), job.box))
        except Exception as error:  # one clip's fault must not end a run, nor ever become a label
            run.log(key, RATER, error=describe(error))
            continue
        with whole(run.overlay(key)) as picture:
            write_image(picture, overlay)
        run.log(key, RATER, reading=reading)


def _frames(path: Path, box: Box | None) -> Iterator[np.ndarray]:
    return (_inside(frame, box) for frame in read_frames(path))


def _inside(frame: np.ndarray, box: Box | None) -> np.ndarray:
    return crop(frame, box) if box else frame
