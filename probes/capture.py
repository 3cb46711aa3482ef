"""The two stages that need the model: capture a sample's snapshots, and decode them to clips."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from importlib.metadata import version

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from trajprobe.models.fast.choice import OFF
from trajprobe.models.generator import Generator, Shot
from trajprobe.models.tracing import Snapshot, trace
from trajprobe.probes.files import file_digest, whole
from trajprobe.probes.media import read_image, write_video
from trajprobe.probes.plan import Plan
from trajprobe.probes.records import ClipsRecord, Sample, SampleRecord, StepRecord
from trajprobe.probes.store import RunFolder

_LIBRARIES = ("probe-trajectory", "torch", "diffusers", "transformers", "av", "numpy")

Snapshots = dict[int, Snapshot]


def noise_seed(sample: Sample) -> int:
    """Depends on the instance and the seed alone, never on the order of work."""
    digest = hashlib.sha256(f"{sample.task}/{sample.instance}/{sample.seed}".encode()).digest()
    return int.from_bytes(digest[:6])


class Camera:
    """A loaded model that fills one run folder. One thread may capture while another decodes and writes."""

    def __init__(self, run: RunFolder, plan: Plan, generator: Generator) -> None:
        self._run, self._plan, self.generator = run, plan, generator
        device, record = generator.placement.device, run.record()
        self._versions = {name: version(name) for name in _LIBRARIES}
        self._device = "cpu" if device == "cpu" else torch.cuda.get_device_name(device)
        self._described, self._paths, self._noting = bool(record.sigmas), record.fast_paths, threading.Lock()
        if not self._paths and run.has_samples():  # made in format 1 or 2, by stock Diffusers
            self._note(dict.fromkeys([*generator.fast_paths, "decoder"], OFF))

    def shot(self, sample: Sample) -> Shot:
        return Shot(read_image(self._run.first_frame(sample)), self._plan.samples[sample].prompt, noise_seed(sample))

    def denoise(self, shots: list[Shot], on_step: Callable[[int], None]) -> list[Snapshots]:
        settings, generator = self._plan.settings, self.generator

        def after(step: int) -> None:
            on_step(step)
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
            with self._noting:
                self._run.update(sigmas=self.generator.adapter.pipe.scheduler.sigmas.tolist(), versions=self._versions)
            self._described = True
        self._note(self.generator.fast_paths)
        with whole(self._run.sample(sample), folder=True) as partial:
            (partial / "sample.json").write_bytes(record.to_bytes())
            latents = {f"step_{step}": one.latents.contiguous() for step, one in snapshots.items()}
            save_file(latents, partial / "snapshots.safetensors")

    def videos(self, sample: Sample) -> Iterator[np.ndarray]:
        """Decodes each when it is asked for."""
        folder, decoder = self._run.sample(sample), self.generator.decoder
        try:
            latents = load_file(folder / "snapshots.safetensors")
        except (SafetensorError, FileNotFoundError) as error:
            raise ValueError(f"its snapshots are damaged ({error}); delete {folder} to capture it again") from error
        steps = torch.cat([latents[f"step_{step}"] for step in self._plan.settings.captured])
        for batch in steps.split(self._plan.model.decode_batch):
            yield from decoder.batch(batch)

    def write(self, sample: Sample, videos: Iterator[np.ndarray]) -> None:
        with whole(self._run.clips(sample), folder=True) as partial:
            digests = {}
            for step, video in zip(self._plan.settings.captured, videos, strict=True):
                path = partial / self._run.clip(sample, step).name
                write_video(path, video, self._plan.model.fps)
                digests[step] = file_digest(path)
            decoder = self.generator.decoder.name
            self._note({"decoder": decoder})
            (partial / "clips.json").write_bytes(ClipsRecord(clips=digests, decoder=decoder).to_bytes())

    def _note(self, paths: dict[str, str]) -> None:
        with self._noting:
            known = self._paths
            if new := {name: way for name, way in paths.items() if way not in known.get(name, [])}:
                self._paths = known | {name: [*known.get(name, []), way] for name, way in new.items()}
                self._run.update(fast_paths=self._paths)
