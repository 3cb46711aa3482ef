"""One worker: load what it needs, and make samples until none is left for it. Torch is imported only then."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from trajprobe.models import loading
from trajprobe.models.needs import ram_needed
from trajprobe.models.ram import main_memory
from trajprobe.probes.collector import collector_paused, exempt_libraries
from trajprobe.probes.crew import Claims, agreed, present, this_host
from trajprobe.probes.plan import Plan, check_settings
from trajprobe.probes.progress import Report
from trajprobe.probes.rate import rule_raters
from trajprobe.probes.records import Sample
from trajprobe.probes.share import Share
from trajprobe.probes.source import fetch_weights
from trajprobe.probes.store import RunFolder
from trajprobe.probes.study import list_samples

if TYPE_CHECKING:
    from trajprobe.models.adapter import Adapter
    from trajprobe.models.generator import Generator
    from trajprobe.probes.machine import Machine

Say = Callable[[str], None]


@dataclass
class Bench:
    """What a process keeps from one run to the next. While `holds` is set, that includes the loaded model."""

    machine: Machine | None = None
    generator: Generator | None = None
    holds: bool = False

    def clear(self) -> None:
        if self.generator:
            self.generator = None
            free_memory()


def make_share(share: Share, say: Say, report: Report = lambda *_, **__: None, bench: Bench | None = None) -> None:
    """The rules rate each sample as it is made; a VLM waits for the end."""
    run, plan, setup, todo = share.run, share.plan, share.setup, share.todo
    run.record()  # a job may start long after its run was deleted
    with present(run, "worker", lambda _: check_settings(run, run.record(), plan.settings)):
        list_samples(run, plan)  # the run may have been begun afresh while this job was queued
        if left := todo.still_open(run):
            with raters(run, setup.by_rules and todo.decode, len(left)) as rate:
                _make(share, bench or Bench(), rate, say, report)
            free_memory()


def _make(share: Share, bench: Bench, rate: Callable[[Sample], None], say: Say, report: Report) -> None:
    run, plan, todo, sampling = share.run, share.plan, share.todo, share.plan.settings.sampling
    folder = fetch_weights(run, plan)
    with collector_paused():
        loading.import_quietly()
        from trajprobe.probes.capture import Camera
        from trajprobe.probes.darkroom import Darkroom
        from trajprobe.probes.loop import make_samples, works_apart

        exempt_libraries()

    prompts = {plan.samples[sample].prompt for sample in (plan.samples if bench.holds else todo.missing)}
    if bench.generator and not prompts <= bench.generator.texts.keys():
        bench.clear()
    if not (generator := bench.generator):
        with _turn_to_load(share):
            placement, speed = (machine := _settle(share, bench.machine, say)).placement, machine.speed
            generator = loading.load_generator(
                plan.model, folder, sampling, placement, speed, prompts, say, lora_merger(plan)
            )
    bench.generator = generator if bench.holds else None
    apart, darkroom = works_apart(plan.model, generator.placement.device, generator.decoder.name), None
    if todo.decode:
        keep = share.setup.keep_latents
        darkroom = Darkroom(run, plan.model, plan.settings, generator.decoder, rate, keep_latents=keep)
    claims = Claims(run, todo.order(share.rank, share.workers), partial(todo.is_open, run))
    make_samples(run, claims, Camera(run, plan, generator), darkroom, say, report, apart=apart)


def lora_merger(plan: Plan) -> Callable[[Adapter], None] | None:
    from trajprobe.models.lora import apply_lora

    return None if plan.lora is None else partial(apply_lora, choice=plan.lora, scale=plan.settings.lora_scale or 1)


def _settle(share: Share, checked: Machine | None, say: Say) -> Machine:
    """Workers time the attention back ends each for itself. All keep to the first one's choice, to round alike."""
    from trajprobe.probes.machine import fit_machine

    machine = checked or fit_machine(share)
    if (own := machine.speed.attention) and (first := agreed(share.run, "attention", own)) != own:
        machine = fit_machine(share, first)
    if machine is not checked:
        say("; ".join(machine.summary.values()))
    return machine


def _turn_to_load(share: Share) -> AbstractContextManager[object]:
    """One at a time, unless this machine's RAM holds all its workers' weights at once."""
    need = share.beside * ram_needed(share.plan.model, share.plan.settings.sampling.dtype)
    if share.beside == 1 or share.plan.small or need < main_memory().free:
        return nullcontext()
    return share.run.lock(f"shared/loading-{this_host()}").acquire(poll_interval=1)


def raters(run: RunFolder, wanted: bool, samples: int) -> AbstractContextManager[Callable[[Sample], None]]:
    return rule_raters(run, samples) if wanted else nullcontext(lambda _: None)


def free_memory() -> None:
    """A local VLM may need the GPU next."""
    from trajprobe.models.room import free_caches

    free_caches()
