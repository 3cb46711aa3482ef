"""From a user's options to a checked plan. Nothing here loads a model or writes to the run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from trajprobe.hooks.steps import StepChoice, View, choose_steps
from trajprobe.models import weights
from trajprobe.models.catalog import MINI_WEIGHTS, Model, Sampling, find_model
from trajprobe.models.lora_files import LoraChoice, check_scale, choose_lora
from trajprobe.probes.records import Ensemble, InstanceRecord, OutsideSettings, RunRecord, Sample, Settings
from trajprobe.probes.store import RunFolder
from trajprobe.probes.suites.choice import MAX_SAMPLES, SuiteChoice
from trajprobe.probes.suites.instance import Instance
from trajprobe.probes.tasks.canvas import MINI, WIDE, Canvas

MAX_STEPS = 200  # beyond this, UniPC's first timesteps round to the same integer and it loses its place
MAX_MEMBERS = 64


@dataclass(frozen=True)
class Plan:
    """`asked` lists every sample in order. Each is in `samples`, or in `faults` with what is wrong with its files.

    A branch, or the finishing of a pruned study, has a `base`: the run whose instances and weights it goes on with.
    The first `taped` steps of each sample are kept in that run, or else in this one, and are computed only once.
    """

    model: Model
    settings: Settings
    folder: Path | None  # of the weights; None for the hub
    asked: list[Sample]
    samples: dict[Sample, Instance]
    faults: dict[Sample, str]
    base: Path | None = None
    taped: int = 0
    lora: LoraChoice | None = None

    def describe(self, weights: str) -> str:
        """The model, in a plan's words."""
        return f"{self.model.name} ({weights})" + f", with the LoRA {self.settings.lora}" * bool(self.settings.lora)

    def origin(self, run: RunFolder) -> RunFolder:
        """The base, or else the plan's own run."""
        return RunFolder(self.base) if self.base else run

    @property
    def small(self) -> bool:
        return self.folder is not None and weights.is_small(self.folder)


def choose_settings(
    model: Model,
    folder: Path | None,
    suite: str,
    *,
    steps: int,
    stop_after: int | None,
    at: StepChoice,
    view: View,
    size: str | None,
    frames: int | None,
    guidance: float | None,
    shift: float | None,
    dtype: str | None,
    ensemble: int | None = None,
    ensemble_steps: int | None = None,
    layers: list[int] | Literal["all"] | None = None,
) -> Settings:
    """The makers' settings wherever the user has not chosen."""
    if not 1 <= steps <= MAX_STEPS:
        raise ValueError(f"--steps must be from 1 to {MAX_STEPS}, not {steps}")
    if stop_after is not None and not 1 <= stop_after <= steps:
        raise ValueError(f"--stop-after must be from 1 to the {steps} steps, not {stop_after}")
    if guidance is not None and not 1 <= guidance < math.inf:
        raise ValueError(f"--guidance must be 1 (none) or more, not {guidance}")
    if shift is not None and not 0 < shift < math.inf:
        raise ValueError(f"--shift must be above 0, not {shift}")
    if layers and ensemble:
        raise ValueError("--layers cannot record the steps that --ensemble plays back; give one of them")
    if isinstance(layers, list) and min(layers) < 1:
        raise ValueError("--layers count from 1")
    size, tier = model.choose_size(size)
    sampling = Sampling(
        steps=steps,
        frames=model.choose_frames(frames),
        guidance=model.choose_guidance(guidance),
        shift=shift or tier.shift,
        negative_prompt=model.negative_prompt,
        dtype=dtype or ("bfloat16" if tier.repo else "float32"),
    )
    stop_after = None if stop_after == steps else stop_after
    try:
        probed = choose_steps(at, stop_after or steps)
    except ValueError as error:
        raise ValueError(f"{error} (with --stop-after {stop_after})" if stop_after else error) from error
    if folder:
        weights.check_folder(folder, model, tier)
    identity = weights.fingerprint(folder) if folder else str(tier.repo)
    return Settings(
        model=model.name,
        weights=identity,
        size=size,
        sampling=sampling,
        at=probed,
        view=view,
        suite=suite,
        stop_after=stop_after,
        layers=sorted(layers) if isinstance(layers, list) else layers,
        ensemble=_choose_ensemble(ensemble, ensemble_steps, steps),
    )


def _choose_ensemble(members: int | None, early: int | None, steps: int) -> Ensemble | None:
    if members is None:
        if early is not None:
            raise ValueError("--ensemble-steps needs --ensemble")
        return None
    if not 2 <= members <= MAX_MEMBERS:
        raise ValueError(f"--ensemble must be from 2 to {MAX_MEMBERS}, not {members}")
    if not 1 <= (early := 1 if early is None else early) < steps:
        raise ValueError(f"--ensemble-steps must be at least 1 and fewer than the {steps} steps, not {early}")
    return Ensemble(members=members, steps=early)


def canvas_for(model: Model) -> Canvas:
    return MINI if model.small_scenes else WIDE


def make_plan(name: str, folder: Path | None, choice: SuiteChoice, seeds: list[int], **options: Any) -> Plan:
    """`options` are those of `choose_settings`."""
    model = find_model(name)
    folder = folder or (MINI_WEIGHTS if model.name == "wan-mini" else None)
    settings = choose_settings(model, folder, "", **options)  # before a suite is downloaded or read
    suite, instances = choice.instances(canvas_for(model))
    if len(instances) * len(seeds) > MAX_SAMPLES:
        raise ValueError(
            f"{len(instances)} instances with {len(seeds)} seeds are over the limit of {MAX_SAMPLES} samples"
        )
    asked = {instance.sample(seed): instance for instance in instances for seed in seeds}
    samples = {sample: one for sample, one in asked.items() if isinstance(one, Instance)}
    faults = {sample: one.error for sample, one in asked.items() if not isinstance(one, Instance)}
    return Plan(model, settings.model_copy(update={"suite": suite}), folder, list(asked), samples, faults)


def with_lora(plan: Plan, texts: list[str], scale: float | None, run: RunFolder | None = None) -> Plan:
    """With the user's LoRA, or else the model's own if it has one. A hub repository stays at the run's commit."""
    if (own := plan.model.lora) and any(text.partition("@")[0] != own for text in texts):
        raise ValueError(f"{plan.model.name} has its own LoRA; for another or a copy, give --lora to its base model")
    if not (texts := texts or list(filter(None, [own]))):
        if scale is not None:
            raise ValueError("--lora-scale needs --lora")
        return plan
    check_scale(scale := 1.0 if scale is None else scale)
    before = run.record().settings if run and run.exists() else None
    lora = choose_lora(texts, plan.model, before.lora if isinstance(before, Settings) else None)
    settings = plan.settings.model_copy(update={"lora": lora.identity, "lora_scale": scale})
    return replace(plan, settings=settings, lora=lora)


def check_resume(run: RunFolder, settings: Settings | OutsideSettings, samples: Mapping[Sample, Instance]) -> None:
    """Refuse to mix different videos in one run, or to write among someone's other files."""
    in_use = run.root.exists() and (not run.root.is_dir() or any(run.root.glob("[!.]*")))
    if not run.exists():  # asked second, since another worker may be beginning the run
        if in_use:
            raise ValueError(f"{run.root} is in use and is not a run folder; choose another --out")
        return
    record = run.record()  # refuses another program's run.json, which starting afresh would replace
    if not run.has_samples():
        return
    check_settings(run, record, settings)
    for sample, instance in each_instance(samples).items():
        if stored := run.instance_record(sample):
            check_source(run, sample, stored, instance)


def check_settings(run: RunFolder, record: RunRecord, settings: Settings | OutsideSettings) -> None:
    if type(record.settings) is not type(settings):
        raise ValueError(f"{run.root} was made by another command; choose another --out")
    old, new = _flat(record.settings), _flat(settings)
    changes = [f"{key} was {old[key]}, now {new[key]}" for key in old if old[key] != new[key]]
    if changes:
        raise ValueError(f"{run.root} was made with other settings ({'; '.join(changes)}); choose another --out")


def check_source(run: RunFolder, sample: Sample, stored: InstanceRecord, instance: Instance) -> None:
    if stored.source != instance.source:
        raise ValueError(
            f"the image or prompt of {sample.task}/{sample.instance} has changed since {run.root} was made; "
            "choose another --out"
        )


def each_instance(samples: Mapping[Sample, Instance]) -> dict[Sample, Instance]:
    """One sample of each."""
    return dict({(sample.task, sample.instance): (sample, one) for sample, one in samples.items()}.values())


def _flat(settings: Settings | OutsideSettings) -> dict[str, object]:
    fields = settings.model_dump()
    return fields.pop("sampling", {}) | fields
