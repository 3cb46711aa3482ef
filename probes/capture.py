"""The first stage: denoise a sample and keep its snapshots."""

import hashlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from time import perf_counter
from typing import Any

import numpy as np
import torch
from safetensors.torch import save

from trajprobe.hooks.replay import Tape, joined, part
from trajprobe.models.activations import activations
from trajprobe.models.fast.choice import OFF
from trajprobe.models.generator import Generator, Shot
from trajprobe.models.shooting import Snapshots, encoded, ensemble, shoot
from trajprobe.models.steering import Edit, add_noise, plant
from trajprobe.probes.files import discard
from trajprobe.probes.instances import add_instance
from trajprobe.probes.latents import write_latents
from trajprobe.probes.layers import layers_bytes
from trajprobe.probes.media import read_frames, read_image
from trajprobe.probes.notes import FastPaths
from trajprobe.probes.plan import Plan, check_settings
from trajprobe.probes.records import RunRecord, Sample, SampleRecord, StepRecord
from trajprobe.probes.store import RunFolder
from trajprobe.probes.tapes import read_tape, write_tape

_LIBRARIES = ("probe-trajectory", "torch", "diffusers", "transformers", "av", "numpy")


@dataclass(frozen=True)
class Take:
    """One sample's denoising. The `times` are a record's, and `tape` is there if it goes beyond the stored one."""

    snapshots: Snapshots
    times: dict[str, float]
    tape: Tape | None
    maps: bytes | None


def noise_seed(sample: Sample) -> int:
    """Depends on the instance and the seed alone, never on the order of work."""
    digest = hashlib.sha256(f"{sample.task}/{sample.instance}/{sample.seed}".encode()).digest()
    return int.from_bytes(digest[:6])


def _times(ends: list[float], played: int) -> dict[str, float]:
    """From when a call began, and when each of its steps ended. The first step's time holds the call's start too."""
    if not len(steps := np.diff(ends[max(played, 1) :])):
        return {}
    return {"seconds": steps.mean(), "start": max(ends[-1] - ends[0] - steps.mean() * (len(ends) - 1 - played), 0)}


class Camera:
    """A loaded model that fills one run folder."""

    def __init__(self, run: RunFolder, plan: Plan, generator: Generator) -> None:
        self._run, self._plan, self.generator = run, plan, generator
        device = generator.placement.device
        self._versions = {name: version(name) for name in _LIBRARIES}
        self._device = "cpu" if device == "cpu" else torch.cuda.get_device_name(device)
        self._tapes = plan.origin(run).tapes
        if layers := plan.settings.layers:
            with activations(generator.adapter.pipe, None, layers):  # so that a bad choice is no sample's error
                pass
        self._described, self._paths = False, FastPaths(run)
        with run.turn:
            if not run.record().fast_paths and run.has_samples():  # made in format 1 or 2, by stock Diffusers
                self._paths.note(dict.fromkeys([*generator.fast_paths, "decoder"], OFF))

    def shot(self, sample: Sample) -> Shot:
        instance = self._plan.samples[sample]
        add_instance(self._run, sample, instance, self._plan)
        return Shot(read_image(self._run.first_frame(sample)), instance.prompt, noise_seed(sample))

    def denoise(self, shots: dict[Sample, Shot], on_step: Callable[[float], None]) -> list[Take]:
        """`on_step` gets the share of the work that is done."""
        settings, generator, taped = self._plan.settings, self.generator, self._plan.taped
        samples = [*shots, *[next(reversed(shots))] * (generator.batch - len(shots))]
        batch, last, edit = [shots[sample] for sample in samples], settings.captured[-1], self._edit(samples)
        replays = taped and not settings.layers  # a step that is played back has no activations
        tape = joined([read_tape(self._tapes / sample.path) for sample in samples]) if replays else []
        grows, ends = len(tape) < taped, [perf_counter()]
        if group := settings.ensemble:
            edit, tape = ensemble(generator, batch, group.members, taped := min(group.steps, last))
        played = min(len(tape), taped)

        def after(step: int) -> None:
            ends.append(perf_counter())
            on_step(step / (last + 1))

        pipe, layers = generator.adapter.pipe, settings.layers
        with activations(pipe, settings.at, layers) if layers else nullcontext() as maps:
            each = shoot(generator, batch, settings.captured, settings.view, after, edit=edit, tape=tape, taped=taped)
        times = {name: seconds / len(batch) for name, seconds in _times(ends, played).items()}
        return [
            Take(
                snapshots,
                times,
                part(tape, row, len(batch)) if grows else None,
                layers_bytes(maps.samples[row], maps.layers) if maps else None,
            )
            for row, snapshots in enumerate(each[: len(shots)])
        ]

    def _edit(self, samples: list[Sample]) -> Edit | None:
        if not (branch := self._plan.settings.branch):
            return None
        steps = range(branch.step, self._plan.settings.final if branch.frame else branch.step + 1)
        if branch.plant:
            paths = [self._run.planted(sample) for sample in samples]
            videos = {path: encoded(self.generator, np.stack([*read_frames(path)])) for path in set(paths)}
            return plant({branch.step: torch.cat([videos[path] for path in paths])})
        if branch.noise is None:
            return Edit(steps)
        return add_noise(steps, branch.noise, [noise_seed(sample) for sample in samples], branch.frame)

    def keep(self, sample: Sample, take: Take) -> None:
        snapshots = take.snapshots
        for step, snapshot in snapshots.items():
            if not torch.isfinite(snapshot.latents).all():
                raise ValueError(f"the latents of step {step} are not finite (NaN or infinity)")
        record = SampleRecord(
            noise_seed=noise_seed(sample),
            steps={step: StepRecord(sigma=one.sigma, expert=one.expert) for step, one in snapshots.items()},
            device=self._device,
            versions=self._versions,
            fast_paths=self.generator.fast_paths,
            seconds=take.times.get("seconds"),
            start=take.times.get("start"),
        )
        if not self._described:
            self._run.change(self._description)
            self._described = True
        self._paths.note(self.generator.fast_paths)
        if not self._run.latents(sample).exists():  # the run was copied without them, or they were dropped
            discard(self._run.sample(sample))
        latents = {f"step_{step}": one.latents.contiguous() for step, one in snapshots.items()}
        if take.tape:
            write_tape(self._tapes / sample.path, take.tape)
        write_latents(self._run, sample, record, save(latents), take.maps)

    def _description(self, record: RunRecord) -> dict[str, Any]:
        check_settings(self._run, record, self._plan.settings)  # where locks fail, it may have been begun afresh
        sigmas = self.generator.adapter.pipe.scheduler.sigmas.tolist()
        return {} if record.sigmas else {"sigmas": sigmas, "versions": self._versions}
