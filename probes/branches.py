"""From a run and the options of `intervene` to a plan for each branch and its control. Nothing here writes."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from trajprobe.models import weights
from trajprobe.models.catalog import MINI_WEIGHTS, Model, find_model
from trajprobe.models.lora_files import LoraChoice, choose_lora
from trajprobe.probes.plan import Plan, canvas_for, each_instance
from trajprobe.probes.planting import Video, find_plants, fitted_video
from trajprobe.probes.records import Branch, RunRecord, Sample, Settings
from trajprobe.probes.store import RunFolder
from trajprobe.probes.stored_pictures import stored_instance, stored_picture
from trajprobe.probes.suites.builtin import builtin_instance
from trajprobe.probes.suites.instance import Instance
from trajprobe.probes.suites.oracle import with_solution
from trajprobe.probes.suites.vgi_tasks import ORACLE

BUILT_IN_PLANT = "wrong"
MAX_BRANCHES = 400


@dataclass(frozen=True)
class Intervention:
    """Every step is combined with every amount of noise and every frame."""

    steps: list[int]
    noise: list[float]
    frames: list[int]
    plant: str | None
    limit: int | None = None
    seeds: list[int] | None = None

    def __post_init__(self) -> None:
        if self.plant is not None and (self.noise or self.frames):
            raise ValueError("--plant replaces the whole prediction, so it takes no --noise or --frame")
        if not (self.steps or self.frames):
            raise ValueError("say after which step to branch, with --step")
        if bad := [amount for amount in self.noise if not 0 <= amount <= 1]:
            raise ValueError(f"--noise must be from 0 (none) to 1 (fresh noise), not {bad[0]:g}")
        if self.limit is not None and self.limit < 1:
            raise ValueError(f"--limit must be 1 or more, not {self.limit}")
        if (count := np.prod([len(one) or 1 for one in (self.steps, self.noise, self.frames)])) > MAX_BRANCHES:
            raise ValueError(f"{count} branches are over the limit of {MAX_BRANCHES}")

    def plans(self, run: RunFolder, folder: Path | None, lora: list[str]) -> list[Plan]:
        """The latest step comes first, so that each sample's tape is written once. A control precedes its branches."""
        record = run.record()
        settings, model = _branchable(run, record)
        self._check(settings, model)
        folder, samples, name = _weights(record, settings, folder), self._samples(run, record), self.plant
        if self.plant is not None:
            name, videos = _plants(run, self.plant, settings, each_instance(samples))
            samples = {
                one: replace(instance, mistake=video)
                for one, instance in samples.items()
                if (video := videos.get((one.task, one.instance)))
            }
        steps, amounts = sorted(self.steps or [1], reverse=True), self.noise or (None if name else 1.0,)
        edited = [
            Branch(step=step, frame=frame, noise=noise, plant=name)
            for step, frame, noise in product(steps, self.frames or (None,), amounts)
        ]
        base = Plan(model, settings, folder, list(samples), samples, {}, run.root, lora=_lora(settings, model, lora))
        return [
            replace(base, settings=_settings(settings, branch), taped=branch.step)
            for branch in dict.fromkeys(one for branch in edited for one in (branch.control, branch))
        ]

    def _check(self, settings: Settings, model: Model) -> None:
        if bad := [step for step in self.steps or [1] if not 1 <= step < settings.final]:
            raise ValueError(f"--step must be at least 1, and before the last of {settings.final} steps, not {bad[0]}")
        first, last = 1 + model.first_frame_in_latents, model.latent_frames(settings.sampling.frames)
        if bad := [frame for frame in self.frames if not first <= frame <= last]:
            raise ValueError(f"--frame must be from {first} to {last}, the latent frames being denoised, not {bad[0]}")

    def _samples(self, run: RunFolder, record: RunRecord) -> dict[Sample, Instance]:
        """Those that the run has made."""
        made = [one for one in record.samples if run.clips(one).exists() or run.sample(one).exists()]
        if lacking := sorted({*(self.seeds or ())} - {one.seed for one in made}):
            raise ValueError(f"{run.root} has no sample with seed {lacking[0]}")
        if not (made := [one for one in made if self.seeds is None or one.seed in self.seeds]):
            raise ValueError(f"{run.root} has no samples to branch yet; run the command that began it")
        named = [*{(one.task, one.instance): one for one in made}.items()][: self.limit]
        instances = {name: _stored(run, sample) for name, sample in named}
        return {one: instances[name] for one in made if (name := (one.task, one.instance)) in instances}


def _branchable(run: RunFolder, record: RunRecord) -> tuple[Settings, Model]:
    if not isinstance(settings := record.settings, Settings):
        raise ValueError(f"{run.root} holds files that were made elsewhere, whose denoising cannot be branched")
    if settings.branch or settings.pruned_at or settings.ensemble:
        kind = "an ensemble" if settings.ensemble else "a part of an experiment"
        raise ValueError(f"{run.root} is {kind}, and only a plain study can be branched")
    return settings, find_model(settings.model)


def _settings(base: Settings, branch: Branch) -> Settings:
    """It shows the prediction just before the edit and just after it, and the final video."""
    at = sorted({branch.step, branch.step + 1, base.final})
    return base.model_copy(update={"at": at, "view": "x0", "stop_after": None, "layers": None, "branch": branch})


def _weights(record: RunRecord, settings: Settings, folder: Path | None) -> Path | None:
    if folder is None and settings.weights != record.revision:
        return None
    if folder is None and settings.model != "wan-mini":
        raise ValueError("this run was made with --weights; give that folder")
    if weights.fingerprint(folder := folder or MINI_WEIGHTS) != settings.weights:
        raise ValueError(f"{folder} does not hold the weights that this run was made with, {settings.weights}")
    return folder


def _lora(settings: Settings, model: Model, texts: list[str]) -> LoraChoice | None:
    if not settings.lora:
        if texts:
            raise ValueError("this run was made without a LoRA, so its branches take none")
        return None
    if not texts and "sha256:" in settings.lora:
        raise ValueError("this run was made with --lora; give the same")
    if (found := choose_lora(texts or [settings.lora], model, settings.lora)).identity != settings.lora:
        raise ValueError(f"that is not the LoRA that this run was made with, {settings.lora}")
    return found


def _stored(run: RunFolder, sample: Sample) -> Instance:
    """The run alone says what its instances are, so their suite need not be at hand."""
    if not (record := run.instance_record(sample)) or not record.box:
        raise ValueError(f"{run.instance(sample)} is missing; run the command that made the run again")
    return stored_instance(run, sample, record)


def _mistake(stored: Instance, settings: Settings) -> Video:
    kind, _, look = settings.suite.removesuffix(ORACLE).partition("/")
    if kind != "builtin":
        raise ValueError("only the built-in suite knows wrong answers; give --plant a folder of videos")
    canvas = canvas_for(find_model(settings.model))
    drawn = builtin_instance(stored.task, stored.level, stored.name, canvas, "line" if look == "line" else "shaded")
    if (with_solution(drawn) if settings.suite.endswith(ORACLE) else drawn).source != stored.source:
        raise ValueError(f"{stored.task}/{stored.name} is no longer drawn as it was when this run was made")
    if not drawn.mistake:
        raise ValueError(f"the task {stored.task} draws no wrong answers; give --plant a folder of videos")
    return drawn.mistake


def _plants(
    run: RunFolder, plant: str, settings: Settings, instances: dict[Sample, Instance]
) -> tuple[str, dict[tuple[str, str], Video]]:
    if plant.strip().lower() == BUILT_IN_PLANT:
        return BUILT_IN_PLANT, {(one.task, one.name): _mistake(one, settings) for one in instances.values()}
    name, videos = find_plants(Path(plant), list(instances))
    for sample, video in videos.items():  # so that a bad file shows before the model is loaded
        record = run.instance_record(sample)
        assert record and record.box
        try:
            fitted_video(video, stored_picture(run.first_frame(sample)), record.box, settings.sampling.frames)
        except ValueError as error:
            raise ValueError(f"{sample.task}/{sample.instance}: {error}") from error
    return name, {(one.task, one.instance): video for one, video in videos.items()}
