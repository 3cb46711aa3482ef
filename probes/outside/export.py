"""Write a run's final videos under the names that VGI-Bench's own judge reads."""

import re
import shutil
from pathlib import Path

from trajprobe.probes.files import file_digest, whole
from trajprobe.probes.records import Sample, Settings
from trajprobe.probes.store import RunFolder
from trajprobe.probes.suites.names import check_name, folded


def export_videos(run: RunFolder, out: Path, name: str | None) -> tuple[int, int]:
    """Returns how many samples were written, and how many have no final video yet.

    The judge knows no seeds, so with several each becomes a model of its own.
    """
    record = run.record()
    if isinstance(record.settings, Settings) and record.settings.stop_after:
        raise ValueError(f"{run.root} has no final videos: it was made with --stop-after")
    model = re.sub(r"[^A-Za-z0-9]+", "_", name or record.settings.model).strip("_") or "model"
    several, copies = len({sample.seed for sample in record.samples}) > 1, {}
    owners: dict[str, Sample] = {}
    for sample in record.samples:
        if clip := run.stored_clips(sample).get(record.settings.final):
            number = sample.instance.removeprefix(f"{sample.task}_").removeprefix(f"{sample.level}_")
            if not re.fullmatch(r"\d+", number):
                raise ValueError(f"{sample.task}/{sample.instance} has no number for an id, which that judge needs")
            who = f"{model}_seed{sample.seed}" if several else model
            file = f"{who}_{sample.task}_{sample.level}_{number}{clip.path.suffix}"
            check_name("exported file's", file)
            if (other := owners.setdefault(folded(file), sample)) != sample:
                raise ValueError(f"{other.path} and {sample.path} would both be exported as {file}")
            path = out / who / sample.task / file
            if path.exists() and file_digest(path) != clip.digest:
                raise ValueError(f"{path} exists and is another video; choose another folder or --model")
            copies[path] = clip.checked()
    for path, source in copies.items():
        with whole(path) as partial:
            shutil.copyfile(source, partial)
    return len(copies), len(record.samples) - len(copies)
