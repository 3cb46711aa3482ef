"""Check the weights and the disk before a download or a long run, and say what is about to happen. Imports no torch."""

from trajprobe.models import weights
from trajprobe.models.catalog import MINI_WEIGHTS, Model
from trajprobe.models.needs import GB, require_disk
from trajprobe.probes.plan import Plan
from trajprobe.probes.records import Settings
from trajprobe.probes.share import Share
from trajprobe.probes.source import weights_source
from trajprobe.probes.store import RunFolder
from trajprobe.probes.tapes import tape_length

# In bytes. A clip is allowed more than real ones take; each also gets a picture of the rater's evidence.
_CLIP_PER_PIXEL, _EVIDENCE = 0.17, 30_000


def preflight(shares: list[Share], machine: dict[str, str], finished: str = "") -> dict[str, str]:
    """The plan's lines by their headings, for a study, both parts of a pruned one, or all the branches of one.

    `machine` has the lines on where it will run, and `finished` says which samples a pruned study takes further.
    """
    run, plan, decode = shares[0].run, shares[0].plan, shares[0].todo.decode
    settings, sampling = plan.settings, plan.settings.sampling
    to_make, to_capture, latents, clips = (sum(column) for column in zip(*map(_amounts, shares), strict=True))
    latents += _tape_bytes(plan, run)
    root = plan.base / "branches" if plan.base else run.root
    disk, source = {root: latents + clips}, weights_source(run, plan)
    origin = "shipped with the package" if source == MINI_WEIGHTS else str(source)
    if isinstance(source, weights.HubWeights):
        disk[source.cache] = source.bytes_to_fetch()
        origin = f"{source.repo}, {disk[source.cache] / GB:.1f} GB to download"
    advice = f"; {size_text(latents)} of that are latents, which --drop-latents deletes" if latents and clips else ""
    try:
        require_disk(disk)
    except ValueError as error:
        raise ValueError(f"{error}. The run takes {size_text(latents + clips)}{advice}") from None
    only_decoded, branches = to_make - to_capture, [one.plan.settings.branch for one in shares]
    probes = f"{settings.view} at steps {', '.join(map(str, settings.at))}"
    if settings.stop_after:
        probes += f", and then to the end for {finished}" if finished else ", and no further, so there are no scores"
    edited = ", ".join(one.name for one in branches if one and one != one.control)
    return {
        "Model": plan.describe(origin),
        **machine,
        "Video": f"{settings.size}, {sampling.frames} frames, {sampling.steps} steps, "
        f"guidance {sampling.guidance:g}, shift {sampling.shift:g}",
        **({"Branches": f"{edited}, and a control for each step"} if edited else {"Probes": probes}),
        "Samples": f"{to_make} to {'make' if decode else 'capture'} of {sum(len(one.plan.asked) for one in shares)} "
        f"({settings.suite})" + (f"; {only_decoded} of them need only decoding" if only_decoded else ""),
        "Output": f"{root}, about {size_text(latents + clips)}{advice}",
    }


def _amounts(share: Share) -> tuple[int, int, float, float]:
    """The samples to make and to capture, and the bytes of their latents and clips."""
    todo, (latents, clips) = share.todo, sample_bytes(share.plan.model, share.plan.settings)
    to_capture = sum(not share.run.latents(sample).exists() for sample in todo.missing)
    return len(todo), to_capture, latents * to_capture * share.setup.keep_latents, clips * len(todo) * todo.decode


def _tape_bytes(plan: Plan, run: RunFolder) -> float:
    """Of the steps that are on no tape yet. A step's passes give as many values as its latents have, each."""
    sampling, folder = plan.settings.sampling, plan.origin(run).tapes
    lacking = (
        sum(max(plan.taped - tape_length(folder / sample.path), 0) for sample in plan.samples) if plan.taped else 0
    )
    passes = 1 + (sampling.guidance > 1)
    return lacking * passes * _latent_bytes(plan.model, plan.settings) / (1 + (sampling.dtype != "float32"))


def _latent_bytes(model: Model, settings: Settings) -> float:
    return model.area(settings.size) * model.latent_frames(settings.sampling.frames) * model.latent_values * 4


def sample_bytes(model: Model, settings: Settings) -> tuple[float, float]:
    """Of one sample's latents, and of what is made from them."""
    snapshots, frames, area = len(settings.captured), settings.sampling.frames, model.area(settings.size)
    return snapshots * _latent_bytes(model, settings), snapshots * (area * frames * _CLIP_PER_PIXEL + _EVIDENCE)


def size_text(size: float) -> str:
    return f"{size / GB:.1f} GB" if size >= GB else f"{max(size / 1e6, 1):.0f} MB"
