"""Check the weights and the disk before a download or a long run, and say what is about to happen. Imports no torch."""

from trajprobe.models import weights
from trajprobe.models.catalog import MINI_WEIGHTS, Model
from trajprobe.models.needs import GB, require_disk
from trajprobe.probes.records import Settings
from trajprobe.probes.share import Share
from trajprobe.probes.source import weights_source

# In bytes. A clip is allowed more than real ones take; each also gets a picture of the rater's evidence.
_CLIP_PER_PIXEL, _EVIDENCE = 0.17, 30_000


def preflight(share: Share, machine: dict[str, str]) -> dict[str, str]:
    """The plan's lines by their headings. `machine` has those on where it will run."""
    run, plan, setup = share.run, share.plan, share.setup
    model, settings, sampling = plan.model, plan.settings, plan.settings.sampling
    to_capture = sum(not run.latents(sample).exists() for sample in share.todo.missing)
    latents, clips = sample_bytes(model, settings)
    latents, clips = latents * to_capture * setup.keep_latents, clips * len(share.todo) * share.todo.decode
    disk, source = {run.root: latents + clips}, weights_source(run, plan)
    origin = "shipped with the package" if source == MINI_WEIGHTS else str(source)
    if isinstance(source, weights.HubWeights):
        disk[source.cache] = source.bytes_to_fetch()
        origin = f"{source.repo}, {disk[source.cache] / GB:.1f} GB to download"
    advice = f"; {size_text(latents)} of that are latents, which --drop-latents deletes" if latents and clips else ""
    try:
        require_disk(disk)
    except ValueError as error:
        raise ValueError(f"{error}. The run takes {size_text(latents + clips)}{advice}") from None
    only_decoded = len(share.todo) - to_capture
    return {
        "Model": f"{model.name} ({origin})",
        **machine,
        "Video": f"{settings.size}, {sampling.frames} frames, {sampling.steps} steps, "
        f"guidance {sampling.guidance:g}, shift {sampling.shift:g}",
        "Probes": f"{settings.view} at steps {', '.join(map(str, settings.at))}"
        + (", and no further, so there are no scores" if settings.stop_after else ""),
        "Samples": f"{len(share.todo)} to {'make' if share.todo.decode else 'capture'} of {len(plan.asked)} "
        f"({settings.suite})" + (f"; {only_decoded} of them need only decoding" if only_decoded else ""),
        "Output": f"{run.root}, about {size_text(latents + clips)}{advice}",
    }


def sample_bytes(model: Model, settings: Settings) -> tuple[float, float]:
    """Of one sample's latents, and of what is made from them."""
    snapshots, frames, area = len(settings.captured), settings.sampling.frames, model.area(settings.size)
    latents = area * (frames + 3) // 4 * model.latent_values * 4
    return snapshots * latents, snapshots * (area * frames * _CLIP_PER_PIXEL + _EVIDENCE)


def size_text(size: float) -> str:
    return f"{size / GB:.1f} GB" if size >= GB else f"{max(size / 1e6, 1):.0f} MB"
