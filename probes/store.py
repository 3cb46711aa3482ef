"""The run folder: where everything lies, and its records."""

import functools
import hashlib
import json
import os
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from json.encoder import encode_basestring_ascii
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from pydantic import ValidationError

from trajprobe.probes.files import discard, file_digest, write_whole
from trajprobe.probes.records import (
    FORMAT,
    ClipsRecord,
    InstanceRecord,
    OutsideSettings,
    Rating,
    RunRecord,
    Sample,
    SampleRecord,
    Settings,
)
from trajprobe.probes.schema import Record

if TYPE_CHECKING:
    from filelock import BaseFileLock

_LOG_BUFFER = 1 << 20
_spell = json.JSONEncoder(sort_keys=True).encode


class Logged(Protocol):
    """What is made of a line of the readings log."""

    @property
    def key(self) -> str: ...
    @property
    def time(self) -> datetime: ...


L = TypeVar("L", bound=Logged)
R = TypeVar("R", bound=Record)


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


@dataclass(frozen=True)
class StoredClip:
    path: Path
    digest: str

    def checked(self) -> Path:
        """The path, once the file is known to be the one that was stored."""
        if not self.path.is_file() or file_digest(self.path) != self.digest:
            raise ValueError(
                f"{self.path.name} is missing or damaged; delete {self.path.parent} and run the command that made it"
            )
        return self.path


class RunFolder:
    """Where everything lies. docs/run-folder.md describes the layout."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._prefix = str(root / "_").removesuffix("_")
        self._log = root / "readings" / f"{uuid.uuid4().hex}.jsonl"
        self._logging = threading.Lock()

    def exists(self) -> bool:
        return (self.root / "run.json").is_file()

    def has_samples(self) -> bool:
        """Until it has, a run is bound to no settings: the command can be repeated with better ones."""
        return any(any(self.root.glob(found)) for found in ("samples/*/*/seed*", "clips/*/*/seed*", "readings/*"))

    def start(self, settings: Settings | OutsideSettings) -> None:
        """Unless the run has samples, begin it afresh, without what an earlier attempt prepared."""
        if self.has_samples():
            return
        for part in ("instances", "failures"):
            discard(self.root / part)
        self.save(RunRecord(settings=settings, samples=[]))

    def record(self) -> RunRecord:
        path = self.root / "run.json"
        if not self.exists():
            raise ValueError(f"{self.root} is not a run folder: it has no run.json")
        try:
            version = int(json.loads(path.read_bytes())["format"])
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged: it states no format version") from error
        if version > FORMAT:
            raise ValueError(f"{self.root} has format {version}, and this release reads up to {FORMAT}; upgrade")
        return RunRecord.read(path)

    def save(self, record: RunRecord) -> None:
        write_whole(self.root / "run.json", record.model_copy(update={"format": FORMAT}).to_bytes())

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
    def turn(self) -> "BaseFileLock":
        """Held for a moment by whoever changes what all workers share."""
        return self.lock("turn")

    def lock(self, name: str) -> "BaseFileLock":
        """It ends with the process that holds it, however that ends."""
        from filelock import FileLock  # commands that only read need not wait for it

        return FileLock(self.locks / name, poll_interval=0.01)

    @property
    def locks(self) -> Path:
        return self.root / ".locks"

    def instance(self, sample: Sample) -> Path:
        return self.root / _instance_place(sample)

    def instance_record(self, sample: Sample) -> InstanceRecord | None:
        return self._read(InstanceRecord, _instance_place(sample), "instance.json")

    def first_frame(self, sample: Sample) -> Path:
        return self.instance(sample) / "first_frame.png"

    def reference(self, sample: Sample) -> Path:
        return self.instance(sample) / "final_frame.png"

    def sample(self, sample: Sample) -> Path:
        return self.root / _sample_place(sample)

    def latents(self, sample: Sample) -> Path:
        return self.sample(sample) / "snapshots.safetensors"

    def sample_record(self, sample: Sample) -> SampleRecord | None:
        return self._read(SampleRecord, _sample_place(sample), "sample.json")

    def clips(self, sample: Sample) -> Path:
        return self.root / _clips_place(sample)

    def clips_record(self, sample: Sample) -> ClipsRecord | None:
        return self._read(ClipsRecord, _clips_place(sample), "clips.json")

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
        return self.root / "failures" / f"{sample.path}.json"

    def overlay(self, key: str) -> Path:
        return self.root / overlay_place(key)

    @property
    def calls(self) -> Path:
        return self.root / "calls"

    def ratings(self) -> dict[str, Rating]:
        return self.newest(Rating.model_validate_json)

    def newest(self, parse: Callable[[bytes], L]) -> dict[str, L]:
        """The newest line for each key. A last line without its end was cut off by a crash, and is passed over."""
        found: dict[str, L] = {}
        for path in sorted(self.root.glob("readings/[!.]*.jsonl")):
            with path.open("rb", _LOG_BUFFER) as file:
                for number, line in enumerate(file, 1):
                    if not line.endswith(b"\n"):
                        break
                    try:
                        one = parse(line)
                    except ValidationError:
                        raise ValueError(
                            f"line {number} of {path} is damaged; delete that line and rate again"
                        ) from None
                    if one.key not in found or found[one.key].time <= one.time:
                        found[one.key] = one
        return found

    def log(self, key: str, rater: str, *, time: datetime | None = None, sync: bool = False, **result: Any) -> Rating:
        """`result` is one of Rating's: reading, comparison, judgement or error. `sync` waits for the disk."""
        rating = Rating(key=key, rater=rater, time=time or datetime.now(UTC), **result)
        self._log.parent.mkdir(exist_ok=True)
        with self._logging:
            try:
                with self._log.open("ab") as file:
                    file.write(rating.model_dump_json(exclude_none=True).encode() + b"\n")
                    if sync:
                        file.flush()
                        os.fsync(file.fileno())
            except OSError:  # a line that was cut off is passed over only while it is its file's last
                self._log = self._log.with_stem(uuid.uuid4().hex)
                raise
        return rating

    def _read(self, kind: type[R], place: str, name: str) -> R | None:
        """None if the folder is not made yet. A folder without its record is an error."""
        path = f"{self._prefix}{place}/{name}"
        try:
            return kind.read(path)
        except (FileNotFoundError, NotADirectoryError):
            if not (self.root / place).exists():
                return None
        return kind.read(path)  # a study may have put the folder there just now
