"""Copy files that were made elsewhere into a run, so that it can be moved and rated like any other."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from trajprobe.probes.instances import keep_instance
from trajprobe.probes.plan import check_resume
from trajprobe.probes.records import FINAL, ClipsRecord, OutsideSettings, RunRecord, Sample
from trajprobe.probes.store import RunFolder, StoredClip, file_digest, whole
from trajprobe.probes.suites.choice import MAX_SAMPLES
from trajprobe.probes.suites.instance import Instance, absolute, walk

MAX_FILE_BYTES = 2 * 10**9


@dataclass(frozen=True)
class Found:
    instance: Instance
    files: Mapping[int, Path]  # by step

    def clips(self) -> dict[int, StoredClip]:
        return {step: StoredClip(path, file_digest(path)) for step, path in self.files.items()}


@dataclass(frozen=True)
class Intake:
    """`samples` are all that are expected, and `found` those that have files."""

    settings: OutsideSettings
    samples: list[Sample]
    found: Mapping[Sample, Found]
    strays: list[str]

    def check(self, run: RunFolder) -> None:
        if len(self.samples) > MAX_SAMPLES:
            raise ValueError(f"{len(self.samples)} samples are over the limit of {MAX_SAMPLES}")
        for path in (path for one in self.found.values() for path in one.files.values()):
            if path.stat().st_size > MAX_FILE_BYTES:
                raise ValueError(f"{path} is over the limit of {MAX_FILE_BYTES // 10**9} GB")
        check_resume(run, self.settings, {sample: one.instance for sample, one in self.found.items()})

    def adopt(self, run: RunFolder) -> int:
        """Add these samples to those that the run has. Returns how many had a file that has changed since."""
        self.check(run)  # another command may have begun the run since
        if not run.has_samples():
            run.start(RunRecord(settings=self.settings, samples=[]))
        changed = 0
        for sample, one in self.found.items():
            keep_instance(run, sample, one.instance, None)
            stored, given = run.stored_clips(sample), one.clips()
            changed += any(step in stored and stored[step].digest != clip.digest for step, clip in given.items())
            if _digests(stored) != _digests(given) or not all(clip.path.exists() for clip in stored.values()):
                _copy(run, sample, given)
        # Which seeds an instance is missing is worked out afresh for the instances in hand.
        here = {(sample.task, sample.instance) for sample in self.samples}
        kept = [one for one in run.record().samples if (one.task, one.instance) not in here or run.clips(one).exists()]
        samples = sorted({*kept, *self.samples}, key=lambda one: (one.task, one.instance, one.seed))
        run.update(samples=samples, strays=self.strays)
        return changed


def folders_below(root: Path, run: RunFolder) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files' names. Names that begin with `_` or `.` are skipped, and so is the run itself."""
    if not root.is_dir():
        raise ValueError(f"{root} is not a folder")
    if absolute(root).is_relative_to(absolute(run.root)):
        raise ValueError(f"--out must not be {root} or a folder above it")
    return ((place, names) for place, names in walk(root, ("_", ".")) if not place.is_relative_to(absolute(run.root)))


def _digests(clips: Mapping[int, StoredClip]) -> dict[int, str]:
    return {step: clip.digest for step, clip in clips.items()}


def _copy(run: RunFolder, sample: Sample, clips: Mapping[int, StoredClip]) -> None:
    with whole(run.clips(sample), folder=True) as partial:
        names: dict[str, str] = {}  # by content: the last step is often the final video too
        for step, clip in sorted(clips.items(), reverse=True):
            if clip.digest not in names:
                stem = "final" if step == FINAL else run.clip(sample, step).stem
                names[clip.digest] = stem + clip.path.suffix.lower()
                shutil.copyfile(clip.path, partial / names[clip.digest])
        record = ClipsRecord(clips=_digests(clips), names={step: names[clip.digest] for step, clip in clips.items()})
        (partial / "clips.json").write_bytes(record.to_bytes())
        if run.clips(sample).exists():
            shutil.rmtree(run.clips(sample))
