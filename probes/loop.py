"""The main loop. The device denoises and decodes; clips are encoded, written and rated while it goes on."""

import errno
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Literal

import numpy as np
import torch
from rich.console import Console

from trajprobe.models.fast.choice import OFF
from trajprobe.models.generator import Generator, Shot
from trajprobe.probes.capture import Camera
from trajprobe.probes.files import write_whole
from trajprobe.probes.instances import keep_instance
from trajprobe.probes.overlap import Backlog, Conveyor
from trajprobe.probes.plan import Plan
from trajprobe.probes.progress import progress
from trajprobe.probes.records import Failure, Sample
from trajprobe.probes.schema import describe
from trajprobe.probes.store import RunFolder

FAILURES_IN_A_ROW = 3
WAITING_VIDEOS = 7  # for the encoder: a usual sample's, of 0.3 GB each at 720p


def make_samples(
    run: RunFolder,
    plan: Plan,
    generator: Generator,
    pending: list[Sample],
    rate: Callable[[Sample], None],
    console: Console,
) -> None:
    """`rate` is called from another thread, with each sample whose clips are whole."""
    # A model so small that it is batched gains little from a second core, so decoding takes that. One thread each
    # also gives the same sums on any number of cores. The stock VAE cannot decode while it encodes.
    apart = generator.batch > 1 and generator.placement.device == "cpu" and generator.decoder.name != OFF
    with (
        _one_thread() if apart else nullcontext(),
        ThreadPoolExecutor(1, "clips") as writer,
        progress(console, "Sampling", len(pending)) as report,
        suppress(_TooManyFailures),
    ):
        loop, size = _Loop(run, plan, Camera(run, plan, generator), writer, rate, console), generator.batch
        for done in range(0, len(pending), size):
            batch = pending[done : done + size]
            loop.make(batch, partial(_step_done, report, done, len(batch), plan.settings.captured[-1]), apart=apart)
            report(done + len(batch))
        loop.backlog.finish()


class _TooManyFailures(Exception):
    pass


class _Loop:
    def __init__(
        self,
        run: RunFolder,
        plan: Plan,
        camera: Camera,
        writer: Executor,
        rate: Callable[[Sample], None],
        console: Console,
    ) -> None:
        self._run, self._plan, self._camera = run, plan, camera
        self._writer, self._rate, self._console = writer, rate, console
        self._conveyor = Conveyor(writer, WAITING_VIDEOS)
        self._failures: dict[Sample, Failure] = {}
        self._in_a_row = 0
        self.backlog: Backlog[Sample] = Backlog(2 * camera.generator.batch - 1, self._settle)

    def make(self, batch: list[Sample], on_step: Callable[[int], None], *, apart: bool) -> None:
        """The snapshots are saved before decoding starts, so a failure there costs no denoising."""
        self._capture(batch, on_step)
        for sample in batch:
            videos, write = self._camera.videos(sample), partial(self._write, sample)
            work = None
            if sample not in self._failures:
                with self._attempt("decode", sample):
                    work = self._writer.submit(write, videos) if apart else self._conveyor.hand_over(videos, write)
            if work is None:
                self._camera.generator.adapter.pipe.maybe_free_model_hooks()
                self.backlog.finish()
                self._conclude(sample)
            else:
                self.backlog.add(sample, work)

    def _capture(self, batch: list[Sample], on_step: Callable[[int], None]) -> None:
        shots: dict[Sample, Shot] = {}
        for sample in batch:
            keep_instance(self._run, sample, self._plan.samples[sample], self._plan)
            if not self._run.sample(sample).exists():
                with self._attempt("capture", sample):
                    shots[sample] = self._camera.shot(sample)
        if not shots:
            return
        with self._attempt("capture", *shots):
            for sample, snapshots in zip(shots, self._camera.denoise(list(shots.values()), on_step), strict=True):
                with self._attempt("capture", sample):
                    self._camera.keep(sample, snapshots)

    def _write(self, sample: Sample, videos: Iterator[np.ndarray]) -> None:
        self._camera.write(sample, videos)
        self._rate(sample)

    def _settle(self, sample: Sample, work: Future) -> None:
        if work.exception() and not self._run.clips(sample).exists():
            with self._attempt("decode", sample):
                work.result()
        else:
            work.result()  # with whole clips, an error is the run's and not this sample's
        self._conclude(sample)

    def _conclude(self, sample: Sample) -> None:
        failure = self._failures.pop(sample, None)
        self._in_a_row = self._in_a_row + 1 if failure else 0
        if failure is None:
            self._run.failure(sample).unlink(missing_ok=True)
            return
        write_whole(self._run.failure(sample), failure.to_bytes())
        self._console.print(f"{sample.path}: {failure.stage} failed: {failure.error}")
        if self._in_a_row == FAILURES_IN_A_ROW:
            self._console.print(f"Stopping: {FAILURES_IN_A_ROW} samples in a row have failed.")
            raise _TooManyFailures

    @contextmanager
    def _attempt(self, stage: Literal["capture", "decode"], *samples: Sample) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # out of memory, NaN, a damaged file: the other samples may still succeed
            if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                raise
            self._failures |= dict.fromkeys(samples, Failure(stage=stage, error=describe(error)))


@contextmanager
def _one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _step_done(report: Callable[[float], None], done: int, batch: int, steps: int, step: int) -> None:
    report(done + batch * step / (steps + 1))
