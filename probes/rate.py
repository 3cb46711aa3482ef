"""Rate a run by the rules or by a plugin's rater: read every clip that has no reading yet.

Errors are logged, and tried again next time.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np
from rich.console import Console

from trajprobe.models import plugins
from trajprobe.models.fit import Box, crop
from trajprobe.probes.collector import collector_paused
from trajprobe.probes.files import whole, write_whole
from trajprobe.probes.media import DECODERS, read_frames, write_image
from trajprobe.probes.overlap import Backlog
from trajprobe.probes.progress import progress
from trajprobe.probes.rater_registry import RATERS, OutsideRater, checked_reading
from trajprobe.probes.readings import reading_keys
from trajprobe.probes.records import InstanceRecord, Rating, Reading, Sample
from trajprobe.probes.rules import RATER, reader_for
from trajprobe.probes.rules.footage import Clip
from trajprobe.probes.schema import describe
from trajprobe.probes.store import RunFolder, StoredClip
from trajprobe.probes.stored_pictures import stored_instance, stored_picture
from trajprobe.probes.suites.oracle import unaided
from trajprobe.probes.task_registry import find_task, known_task
from trajprobe.probes.task_rules import stored_rules
from trajprobe.probes.workers import worker_processes

FEW_SAMPLES = 8  # up to this many are rated by a thread, which takes no time to start

Read = Callable[[Clip], tuple[Reading, np.ndarray | None]]


@dataclass(frozen=True)
class _Job:
    """One sample's unread clips, by the keys of their readings. `outside` is the short name of a plugin's rater."""

    sample: Sample
    instance: InstanceRecord
    clips: dict[str, StoredClip]
    rater: str
    outside: str | None


@contextmanager
def rule_raters(run: RunFolder, samples: int) -> Iterator[Callable[[Sample], None]]:
    """Gives a function that has a sample rated in the background. `rate_by_rules` makes up for a worker's death."""
    known = run.ratings()
    run.update(rater=RATER)

    def rate(sample: Sample) -> None:
        if job := _job(run, sample, known, None):
            with suppress(BrokenExecutor):
                submit(job)

    with suppress(BrokenExecutor), _pool(run, samples > FEW_SAMPLES) as submit:
        yield rate


def rate_by_rules(run: RunFolder, console: Console) -> None:
    rate_with(run, console, None)


def rate_with(run: RunFolder, console: Console, outside: OutsideRater | None) -> None:
    """With a plugin's rater, or else the rules."""
    with collector_paused():
        known = run.ratings()
        jobs = [job for sample in run.record().samples if (job := _job(run, sample, known, outside))]
    for task in () if outside else sorted({job.instance.rules.task for job in jobs if job.instance.rules}):
        if not known_task(task):
            raise ValueError(f"to rate the task {task} by the rules, its plugin is needed. {plugins.ADVICE}")
    run.update(rater=str(outside or RATER))
    apart = len(jobs) > FEW_SAMPLES and (not outside or outside.parallel)
    try:
        with progress(console, "Rating", len(jobs)) as report, _pool(run, apart) as submit:
            for done, job in enumerate(jobs, 1):
                submit(job)
                report(done)
    except BrokenExecutor as error:
        raise ValueError("a rating process was killed, perhaps for memory; run the command again to go on") from error


def _job(run: RunFolder, sample: Sample, known: dict[str, Rating], outside: OutsideRater | None) -> _Job | None:
    instance, rater = run.instance_record(sample), str(outside or RATER)
    if instance is None or not (outside or instance.rules):
        return None
    if not outside and (rules := stored_rules(instance.rules)) != instance.rules:  # its plugin has a new version
        instance = instance.model_copy(update={"rules": rules})
        write_whole(run.instance(sample) / "instance.json", instance.to_bytes())
    key_for = reading_keys(sample, instance, rater)
    clips = {key_for(clip.digest): clip for clip in run.stored_clips(sample).values()}
    unread = {key: clip for key, clip in clips.items() if key not in known or not known[key].reading}
    return _Job(sample, instance, unread, rater, outside.name if outside else None) if unread else None


@contextmanager
def _pool(run: RunFolder, apart: bool) -> Iterator[Callable[[_Job], None]]:
    def settle(_: _Job, work: Future) -> None:
        work.result()

    backlog = Backlog(2 * DECODERS, settle)
    pool = worker_processes() if apart else ThreadPoolExecutor(1, "rater")
    read = partial(_read_elsewhere, run.root) if apart else partial(_read, run)
    try:
        yield lambda job: backlog.add(job, pool.submit(read, job))
        backlog.finish()
    finally:
        pool.shutdown(cancel_futures=True)


_own_folder = lru_cache(1)(RunFolder)  # a worker's, with its own file of readings


def _read_elsewhere(root: Path, job: _Job) -> None:
    _read(_own_folder(root), job)


def _read(run: RunFolder, job: _Job) -> None:
    reader = cache(partial(_outside_reader if job.outside else _rule_reader, run, job))
    with suppress(ValueError):  # imports are no part of a reading's time, and their errors come again below
        if job.outside:
            plugins.load()
        elif job.instance.rules:
            find_task(job.instance.rules.task).part("reader")
    # The rules run at a low priority, and their waits for a core are no cost. A plugin may use a GPU or a server.
    clock = time.perf_counter if job.outside else time.thread_time
    for key, clip in job.clips.items():
        began = clock()
        try:
            reading, overlay = reader()(partial(_frames, clip.checked(), job.instance.box))
        except Exception as error:  # one clip's fault must not end a run, nor ever become a label
            run.log(key, job.rater, error=describe(error))
            continue
        if overlay is not None:
            with whole(run.overlay(key)) as picture:
                write_image(picture, overlay)
        run.log(key, job.rater, reading=reading, seconds=round(clock() - began, 4))


def _rule_reader(run: RunFolder, job: _Job) -> Read:
    rules = job.instance.rules
    assert rules
    if stored_rules(rules) != rules:
        raise ValueError(f"the plugin of {rules.task} changed while it was rating")
    return reader_for(stored_picture(run.first_frame(job.sample), job.instance.box), rules).read


def _outside_reader(run: RunFolder, job: _Job) -> Read:
    plugins.load()
    sample, record, rater = job.sample, unaided(job.instance), RATERS.get(job.outside or "")
    if not rater or str(rater) != job.rater:
        raise ValueError(f"a rating process does not find {job.rater}. {plugins.ADVICE}")
    instance = stored_instance(run, sample, record)
    return lambda clip: (checked_reading(rater.read(clip, instance), needs_scores=False), None)


def _frames(path: Path, box: Box | None) -> Iterator[np.ndarray]:
    return (_inside(frame, box) for frame in read_frames(path))


def _inside(frame: np.ndarray, box: Box | None) -> np.ndarray:
    return crop(frame, box) if box else frame
