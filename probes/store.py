"""The run folder. Whatever exists in it is whole: files and folders are written aside, synced, then renamed."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from trajprobe.probes.records import FORMAT, InstanceRecord, Rating, Reading, RunRecord, Sample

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
    facts = json.dumps([clip_digest, instance.source, rules, rater], sort_keys=True)
    return hashlib.sha256(facts.encode()).hexdigest()[:32]


class RunFolder:
    """Where everything lies. docs/run-folder.md describes the layout."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._log = root / "readings" / f"{uuid.uuid4().hex}.jsonl"

    def exists(self) -> bool:
        return (self.root / "run.json").is_file()

    def has_samples(self) -> bool:
        """Until it has, a run is bound to no settings: the command can be repeated with better ones."""
        return any(any(self.root.glob(found)) for found in ("samples/*/*/seed*", "clips/*/*/seed*", "readings/*"))

    def start(self, record: RunRecord) -> None:
        """Begin a run that has no samples, without what an earlier attempt prepared under other settings."""
        for part in ("instances", "failures"):
            if (self.root / part).exists():
                shutil.rmtree(self.root / part)
        self.save(record)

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
        write_whole(self.root / "run.json", record.to_bytes())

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

    def sample(self, sample: Sample) -> Path:
        return self.root / "samples" / sample.path

    def clips(self, sample: Sample) -> Path:
        return self.root / "clips" / sample.path

    def clip(self, sample: Sample, step: int) -> Path:
        return self.clips(sample) / f"step_{step:02}.mp4"

    def failure(self, sample: Sample) -> Path:
        return self.root / "failures" / f"{sample.path}.json"

    def overlay(self, key: str) -> Path:
        return self.root / "evidence" / f"{key}.jpg"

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

    def log(self, key: str, rater: str, reading: Reading | None = None, error: str | None = None) -> Rating:
        rating = Rating(key=key, rater=rater, time=datetime.now(UTC), reading=reading, error=error)
        self._log.parent.mkdir(exist_ok=True)
        with self._log.open("ab") as file:
            file.write(rating.model_dump_json(exclude_none=True).encode() + b"\n")
        return rating
