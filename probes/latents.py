"""A sample's snapshots on disk, until they are dropped. Imports no torch."""

import hashlib
from collections.abc import Iterable

from trajprobe.probes.files import whole
from trajprobe.probes.records import FoundClips, Sample, SampleRecord
from trajprobe.probes.store import RunFolder


def write_latents(run: RunFolder, sample: Sample, record: SampleRecord, content: bytes, maps: bytes | None) -> None:
    with whole(run.sample(sample), folder=True) as partial:
        (partial / run.latents(sample).name).write_bytes(content)
        if maps:
            (partial / run.layers(sample).name).write_bytes(maps)
        signed = record.model_copy(update={"latents": hashlib.sha256(content).hexdigest()})
        (partial / "sample.json").write_bytes(signed.to_bytes())


def read_latents(run: RunFolder, sample: Sample) -> bytes:
    """Damaged latents would still decode, to a clip that the model never made."""
    record, content = run.sample_record(sample), run.latents(sample).read_bytes()
    if record and record.latents not in (None, hashlib.sha256(content).hexdigest()):
        raise damaged_latents(run, sample)
    return content


def damaged_latents(run: RunFolder, sample: Sample) -> ValueError:
    return ValueError(f"{run.latents(sample)} is damaged; delete {run.sample(sample)} to capture it again")


def droppable(run: RunFolder, samples: Iterable[Sample]) -> dict[Sample, int]:
    """The decoded samples that still have latents, and their bytes."""
    found = {}
    for sample in samples:
        try:
            size = run.latents(sample).stat().st_size
        except FileNotFoundError:
            continue
        if run.clips(sample).exists():
            found[sample] = size
    return found


def drop_latents(run: RunFolder, sample: Sample) -> None:
    """Raises ValueError, and keeps them, unless every clip is whole."""
    if isinstance(run.clips_record(sample), FoundClips | None):
        raise ValueError(f"{run.clips(sample)} has no clips.json to check its clips by")
    for clip in run.stored_clips(sample).values():
        clip.checked()
    run.latents(sample).unlink(missing_ok=True)
