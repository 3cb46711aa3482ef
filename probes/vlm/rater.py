"""Rate a run with a VLM, many samples at a time."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import shorten

import numpy as np
from rich.console import Console

from trajprobe.probes.media import DECODERS
from trajprobe.probes.progress import progress
from trajprobe.probes.records import OutsideSettings, Sample, Settings
from trajprobe.probes.schema import describe
from trajprobe.probes.store import RunFolder
from trajprobe.probes.verdicts import Backend
from trajprobe.probes.vlm.cache import CallCache
from trajprobe.probes.vlm.calls import Caller, Stopped, Usage
from trajprobe.probes.vlm.controls import with_controls
from trajprobe.probes.vlm.estimate import Estimate, estimate
from trajprobe.probes.vlm.job import Job, Pictures, Worker, stored_job
from trajprobe.probes.vlm.options import RaterChoice
from trajprobe.probes.vlm.pictures import Picture, image_jpeg
from trajprobe.probes.vlm.questions import Question
from trajprobe.probes.vlm.remote import Remote
from trajprobe.probes.vlm.replies import SuccessReply
from trajprobe.probes.vlm.transport import Message, RawReply, Refused, Transport

_CALLS_PER_OPEN_SAMPLE = 100  # of a budget, so that it goes on finishing samples and not on starting them all


@dataclass(frozen=True)
class Ending:
    """Why rating stopped early, if it did. Without `has_results`, the run still shows another rater's, or none."""

    problem: str | None = None
    out_of_budget: bool = False
    has_results: bool = True


class VlmRater:
    def __init__(self, run: RunFolder, choice: RaterChoice, console: Console) -> None:
        self._run, self._choice, self._console = run, choice, console
        self.settings, self._spent = choice.settings(), Usage()
        self._cache, self._local = CallCache(run.calls, self.settings), self.settings.backend.kind == "local"

    def __str__(self) -> str:
        return f"{self.settings.name}, at {self.settings.backend.base_url or 'this machine'}"

    def beside(self, run: RunFolder) -> VlmRater:
        """For another run, on the same budget."""
        other = VlmRater(run, self._choice, self._console)
        other._spent = self._spent
        return other

    def stored_jobs(self) -> dict[Sample, Job]:
        samples = self._run.record().samples if self._run.has_samples() else []
        jobs = {sample: job for sample in samples if (job := stored_job(self._run, sample))}
        return with_controls(self._run, jobs, self.settings.name)

    def estimate(self, study: Settings | OutsideSettings, jobs: Iterable[Job]) -> Estimate:
        return estimate(jobs, study, self.settings, self._run.ratings(), self._cache)

    def check(self, images: int) -> None:
        """Before hours of generating, make sure that the rater will take a call with this many images."""
        if self._choice.max_calls == 0:
            return
        with (
            TemporaryDirectory() as scratch,  # a cached reply would say nothing of today's key
            closing(self._caller(CallCache(Path(scratch), self.settings))) as caller,
            suppress(ValueError, Stopped),
        ):
            blank = Picture("Blank", image_jpeg(np.full((64, 64, 3), 128, np.uint8)))
            text = 'This checks the connection. Reply as {"reasoning": "", "success": true}'
            caller(Question((*[blank] * (2 if self._local else images), text), SuccessReply), 0).result()
        if caller.problem:
            raise ValueError(f"{caller.problem} To generate now and rate later, use --rater rules.")

    def rate(self) -> Ending:
        """Find every missing result. A run shows this rater's results from the first that it gives."""
        run, choice, name = self._run, self._choice, self.settings.name
        known, decoders = run.ratings(), ThreadPoolExecutor(DECODERS)
        proven = any(one.rater == name and not one.error for one in known.values())
        caller = self._caller(self._cache, proven=proven)
        worker = Worker(run.record().settings, self.settings, known, caller, self._cache.seconds)
        # Clips that keep failing go last and take turns, so that they cannot keep the others from being tried.
        jobs = sorted(self.stored_jobs().values(), key=worker.last_failure)

        def work(job: Job) -> bool:
            pictures, found = Pictures(job, lambda task: decoders.submit(task).result()), False
            for key, result in () if caller.stopped else worker.results(job, pictures):
                run.log(key, name, **result)
                found |= "error" not in result
            return found

        width = 1 if self._local else choice.concurrency
        if choice.max_calls is not None:
            width = min(width, 1 + choice.max_calls // _CALLS_PER_OPEN_SAMPLE)
        shown = False
        with (
            decoders,
            closing(caller),
            ThreadPoolExecutor(width) as samples,
            progress(self._console, "Rating", len(jobs)) as report,
        ):
            try:
                for done, future in enumerate(as_completed([samples.submit(work, job) for job in jobs]), 1):
                    if future.result() and not shown:
                        shown = self._show()
                    report(done)
            except BaseException:
                caller.stop()
                self._console.print("Stopping. Waiting for the calls under way, whose replies are paid for.")
                raise
        if not caller.problem and (proven or not caller.out_of_budget or run.record().rater is None):
            shown = self._show()
        spent = self._spent
        self._console.print(
            f"{spent.calls:,} calls with {spent.images:,} images, {spent.tokens_in:,} tokens in and "
            f"{spent.tokens_out:,} out; {spent.cached:,} more replies came from the cache."
        )
        return Ending(caller.problem, caller.out_of_budget, shown or run.record().rater == name)

    def _show(self) -> bool:
        name = self.settings.name
        self._run.update(rater=name, raters=self._run.record().raters | {name: self.settings})
        return True

    def _caller(self, cache: CallCache, *, proven: bool = False) -> Caller:
        choice = self._choice
        return Caller(
            _WhenNeeded(self.settings.backend, self._open),
            cache,
            self._spent,
            self._console.print,
            proven=proven,
            sheets=self.settings.sheets,
            concurrency=1 if self._local else choice.concurrency,
            max_calls=choice.max_calls,
        )

    def _open(self, backend: Backend) -> Transport:
        if not self._local:
            return Remote(backend, self._choice.timeout)
        folder = self._choice.weights(backend)
        try:
            from trajprobe.probes.vlm.local import Local

            return Local(backend, folder)
        except Exception as error:
            advice = ' Install it with `pip install ".[local]"`.' if "torchvision" in str(error).lower() else ""
            raise ValueError(f"cannot load {backend.model}: {shorten(describe(error), 300)}{advice}") from error


@dataclass
class _WhenNeeded:
    """Opens a back end at its first call, so that a rerun from the cache needs neither key nor model."""

    backend: Backend
    open: Callable[[Backend], Transport]

    @cached_property
    def _opened(self) -> Transport:
        try:
            return self.open(self.backend)
        except ValueError as error:
            raise Refused(f"{str(error).rstrip('.')}.") from error

    def send(self, message: Message) -> RawReply:
        transport = self._opened  # loading a model is no part of a reply's time
        began = time.perf_counter()
        return transport.send(message).model_copy(update={"seconds": round(time.perf_counter() - began, 4)})

    def close(self) -> None:
        if opened := vars(self).pop("_opened", None):
            opened.close()
