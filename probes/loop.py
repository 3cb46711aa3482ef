"""The main loop. The device denoises and decodes; clips are encoded, written and rated while it goes on."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from functools import partial

import torch

from trajprobe.models.catalog import Model
from trajprobe.models.fast.choice import OFF
from trajprobe.models.generator import Shot
from trajprobe.probes.capture import Camera
from trajprobe.probes.crew import Claims
from trajprobe.probes.darkroom import Darkroom
from trajprobe.probes.failures import Failures, TooManyFailures
from trajprobe.probes.overlap import Backlog, Conveyor
from trajprobe.probes.progress import Report
from trajprobe.probes.records import Sample
from trajprobe.probes.store import RunFolder

WAITING_VIDEOS = 7  # for the encoder: a usual sample's, of 0.3 GB each at 720p


def works_apart(model: Model, device: str, decoder: str) -> bool:
    """A model so small that it is batched gains little from a second core, so decoding takes that.

    One thread each also gives the same sums on any number of cores. The stock VAE cannot decode while it encodes.
    """
    return model.batch > 1 and device == "cpu" and decoder != OFF


def make_samples(
    run: RunFolder,
    claims: Claims,
    camera: Camera | None,
    darkroom: Darkroom | None,
    say: Callable[[str], None],
    report: Report,
    *,
    apart: bool,
) -> None:
    """Take each sample through the stages that are given. `report` gets the number done, fractions included."""
    total, size = len(claims), camera.generator.batch if camera else 1
    with closing(claims), _one_thread() if apart else nullcontext(), ThreadPoolExecutor(1, "clips") as writer:
        loop = _Loop(run, claims, Failures(run, claims, say), writer, size, apart)
        report(0, idle=True)  # loading says nothing of the time that is left
        try:
            while batch := claims.take(size):
                done = total - len(claims) - len(batch)
                if camera:  # the snapshots are saved before decoding starts, so a failure there costs no denoising
                    loop.capture(camera, batch, partial(_step_done, report, done, len(batch)))
                for sample in batch:
                    if not loop.decode(darkroom, sample) and camera:
                        camera.generator.adapter.pipe.maybe_free_model_hooks()
                report(done + len(batch))
            loop.backlog.finish()
        except TooManyFailures as why:
            say(f"Stopping: {why}.")


class _Loop:
    def __init__(
        self, run: RunFolder, claims: Claims, failures: Failures, writer: Executor, batch: int, apart: bool
    ) -> None:
        self._run, self._claims, self._failures, self._writer, self._apart = run, claims, failures, writer, apart
        self._conveyor = Conveyor(writer, WAITING_VIDEOS)
        self.backlog: Backlog[Sample] = Backlog(2 * batch - 1, self._settle)

    def capture(self, camera: Camera, batch: list[Sample], on_step: Callable[[float], None]) -> None:
        attempt, shots = self._failures.attempt, dict[Sample, Shot]()
        for sample in batch:
            if not self._run.latents(sample).exists():
                with attempt("input", sample):
                    shots[sample] = camera.shot(sample)
        if not shots:
            return
        with attempt("capture", *shots):
            for sample, take in zip(shots, camera.denoise(shots, on_step), strict=True):
                with attempt("capture", sample):
                    camera.keep(sample, take)

    def decode(self, darkroom: Darkroom | None, sample: Sample) -> bool:
        """Whether the sample is without a fault so far."""
        work = None
        if darkroom and sample not in self._failures:
            with self._failures.attempt("decode", sample):
                if self._apart:
                    work = self._writer.submit(darkroom.develop, sample, lambda videos, write: write(videos))
                else:
                    work = darkroom.develop(sample, self._conveyor.hand_over)
        sound = sample not in self._failures
        if work is None:
            self.backlog.finish()
            self._conclude(sample)
        else:
            self.backlog.add(sample, work)
        return sound

    def _settle(self, sample: Sample, work: Future) -> None:
        if work.exception() and not self._run.clips(sample).exists():
            with self._failures.attempt("decode", sample):
                work.result()
        else:
            work.result()  # with whole clips, an error is the run's and not this sample's
        self._conclude(sample)

    def _conclude(self, sample: Sample) -> None:
        self._failures.conclude(sample)
        self._claims.release(sample)


@contextmanager
def _one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _step_done(report: Report, done: int, batch: int, share: float) -> None:
    report(done + batch * share)
