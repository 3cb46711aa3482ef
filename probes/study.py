"""A study: check it, load the model, and make whatever the run does not hold yet."""

import gc
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from trajprobe.models.fast.choice import Speed
from trajprobe.probes.collector import collector_paused
from trajprobe.probes.instances import check_instance, keep_instance
from trajprobe.probes.plan import Plan, check_resume
from trajprobe.probes.rate import rule_raters
from trajprobe.probes.records import Sample
from trajprobe.probes.schema import describe
from trajprobe.probes.store import RunFolder

if TYPE_CHECKING:
    from trajprobe.models.generator import Generator
    from trajprobe.models.resources import Offload
    from trajprobe.probes.preflight import Preflight


def check_study(
    run: RunFolder, plan: Plan, device: str | None, offload: "Offload | None", speed: Speed, console: Console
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
    with collector_paused():
        from trajprobe.probes.preflight import preflight

    checked = preflight(run, plan, len(pending), device, offload, speed)
    for heading, text in checked.summary.items():
        console.print(f"{heading:8} {text}")
    return checked


def run_study(run: RunFolder, plan: Plan, checked: "Preflight | None", console: Console, *, by_rules: bool) -> None:
    """The caller holds the run's lock. The rules rate each sample as it is made; a VLM waits for the end."""
    check_resume(run, plan.settings, plan.samples)  # another command may have begun the run since
    run.start(plan.settings)
    run.update(samples=list(dict.fromkeys([*run.record().samples, *plan.samples])))
    if checked and (pending := pending_samples(run, plan)):
        with rule_raters(run, len(pending)) if by_rules else nullcontext(lambda _: None) as rate:
            generator = _load(run, plan, checked, pending, console)
            from trajprobe.probes.loop import make_samples

            make_samples(run, plan, generator, pending, rate, console)
        del generator
        _free_memory()
    for sample, instance in plan.samples.items():
        if run.instance(sample).exists():
            keep_instance(run, sample, instance, plan)


def pending_samples(run: RunFolder, plan: Plan) -> list[Sample]:
    """Those that have failed before come last, so that they cannot keep the others from ever being tried."""
    missing = [sample for sample in plan.samples if not run.clips(sample).exists()]
    return sorted(missing, key=lambda sample: run.failure(sample).exists())


def _load(run: RunFolder, plan: Plan, checked: "Preflight", pending: list[Sample], console: Console) -> "Generator":
    with collector_paused():
        import diffusers
        import transformers

        # Importing the pipelines remarks on torchvision, which is not used. Warnings about weights must still show.
        transformers.logging.set_verbosity_error()
        from trajprobe.models.families import FAMILIES
        from trajprobe.models.generator import Generator

    transformers.logging.set_verbosity_warning()
    for library in (diffusers, transformers):
        library.utils.logging.disable_progress_bar()
    if isinstance(checked.source, Path):
        folder, revision = checked.source, plan.settings.weights
    else:
        folder = checked.source.fetch()
        revision = folder.name
    run.update(revision=revision)
    sampling, placement = plan.settings.sampling, checked.placement
    prompts = {plan.samples[sample].prompt for sample in pending}
    try:
        adapter = FAMILIES[plan.model.family].load(folder, sampling, placement.device)
        return Generator(adapter, plan.model, sampling, placement, checked.speed, prompts, console.print)
    except Exception as error:
        raise ValueError(f"cannot load {plan.model.name} from {folder}: {describe(error)}") from error


def _free_memory() -> None:
    """A local VLM may need the GPU next."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()
