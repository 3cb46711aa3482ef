"""The run folder: where everything lies, and its records."""

import functools
import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from json.encoder import encode_basestring_ascii
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict
lazy from filelock import BaseFileLock, FileLock

from trajprobe.probes.checksum import Mismatch, unsealed
from trajprobe.probes.files import discard, file_digest, write_whole
from trajprobe.probes.log import Log, Logged
from trajprobe.probes.records import (
    FINAL,
    FORMAT,
    SPARE,
    Branch,
    ClipsRecord,
    Failure,
    FoundClips,
    InstanceRecord,
    OutsideSettings,
    Rating,
    RunRecord,
    Sample,
    SampleRecord,
    Settings,
)
from trajprobe.probes.schema import Record
lazy from trajprobe.probes.media import IMAGE_SUFFIXES, VIDEO_SUFFIXES

_CLIP_STEM = re.compile(r"step_([0-9]+)|final")
_spell = json.JSONEncoder(sort_keys=True).encode


def rating_key(clip_digest: str, instance: InstanceRecord, rater: str) -> str:
    """A reading stays valid while the clip, the first frame, the rules and the rater are the same."""
    return rating_keys(instance, rater)(clip_digest)


def rating_keys(instance: InstanceRecord, rater: str) -> Callable[[str], str]:
    """From a clip's digest to `key_of(digest, source, rules, rater)`, with the instance's part spelled only once."""
    rules = instance.rules.model_dump() if instance.rules else None
    return functools.partial(_key_before, _spell([instance.source, rules, rater]).removeprefix("["))


def vlm_key(
    kind: Literal["state", "pair", "score"], digests: list[str], sample: Sample, instance: InstanceRecord, rater: str
) -> str:
    """A VLM's result stays valid while the clips, all it is told of the instance, and the rater are the same."""
    criteria = instance.criteria.model_dump(exclude_defaults=True)
    return key_of(
        kind, sorted(digests), sample.task, sample.instance, instance.source, instance.rubric, criteria, rater
    )


def key_of(*facts: object) -> str:
    return _key(_spell(facts))


def _key_before(rest: str, digest: str) -> str:
    return _key(f"[{encode_basestring_ascii(digest)}, {rest}")


def _key(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def clip_place(sample: Sample, step: int, name: str | None = None) -> str:
    """Places are paths within the run folder, as text. `name` is the one that clips.json gives, if any."""
    return f"{_clips_place(sample)}/{name or f'step_{step:02}.mp4'}"


def overlay_place(key: str) -> str:
    return f"evidence/{key}.jpg"


def _instance_place(sample: Sample) -> str:
    return f"instances/{sample.task}/{sample.instance}"


def _sample_place(sample: Sample) -> str:
    return f"samples/{sample.path}"


def _clips_place(sample: Sample) -> str:
    return f"clips/{sample.path}"


def _failure_place(sample: Sample) -> str:
    return f"failures/{sample.path}.json"


def _found_clips(files: list[Path]) -> FoundClips:
    paths = {
        int(named[1] or FINAL): path
        for path in sorted(files)
        if (named := _CLIP_STEM.fullmatch(path.stem)) and path.suffix in IMAGE_SUFFIXES + VIDEO_SUFFIXES
    }
    return FoundClips(
        clips={step: file_digest(path) for step, path in paths.items()},
        names={step: path.name for step, path in paths.items()},
    )


@dataclass(frozen=True)
class StoredClip:
    path: Path
    digest: str

    def checked(self) -> Path:
        """The path, once the file is known to be the one that was stored."""
        if not self.path.is_file() or file_digest(self.path) != self.digest:
            raise ValueError(lost_clips(self.path.name, self.path.parent))
        return self.path


def lost_clips(what: str, folder: Path) -> str:
    return f"{what} is missing or damaged; delete {folder} and run the command that made it"


class _Stated(Record):
    """What run.json holds in every format."""

    model_config = ConfigDict(extra="ignore")

    format: int


class RunFolder:
    """Where everything lies. docs/run-folder.md describes the layout."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._prefix = str(root / "_").removesuffix("_")
        self._log, self._current = Log(root / "readings"), False

    def exists(self) -> bool:
        return (self.root / "run.json").is_file() or (self.root / SPARE).is_file()

    def has_samples(self) -> bool:
        """Until it has, a run is bound to no settings: the command can be repeated with better ones."""
        made = (path for part in ("samples", "clips") for path in self.root.glob(f"{part}/*/*/seed*"))
        return any(path.is_dir() for path in made) or bool(self._log.files())

    def start(self, settings: Settings | OutsideSettings) -> None:
        """Unless the run has samples, begin it afresh, without what an earlier attempt prepared."""
        if self.has_samples():
            return
        for part in ("instances", "failures", "tapes"):
            discard(self.root / part)
        self.save(RunRecord(settings=settings, samples=[]))

    def record(self) -> RunRecord:
        path = self.root / "run.json"
        if not self.exists():
            raise ValueError(f"{self.root} is not a run folder: it has no run.json")
        if not path.is_file():
            raise RunRecord.damaged(path, "it is missing")
        text = path.read_bytes()
        self._check_format(text, path)
        return RunRecord.parse(text, path)

    def _check_format(self, text: bytes, path: Path) -> None:
        """A newer format may have another kind of checksum, so its number counts even where this one fails."""
        try:
            text, doubt = unsealed(text), ""
        except Mismatch:
            doubt = f". If no newer release wrote it, {RunRecord.damaged(path, 'its checksum does not match')}"
        try:
            version = _Stated.model_validate_json(text).format
        except ValueError as error:
            raise RunRecord.damaged(path, "it states no format version") from error
        if version > FORMAT:
            raise ValueError(f"{self.root} has format {version}, and this release reads up to {FORMAT}; upgrade{doubt}")

    def save(self, record: RunRecord) -> None:
        text = record.model_copy(update={"format": FORMAT}).to_bytes()
        for name in ("run.json", SPARE):
            write_whole(self.root / name, text)

    def update(self, **changes: object) -> None:
        self.change(lambda _: changes)

    def change(self, changes: Callable[[RunRecord], dict[str, Any]]) -> RunRecord:
        """Set fields of run.json from its present content, with no other worker in between."""
        with self.turn:
            before = self.record()
            if (after := before.model_copy(update={**changes(before), "format": FORMAT})) != before:
                self.save(after)
        return after

    @functools.cached_property
    def turn(self) -> BaseFileLock:
        """Held for a moment by whoever changes what all workers share."""
        return self.lock("turn")

    def lock(self, name: str) -> BaseFileLock:
        """It ends with the process that holds it, however that ends."""
        return FileLock(self.locks / name, poll_interval=0.01)

    @property
    def locks(self) -> Path:
        return self.root / ".locks"

    def instance(self, sample: Sample) -> Path:
        return self.root / _instance_place(sample)

    def instance_record(self, sample: Sample) -> InstanceRecord | None:
        """None if the instance is not kept yet."""
        if record := self._read(InstanceRecord, place := f"{_instance_place(sample)}/instance.json"):
            return record
        if not (folder := self.instance(sample)).exists():
            return None
        if (record := self._read(InstanceRecord, place)) or not folder.exists():  # it came or went just now
            return record
        raise InstanceRecord.damaged(self.root / place, "it is missing")

    def first_frame(self, sample: Sample) -> Path:
        return self.instance(sample) / "first_frame.png"

    def reference(self, sample: Sample) -> Path:
        return self.instance(sample) / "final_frame.png"

    def planted(self, sample: Sample) -> Path:
        return self.instance(sample) / "planted.mp4"

    def layers(self, sample: Sample) -> Path:
        return self.sample(sample) / "layers.safetensors"

    @property
    def tapes(self) -> Path:
        return self.root / "tapes"

    def branch(self, branch: Branch) -> RunFolder:
        return RunFolder(self.root / "branches" / branch.name)

    def branches(self) -> list[RunFolder]:
        return [run for path in sorted(self.root.glob("branches/[!.]*")) if (run := RunFolder(path)).exists()]

    @property
    def finished(self) -> RunFolder:
        """Of a pruned study: the samples that were taken to the end."""
        return RunFolder(self.root / "finished")

    def sample(self, sample: Sample) -> Path:
        return self.root / _sample_place(sample)

    def latents(self, sample: Sample) -> Path:
        return self.sample(sample) / "snapshots.safetensors"

    def sample_record(self, sample: Sample) -> SampleRecord | None:
        """None if the sample is not captured, or its record is gone."""
        return self._read(SampleRecord, f"{_sample_place(sample)}/sample.json")

    def clips(self, sample: Sample) -> Path:
        return self.root / _clips_place(sample)

    def clips_record(self, sample: Sample) -> ClipsRecord | None:
        """None until the sample is decoded. The clips outlive their record, since making them again takes a GPU."""
        if record := self._read(ClipsRecord, place := f"{_clips_place(sample)}/clips.json"):
            return record
        try:
            files = list(self.clips(sample).iterdir())
            return self._read(ClipsRecord, place) or _found_clips(files)  # the folder may have come just now
        except FileNotFoundError:
            return None

    def clip(self, sample: Sample, step: int) -> Path:
        return self.root / clip_place(sample, step)

    def stored_clips(self, sample: Sample) -> dict[int, StoredClip]:
        """By step; empty until the sample is decoded."""
        if not (record := self.clips_record(sample)):
            return {}
        return {
            step: StoredClip(self.root / clip_place(sample, step, record.names.get(step)), digest)
            for step, digest in record.clips.items()
        }

    def failure(self, sample: Sample) -> Path:
        return self.root / _failure_place(sample)

    def failure_record(self, sample: Sample) -> Failure | None:
        return self._read(Failure, _failure_place(sample))

    def overlay(self, key: str) -> Path:
        return self.root / overlay_place(key)

    @property
    def calls(self) -> Path:
        return self.root / "calls"

    def ratings(self) -> dict[str, Rating]:
        return self.newest(Rating.model_validate_json)

    def newest[L: Logged](
        self, parse: Callable[[bytes], L], parse_checked: Callable[[bytes], L] | None = None
    ) -> dict[str, L]:
        return self._log.newest(parse, parse_checked or parse)

    def log(self, key: str, rater: str, *, time: datetime | None = None, sync: bool = False, **result: Any) -> Rating:
        """`result` is one of Rating's: reading, comparison, judgement or error. `sync` waits for the disk."""
        rating = Rating(key=key, rater=rater, time=time or datetime.now(UTC), **result)
        if not self._current and self.exists() and self.record().format < FORMAT:
            self.update()  # or an older release would take this line for a damaged one, and have it deleted
        self._current = True
        self._log.append(rating, sync=sync)
        return rating

    def _read[R: Record](self, kind: type[R], place: str) -> R | None:
        """None if it is not there. To look first would be a race with the workers."""
        try:
            return kind.read(self._prefix + place)
        except FileNotFoundError, NotADirectoryError:
            return None
