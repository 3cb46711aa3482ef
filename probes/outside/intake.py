"""Copy files that were made elsewhere into a run, so that it can be moved and rated like any other."""

import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from trajprobe.probes.files import discard, file_digest, whole
from trajprobe.probes.instances import check_instance, keep_instance
from trajprobe.probes.media import DECODERS, check_file, reading
from trajprobe.probes.plan import check_resume
from trajprobe.probes.records import FINAL, ClipsRecord, Origin, OutsideSettings, Sample
from trajprobe.probes.store import RunFolder, StoredClip
from trajprobe.probes.suites.choice import MAX_SAMPLES
from trajprobe.probes.suites.instance import CLUTTER, Instance, absolute, walk
from trajprobe.probes.suites.names import check_distinct, check_text, printable


@dataclass(frozen=True)
class Found:
    instance: Instance
    files: Mapping[int, Path]  # by step

    @cached_property
    def clips(self) -> dict[int, StoredClip]:
        return {step: StoredClip(path, file_digest(path)) for step, path in self.files.items()}

    def differs(self, stored: Mapping[int, StoredClip]) -> bool:
        return any(step in stored and stored[step].digest != clip.digest for step, clip in self.clips.items())


@dataclass(frozen=True)
class Intake:
    """`samples` are all that are expected, and `found` those that have files in `folder`.

    The model is `named` if the user or the files say what it is. Otherwise its name is only the folder's.
    """

    settings: OutsideSettings
    samples: list[Sample]
    found: Mapping[Sample, Found]
    folder: Path
    strays: list[str]
    named: bool

    def check(self, run: RunFolder) -> None:
        """Find what can be found before anything is written or paid for."""
        check_text("model", self.settings.model)
        if len(self.samples) > MAX_SAMPLES:
            raise ValueError(f"{len(self.samples)} samples are over the limit of {MAX_SAMPLES}")
        for path in (path for one in self.found.values() for path in one.files.values()):
            with reading("file", path):
                check_file(path)
        self._check_run(run)
        new = {
            (sample.task, sample.instance): replace(one.instance, reference=None)  # its video is not used here
            for sample, one in self.found.items()
            if run.instance_record(sample) != one.instance.record(None)
        }
        with ThreadPoolExecutor(DECODERS) as pool:
            list(pool.map(check_instance, new.values()))

    def adopt(self, run: RunFolder) -> int:
        """Add these samples to those that the run has. Returns how many had a file that has changed since."""
        self._check_run(run)  # another command may have begun the run since
        run.start(self.settings)
        run.update(origin=self._origin([]))
        changed = 0
        for sample, one in self.found.items():
            if (known := run.instance_record(sample)) and known.source != one.instance.source:
                discard(run.instance(sample))  # results are keyed by the source, so none outlives it
            keep_instance(run, sample, one.instance, None)
            stored, clips = run.stored_clips(sample), dict(one.clips)
            if one.differs(stored):
                changed += 1
            else:  # the run's copy of a file that has since been deleted may be the only one
                given = set(_digests(clips).values())
                stays = {step: clip for step, clip in stored.items() if step != FINAL or clip.digest not in given}
                clips = {step: clip for step, clip in stays.items() if clip.path.exists()} | clips
            if _digests(stored) != _digests(clips) or not all(clip.path.exists() for clip in stored.values()):
                _copy(run, sample, clips)
        self._list(run)
        return changed

    def _origin(self, kept: list[str]) -> Origin:
        return Origin(folder=printable(str(self.folder)), strays=self.strays, kept=kept)

    def _check_run(self, run: RunFolder) -> None:
        """Two models' folders often have one name. A folder that has moved is known by its files."""
        check_resume(run, self.settings, {})
        record = run.record() if run.has_samples() else None
        check_distinct((one.task, one.instance) for one in [*(record.samples if record else []), *self.samples])
        if record and (origin := record.origin) and origin.folder != self._origin([]).folder and not self.named:
            shared = [(one, stored) for sample, one in self.found.items() if (stored := run.stored_clips(sample))]
            if not shared or any(one.differs(stored) for one, stored in shared):
                raise ValueError(
                    f"{run.root} holds files from {origin.folder}; choose another --out, "
                    f"or add --model {self.settings.model} if these are by the same model"
                )

    def _list(self, run: RunFolder) -> None:
        """What is missing is worked out afresh for the instances in hand. A part that was never begun is let go."""
        here = {(sample.task, sample.instance) for sample in self.samples}
        listed = run.record().samples
        held = [one for one in listed if run.clips(one).exists()]
        begun = {(one.task, one.level) for one in held}
        others = [one for one in listed if (one.task, one.instance) not in here and (one.task, one.level) in begun]
        kept = [one.path for one in held if (one.task, one.instance) in here and one not in self.found]
        run.update(
            samples=sorted({*held, *others, *self.samples}, key=lambda one: (one.task, one.instance, one.seed)),
            origin=self._origin(kept),
        )


def folders_below(root: Path, run: RunFolder) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files' names. Names that begin with `_` or `.` are skipped, and so is the run itself."""
    if not root.is_dir():
        raise ValueError(f"{root} is not a folder")
    if absolute(root).is_relative_to(absolute(run.root)):
        raise ValueError(f"--out must not be {root} or a folder above it")
    below = walk(root, ("_", *CLUTTER))
    return ((place, names) for place, names in below if not place.is_relative_to(absolute(run.root)))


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
        discard(run.clips(sample))
