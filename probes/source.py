"""Where a run's weights come from. All its workers, today's and later ones, load the same."""

from pathlib import Path

from trajprobe.models import weights
from trajprobe.models.catalog import MINI_WEIGHTS
from trajprobe.probes.plan import Plan
from trajprobe.probes.records import RunRecord, Settings
from trajprobe.probes.store import RunFolder


def weights_source(run: RunFolder, plan: Plan) -> Path | weights.HubWeights:
    record = run.record() if run.exists() else None
    revision = record.revision if record and record.settings == plan.settings else None
    revision = revision or (RunFolder(plan.base).record().revision if plan.base else None)
    return plan.folder or weights.HubWeights(plan.settings.weights, revision)


def fetch_weights(run: RunFolder, plan: Plan) -> Path:
    """Download them and any LoRA if need be. The first worker to have them fixes the run's revision."""
    if plan.lora:
        plan.lora.fetch()
    source = weights_source(run, plan)
    folder = source if isinstance(source, Path) else source.fetch()
    revision = plan.settings.weights if isinstance(source, Path) else folder.name
    first = {"revision": revision, "vae": weights.vae_fingerprint(folder)}
    fixed = run.change(lambda record: first if record.revision in (None, revision) else {}).revision
    return folder if fixed == revision else weights.HubWeights(plan.settings.weights, fixed).fetch()


def vae_source(record: RunRecord, settings: Settings, folder: Path | None) -> Path | weights.HubWeights:
    """For decoding alone. `folder` is the user's."""
    if record.vae is None:
        raise ValueError("this run does not record its VAE; run the command that began it, which decodes too")
    if folder:
        return folder
    if settings.model == "wan-mini":
        return MINI_WEIGHTS
    if settings.weights == record.revision:
        raise ValueError("this run was made with --weights; give that folder, or one with a copy of its vae/")
    return weights.HubWeights(settings.weights, record.revision, vae_only=True)


def fetch_vae(record: RunRecord, source: Path | weights.HubWeights) -> Path:
    """Another VAE would decode these latents too, to other clips."""
    folder = source if isinstance(source, Path) else source.fetch()
    if weights.vae_fingerprint(folder) != record.vae:
        raise ValueError(f"{folder} does not hold the VAE that this run was made with; give that as --weights")
    return folder
