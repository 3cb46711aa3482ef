"""The main loop: capture, decode and rate each sample in turn, skipping whatever the run already holds."""

import errno
import gc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from rich.console import Console

from trajprobe.probes.instances import check_instance, keep_instance
from trajprobe.probes.plan import Plan, check_resume
from trajprobe.probes.progress import progress
from trajprobe.probes.rate import RuleRater
from trajprobe.probes.records import Failure, Sample
from trajprobe.probes.schema import describe
from trajprobe.probes.store import RunFolder, write_whole

if TYPE_CHECKING:
    from trajprobe.models.resources import Offload
    from trajprobe.probes.capture import Camera
    from trajprobe.probes.preflight import Preflight

FAILURES_IN_A_ROW = 3


def check_study(
    run: RunFolder, plan: Plan, device: str | None, offload: "Offload | None", console: Console
) -> "Preflight | None":
    """Check everything and print the plan. Returns None if the model is not needed; torch is then never imported."""
    check_resume(run, plan.settings, plan.samples)
    if not plan.settings.suite.startswith("builtin"):
        for sample, instance in {(s.task, s.instance): (s, i) for s, i in plan.samples.items()}.values():
            stored = run.instance_record(sample) if run.has_samples() else None
            if stored is None or instance.rules not in (None, stored.rules) or instance.criteria != stored.criteria:
                check_instance(instance)
    if not (pending := pending_samples(run, plan)):
        return None
    from trajprobe.probes.preflight import preflight

    checked = preflight(run, plan, len(pending), device, offload)
    for heading, text in checked.summary.items():
        console.print(f"{heading:8} {text}")
    return checked


def run_study(run: RunFolder, plan: Plan, checked: "Preflight | None", console: Console, *, by_rules: bool) -> None:
    """The caller holds the run's lock. The rules rate each sample as it is made; a VLM waits for the end."""
    check_resume(run, plan.settings, plan.samples)  # another command may have begun the run since
    run.start(plan.settings)
    run.update(samples=list(dict.fromkeys([*run.record().samples, *plan.samples])))
    if checked and (pending := pending_samples(run, plan)):
        _make(run, plan, _load(run, plan, checked, pending), pending, RuleRater(run) if by_rules else None, console)
        _free_memory()
    for sample, instance in plan.samples.items():
        if run.instance(sample).exists():
            keep_instance(run, sample, instance, plan)


def pending_samples(run: RunFolder, plan: Plan) -> list[Sample]:
    """Those that have failed before come last, so that they cannot keep the others from ever being tried."""
    missing = [sample for sample in plan.samples if not run.clips(sample).exists()]
    return sorted(missing, key=lambda sample: run.failure(sample).exists())


def _load(run: RunFolder, plan: Plan, checked: "Preflight", pending: list[Sample]) -> "Camera":
    import diffusers
    import transformers

    for library in (diffusers, transformers):
        library.utils.logging.disable_progress_bar()
    # Importing the pipelines remarks on torchvision, which is not used. Warnings about weights must still show.
    transformers.logging.set_verbosity_error()
    from trajprobe.probes.capture import Camera

    transformers.logging.set_verbosity_warning()
    if isinstance(checked.source, Path):
        folder, revision = checked.source, plan.settings.weights
    else:
        folder = checked.source.fetch()
        revision = folder.name
    run.update(revision=revision)
    try:
        return Camera(run, plan, folder, checked.placement, {plan.samples[sample].prompt for sample in pending})
    except Exception as error:
        raise ValueError(f"cannot load {plan.model.name} from {folder}: {describe(error)}") from error


def _make(
    run: RunFolder, plan: Plan, camera: "Camera", pending: list[Sample], rater: RuleRater | None, console: Console
) -> None:
    failures = 0
    with progress(console, "Sampling", len(pending)) as report:
        for done, sample in enumerate(pending):
            keep_instance(run, sample, plan.samples[sample], plan)
            failure = _attempt(run, camera, sample, partial(_step_done, report, done, plan.settings.sampling.steps))
            failures = failures + 1 if failure else 0
            if failure:
                write_whole(run.failure(sample), failure.to_bytes())
                console.print(f"{sample.path}: {failure.stage} failed: {failure.error}")
            else:
                run.failure(sample).unlink(missing_ok=True)
                if rater:
                    rater.rate(sample)
            if failures == FAILURES_IN_A_ROW:
                console.print(f"Stopping: {failures} samples in a row have failed.")
                return
            report(done + 1)


def _free_memory() -> None:
    """A local VLM may need the GPU next."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()


def _step_done(report: Callable[[float], None], done: int, steps: int, step: int) -> None:
    report(done + step / (steps + 1))


def _attempt(run: RunFolder, camera: "Camera", sample: Sample, on_step: Callable[[int], None]) -> Failure | None:
    """The snapshots are saved before decoding starts, so a failure there costs no denoising."""
    stage: Literal["capture", "decode"] = "capture"
    try:
        if not run.sample(sample).exists():
            camera.capture(sample, on_step)
        stage = "decode"
        camera.decode(sample)
    except Exception as error:  # out of memory, NaN, a damaged file: the other samples may still succeed
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise
        camera.generator.adapter.pipe.maybe_free_model_hooks()
        return Failure(stage=stage, error=describe(error))
    return None
