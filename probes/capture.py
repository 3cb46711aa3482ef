"""The first stage: denoise a sample and keep its snapshots."""

import hashlib
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import torch
from safetensors.torch import save

from trajprobe.models.fast.choice import OFF
from trajprobe.models.generator import Generator, Shot
from trajprobe.models.tracing import Snapshot, trace
from trajprobe.probes.files import discard
from trajprobe.probes.instances import add_instance
from trajprobe.probes.latents import write_latents
from trajprobe.probes.media import read_image
from trajprobe.probes.notes import FastPaths
from trajprobe.probes.plan import Plan, check_settings
from trajprobe.probes.records import RunRecord, Sample, SampleRecord, StepRecord
from trajprobe.probes.store import RunFolder

_LIBRARIES = ("probe-trajectory", "torch", "diffusers", "transformers", "av", "numpy")

Snapshots = dict[int, Snapshot]


def noise_seed(sample: Sample) -> int:
    """Depends on the instance and the seed alone, never on the order of work."""
    digest = hashlib.sha256(f"{sample.task}/{sample.instance}/{sample.seed}".encode()).digest()
    return int.from_bytes(digest[:6])


class Camera:
    """A loaded model that fills one run folder."""

    def __init__(self, run: RunFolder, plan: Plan, generator: Generator) -> None:
        self._run, self._plan, self.generator = run, plan, generator
        device = generator.placement.device
        self._versions = {name: version(name) for name in _LIBRARIES}
        self._device = "cpu" if device == "cpu" else torch.cuda.get_device_name(device)
        self._described, self._paths = False, FastPaths(run)
        with run.turn:
            if not run.record().fast_paths and run.has_samples():  # made in format 1 or 2, by stock Diffusers
                self._paths.note(dict.fromkeys([*generator.fast_paths, "decoder"], OFF))

    def shot(self, sample: Sample) -> Shot:
        instance = self._plan.samples[sample]
        add_instance(self._run, sample, instance, self._plan)
        return Shot(read_image(self._run.first_frame(sample)), instance.prompt, noise_seed(sample))

    def denoise(self, shots: list[Shot], on_step: Callable[[float], None]) -> list[Snapshots]:
        """`on_step` gets the share of the work that is done."""
        settings, generator = self._plan.settings, self.generator

        def after(step: int) -> None:
            on_step(step / (settings.captured[-1] + 1))
            if step == settings.captured[-1]:
                generator.interrupt()

        with trace(generator.adapter.pipe, settings.captured, settings.view, after) as trajectory:
            generator.generate(shots)
        return trajectory.samples[: len(shots)]

    def keep(self, sample: Sample, snapshots: Snapshots) -> None:
        for step, snapshot in snapshots.items():
            if not torch.isfinite(snapshot.latents).all():
                raise ValueError(f"the latents of step {step} are not finite (NaN or infinity)")
        record = SampleRecord(
            noise_seed=noise_seed(sample),
            steps={step: StepRecord(sigma=one.sigma, expert=one.expert) for step, one in snapshots.items()},
            device=self._device,
            versions=self._versions,
            fast_paths=self.generator.fast_paths,
        )
        if not self._described:
            self._run.change(self._description)
            self._described = True
        self._paths.note(self.generator.fast_paths)
        if not self._run.latents(sample).exists():  # the run was copied without them, or they were dropped
            discard(self._run.sample(sample))
        latents = {f"step_{step}": one.latents.contiguous() for step, one in snapshots.items()}
        write_latents(self._run, sample, record, save(latents))

    def _description(self, record: RunRecord) -> dict[str, Any]:
        check_settings(self._run, record, self._plan.settings)  # where locks fail, it may have been begun afresh
        sigmas = self.generator.adapter.pipe.scheduler.sigmas.tolist()
        return {} if record.sigmas else {"sigmas": sigmas, "versions": self._versions}
