"""The two stages that need the model: capture a sample's snapshots, and decode them to clips."""

import hashlib
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from trajprobe.models.adapter import Generator
from trajprobe.models.families import FAMILIES
from trajprobe.models.resources import Placement
from trajprobe.models.tracing import trace
from trajprobe.probes.media import read_image, write_video
from trajprobe.probes.plan import Plan
from trajprobe.probes.records import ClipsRecord, Sample, SampleRecord, StepRecord
from trajprobe.probes.store import RunFolder, file_digest, whole

_LIBRARIES = ("probe-trajectory", "torch", "diffusers", "transformers", "av", "numpy")


def noise_seed(sample: Sample) -> int:
    """Depends on the instance and the seed alone, never on the order of work."""
    digest = hashlib.sha256(f"{sample.task}/{sample.instance}/{sample.seed}".encode()).digest()
    return int.from_bytes(digest[:6])


class Camera:
    """A loaded model that fills one run folder."""

    def __init__(self, run: RunFolder, plan: Plan, weights: Path, placement: Placement, prompts: Iterable[str]) -> None:
        self._run, self._plan = run, plan
        sampling = plan.settings.sampling
        adapter = FAMILIES[plan.model.family].load(weights, sampling, placement.device)
        self.generator = Generator(adapter, plan.model, sampling, placement, prompts)
        self._versions = {name: version(name) for name in _LIBRARIES}
        self._device = "cpu" if placement.device == "cpu" else torch.cuda.get_device_name(placement.device)
        self._described = bool(run.record().sigmas)

    def capture(self, sample: Sample, on_step: Callable[[int], None]) -> None:
        run, settings, pipe = self._run, self._plan.settings, self.generator.adapter.pipe
        first_frame = read_image(run.first_frame(sample))
        with trace(pipe, settings.captured, settings.view, on_step) as trajectory:
            self.generator.generate(first_frame, self._plan.samples[sample].prompt, noise_seed(sample))
        snapshots = trajectory.snapshots()
        for step, snapshot in snapshots.items():
            if not torch.isfinite(snapshot.latents).all():
                raise ValueError(f"the latents of step {step} are not finite (NaN or infinity)")
        record = SampleRecord(
            noise_seed=noise_seed(sample),
            steps={step: StepRecord(sigma=one.sigma, expert=one.expert) for step, one in snapshots.items()},
            device=self._device,
            versions=self._versions,
        )
        if not self._described:
            run.update(sigmas=pipe.scheduler.sigmas.tolist(), versions=self._versions)
            self._described = True
        with whole(run.sample(sample), folder=True) as partial:
            (partial / "sample.json").write_bytes(record.to_bytes())
            latents = {f"step_{step}": one.latents.contiguous() for step, one in snapshots.items()}
            save_file(latents, partial / "snapshots.safetensors")

    def decode(self, sample: Sample) -> None:
        model, steps = self._plan.model, self._plan.settings.captured
        folder = self._run.sample(sample)
        try:
            latents = load_file(folder / "snapshots.safetensors")
        except (SafetensorError, FileNotFoundError) as error:
            raise ValueError(f"its snapshots are damaged ({error}); delete {folder} to capture it again") from error
        batches = torch.cat([latents[f"step_{step}"] for step in steps]).split(model.decode_batch)
        videos = (video for batch in batches for video in self.generator.adapter.decode_batch(batch))
        with whole(self._run.clips(sample), folder=True) as partial:
            digests = {}
            for step, video in zip(steps, videos, strict=True):
                path = partial / self._run.clip(sample, step).name
                write_video(path, video, model.fps)
                digests[step] = file_digest(path)
            (partial / "clips.json").write_bytes(ClipsRecord(clips=digests).to_bytes())
