"""Check device, memory and disk before a download or a long run, and say what is about to happen."""

from dataclasses import dataclass
from pathlib import Path

from trajprobe.models import resources, weights
from trajprobe.models.catalog import MINI_WEIGHTS
from trajprobe.models.fast.choice import OFF, Speed
from trajprobe.models.fast.planning import plan_speed
from trajprobe.models.resources import GB, Offload, Placement
from trajprobe.probes.plan import Plan
from trajprobe.probes.store import RunFolder

# Per pixel of every frame of a snapshot: float32 latents take up to 0.25 bytes, and a clip is allowed 0.15.
_DISK_BYTES = 0.4


@dataclass(frozen=True)
class Preflight:
    placement: Placement
    speed: Speed
    source: Path | weights.HubWeights
    summary: dict[str, str]


def preflight(
    run: RunFolder, plan: Plan, pending: int, device: str | None, offload: Offload | None, asked: Speed
) -> Preflight:
    model, settings, sampling = plan.model, plan.settings, plan.settings.sampling
    small = plan.folder is not None and weights.is_small(plan.folder)
    width, height = model.frame_size(settings.size, model.choose_size(settings.size)[1].size)
    pixels = width * height * sampling.frames
    placement = resources.place(
        model,
        small,
        resources.choose_device(model, small, device),
        sampling.dtype,
        width * height,
        sampling.frames,
        offload,
    )
    record = run.record() if run.has_samples() else None
    earlier = [name for name in record.fast_paths.get("attention", []) if name != OFF] if record else []
    speed, paths = plan_speed(asked, placement.device, sampling.dtype, small, earlier[-1] if earlier else None)
    disk = {run.root: pending * len(settings.captured) * pixels * _DISK_BYTES}
    source = plan.folder or weights.HubWeights(settings.weights, record.revision if record else None)
    origin = "shipped with the package" if source == MINI_WEIGHTS else str(source)
    if isinstance(source, weights.HubWeights):
        disk[source.cache] = source.bytes_to_fetch()
        origin = f"{source.repo}, {disk[source.cache] / GB:.1f} GB to download"
    resources.require_disk(disk)
    summary = {
        "Model": f"{model.name} ({origin})",
        "Device": f"{placement.description}, {sampling.dtype}",
        "Speed": paths,
        "Video": f"{settings.size}, {sampling.frames} frames, {sampling.steps} steps, "
        f"guidance {sampling.guidance:g}, shift {sampling.shift:g}",
        "Probes": f"{settings.view} at steps {', '.join(map(str, settings.at))}"
        + (", and no further, so there are no scores" if settings.stop_after else ""),
        "Samples": f"{pending} to make of {len(plan.samples)} ({settings.suite})",
        "Output": f"{run.root}, about {max(disk[run.root] / GB, 0.1):.1f} GB",
    }
    return Preflight(placement, speed, source, summary)
