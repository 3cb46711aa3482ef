"""From a user's options to a checked plan. Nothing here loads a model or writes a file."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from trajprobe.hooks.steps import StepChoice, View, choose_steps
from trajprobe.models import weights
from trajprobe.models.catalog import MINI_WEIGHTS, Model, Sampling, find_model
from trajprobe.probes import suites
from trajprobe.probes.records import Look, Sample, Settings, explain
from trajprobe.probes.store import RunFolder
from trajprobe.probes.suites import Instance
from trajprobe.probes.tasks.canvas import MINI, WIDE

MAX_STEPS = 200  # beyond this, UniPC's first timesteps round to the same integer and it loses its place
MAX_SAMPLES = 20_000


@dataclass(frozen=True)
class SuiteChoice:
    suite: str | None
    image: Path | None
    prompt: str | None
    rules: Path | None
    look: Look | None
    limit: int | None


@dataclass(frozen=True)
class Plan:
    model: Model
    settings: Settings
    folder: Path | None  # of the weights; None for the hub
    samples: dict[Sample, Instance]


def choose_settings(
    model: Model,
    folder: Path | None,
    suite: str,
    *,
    steps: int,
    at: StepChoice,
    view: View,
    size: str | None,
    frames: int | None,
    guidance: float | None,
    shift: float | None,
    dtype: str | None,
) -> Settings:
    """The makers' settings wherever the user has not chosen."""
    if not 1 <= steps <= MAX_STEPS:
        raise ValueError(f"--steps must be from 1 to {MAX_STEPS}, not {steps}")
    if guidance is not None and not 1 <= guidance < math.inf:
        raise ValueError(f"--guidance must be 1 (none) or more, not {guidance}")
    if shift is not None and not 0 < shift < math.inf:
        raise ValueError(f"--shift must be above 0, not {shift}")
    size, tier = model.choose_size(size)
    sampling = Sampling(
        steps=steps,
        frames=model.choose_frames(frames),
        guidance=guidance or model.guidance,
        shift=shift or tier.shift,
        negative_prompt=model.negative_prompt,
        dtype=dtype or ("bfloat16" if tier.repo else "float32"),
    )
    probed = choose_steps(at, steps)
    if folder:
        weights.check_folder(folder, model, tier)
    identity = weights.fingerprint(folder) if folder else str(tier.repo)
    return Settings(model=model.name, weights=identity, size=size, sampling=sampling, at=probed, view=view, suite=suite)


def make_plan(name: str, folder: Path | None, choice: SuiteChoice, seeds: list[int], **options: Any) -> Plan:
    """`options` are those of `choose_settings`."""
    model = find_model(name)
    folder = folder or (MINI_WEIGHTS if model.name == "wan-mini" else None)
    settings = choose_settings(model, folder, _suite_name(choice), **options)
    if choice.limit is not None and not 1 <= choice.limit <= MAX_SAMPLES:
        raise ValueError(f"--limit must be from 1 to {MAX_SAMPLES}, not {choice.limit}")
    instances = _instances(model, choice)
    if len(instances) * len(seeds) > MAX_SAMPLES:
        raise ValueError(
            f"{len(instances)} instances with {len(seeds)} seeds are over the limit of {MAX_SAMPLES} samples"
        )
    try:
        samples = {
            Sample(task=instance.task, level=instance.level, instance=instance.name, seed=seed): instance
            for instance in instances
            for seed in seeds
        }
    except ValidationError as error:
        raise ValueError(explain(error)) from error
    return Plan(model, settings, folder, samples)


def check_resume(run: RunFolder, plan: Plan) -> None:
    """Refuse to mix different videos in one run, or to write among someone's other files."""
    if not run.exists():
        if run.root.exists() and (not run.root.is_dir() or any(run.root.glob("[!.]*"))):
            raise ValueError(f"{run.root} is in use and is not a run folder; choose another --out")
        return
    record = run.record()  # refuses another program's run.json, which starting afresh would replace
    if not run.has_samples():
        return
    old, new = _flat(record.settings), _flat(plan.settings)
    changes = [f"{key} was {old[key]}, now {new[key]}" for key in old if old[key] != new[key]]
    if changes:
        raise ValueError(f"{run.root} was made with other settings ({'; '.join(changes)}); choose another --out")
    for sample, instance in plan.samples.items():
        stored = run.instance_record(sample)
        if stored and stored.source != instance.source:
            raise ValueError(
                f"the image or prompt of {sample.task}/{sample.instance} has changed since {run.root} was made; "
                "choose another --out"
            )


def _flat(settings: Settings) -> dict[str, object]:
    fields = settings.model_dump()
    return fields.pop("sampling") | fields


def _suite_name(choice: SuiteChoice) -> str:
    if (choice.image is None) != (choice.prompt is None):
        raise ValueError("--image and --prompt go together")
    if choice.image and choice.suite:
        raise ValueError("give --suite or --image, not both")
    if choice.image or choice.suite not in (None, "builtin"):
        if choice.look:
            raise ValueError("--look applies to the built-in suite only")
        return "custom"
    if choice.rules:
        raise ValueError("--rules applies to your own --suite or --image; built-in instances have theirs")
    return f"builtin/{choice.look or 'shaded'}"


def _instances(model: Model, choice: SuiteChoice) -> list[Instance]:
    rules = suites.read_rules(choice.rules) if choice.rules else None
    if choice.image:
        return [suites.single_image(choice.image, choice.prompt or "", rules)]
    if choice.suite and choice.suite != "builtin":
        return suites.folder_suite(Path(choice.suite), choice.limit, rules)
    canvas = MINI if model.name == "wan-mini" else WIDE
    return suites.builtin_suite(canvas, choice.look or "shaded", choice.limit or suites.PAPER_SAMPLES)
