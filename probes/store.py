"""The run folder. Whatever exists in it is whole: files and folders are written aside, synced, then renamed."""

import hashlib
import json
import os
import shutil
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import ValidationError

from trajprobe.probes.records import (
    FORMAT,
    ClipsRecord,
    InstanceRecord,
    OutsideSettings,
    Rating,
    RunRecord,
    Sample,
    Settings,
)

_PARTIAL = ".partial-"


@contextmanager
def whole(path: Path, *, folder: bool = False) -> Iterator[Path]:
    """Give a temporary path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{_PARTIAL}{uuid.uuid4().hex}{'' if folder else path.suffix}")
    try:
        if folder:
            partial.mkdir()
        yield partial
        for written in partial.iterdir() if folder else [partial]:
            with written.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        if folder:
            shutil.rmtree(partial, ignore_errors=True)
        else:
            partial.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    with whole(path) as partial:
        partial.write_bytes(content)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def rating_key(clip_digest: str, instance: InstanceRecord, rater: str) -> str:
    """A reading stays valid while the clip, the first frame, the rules and the rater are the same."""
    rules = instance.rules.model_dump() if instance.rules else None
    return key_of(clip_digest, instance.source, rules, rater)


def vlm_key(
    kind: Literal["state", "pair", "score"], digests: list[str], sample: Sample, instance: InstanceRecord, rater: str
) -> str:
    """A VLM's result stays valid while the clips, all it is told of the instance, and the rater are the same."""
    criteria = instance.criteria.model_dump(exclude_defaults=True)
    return key_of(
        kind, sorted(digests), sample.task, sample.instance, instance.source, instance.rubric, criteria, rater
    )


def key_of(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]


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
            if (self.root / part).exists():
                shutil.rmtree(self.root / part)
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
        self.save(self.record().model_copy(update=changes))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep a second command from changing the run. The lock ends with the process, however that ends."""
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.root / ".lock").acquire(timeout=0)
        except Timeout:
            raise ValueError(
                f"another command is working on {self.root}; wait for it, or choose another --out"
            ) from None
        with lock:
            yield

    def instance(self, sample: Sample) -> Path:
        return self.root / "instances" / sample.task / sample.instance

    def instance_record(self, sample: Sample) -> InstanceRecord | None:
        folder = self.instance(sample)
        return InstanceRecord.read(folder / "instance.json") if folder.exists() else None

    def first_frame(self, sample: Sample) -> Path:
        return self.instance(sample) / "first_frame.png"

    def reference(self, sample: Sample) -> Path:
        return self.instance(sample) / "final_frame.png"

    def sample(self, sample: Sample) -> Path:
        return self.root / "samples" / sample.path

    def clips(self, sample: Sample) -> Path:
        return self.root / "clips" / sample.path

    def clip(self, sample: Sample, step: int) -> Path:
        return self.clips(sample) / f"step_{step:02}.mp4"

    def stored_clips(self, sample: Sample) -> dict[int, StoredClip]:
        """By step; empty until the sample is decoded."""
        if not self.clips(sample).exists():
            return {}
        record = ClipsRecord.read(self.clips(sample) / "clips.json")
        return {
            step: StoredClip(self.clips(sample) / record.names.get(step, self.clip(sample, step).name), digest)
            for step, digest in record.clips.items()
        }

    def failure(self, sample: Sample) -> Path:
        return self.root / "failures" / f"{sample.path}.json"

    def overlay(self, key: str) -> Path:
        return self.root / "evidence" / f"{key}.jpg"

    @property
    def calls(self) -> Path:
        return self.root / "calls"

    def ratings(self) -> dict[str, Rating]:
        """The newest line for each key. A last line without its end was cut off by a crash, and is passed over."""
        lines = []
        for path in sorted(self.root.glob("readings/[!.]*.jsonl")):
            for number, line in enumerate(path.read_bytes().split(b"\n")[:-1], 1):
                try:
                    lines.append(Rating.model_validate_json(line))
                except ValidationError:
                    raise ValueError(f"line {number} of {path} is damaged; delete that line and rate again") from None
        return {rating.key: rating for rating in sorted(lines, key=lambda rating: rating.time)}

    def log(self, key: str, rater: str, **result: Any) -> Rating:
        """`result` is one of Rating's: reading, comparison, judgement or error."""
        rating = Rating(key=key, rater=rater, time=datetime.now(UTC), **result)
        self._log.parent.mkdir(exist_ok=True)
        with self._logging, self._log.open("ab") as file:
            file.write(rating.model_dump_json(exclude_none=True).encode() + b"\n")
        return rating
