"""An instance, and the helpers with which every suite reads one."""

import hashlib
import json
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trajprobe.models.fit import Box
from trajprobe.probes.media import read_image
from trajprobe.probes.records import Criteria, InstanceRecord, Sample
from trajprobe.probes.suites.names import check_name
from trajprobe.probes.task_rules import Rules

NO_LEVEL = "no_lv"
MAX_TEXT_BYTES = 100_000
MAX_JSON_BYTES = 10_000_000
# What archivers, file servers and disks leave in a folder, besides names that begin with a dot.
CLUTTER = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


@dataclass(frozen=True)
class Instance:
    """A first frame, a prompt and what is needed to judge it. Pictures are made or read when asked for.

    `source` identifies the picture and the prompt, so that a run notices when they change under the same name.
    `solution` gives the answer away in words, and `mistake` gives the frames of a wrong answer.
    """

    task: str
    level: str
    name: str
    source: str
    prompt: str
    rubric: tuple[str, ...]
    rules: Rules | None
    first_frame: Callable[[], np.ndarray]
    final_frame: Callable[[], np.ndarray] | None = None
    reference: Callable[[], Iterable[np.ndarray]] | None = None
    criteria: Criteria = field(default_factory=Criteria)
    solution: str | None = None
    mistake: Callable[[], Iterable[np.ndarray]] | None = None

    def __post_init__(self) -> None:
        _check_names(self)

    def sample(self, seed: int) -> Sample:
        return Sample.of(self.task, self.level, self.name, seed)

    def record(self, box: Box | None) -> InstanceRecord:
        return InstanceRecord(
            source=self.source,
            prompt=self.prompt,
            rubric=self.rubric,
            rules=self.rules,
            box=box,
            criteria=self.criteria,
        )


@dataclass(frozen=True)
class Entry:
    """An instance in a folder, whose files are not read until it is chosen."""

    task: str
    level: str
    name: str
    load: Callable[[], Instance]

    def __post_init__(self) -> None:
        _check_names(self)


def _check_names(one: Instance | Entry) -> None:
    check_name("task", one.task)
    check_name("instance", one.name)


@dataclass(frozen=True)
class ImageFile:
    path: Path

    def __call__(self) -> np.ndarray:
        return read_image(self.path)


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    if path.stat().st_size > limit:
        raise ValueError(f"{path} is over the limit of {limit // 1000:,} kB")
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text


def read_json(path: Path) -> Any:
    text = read_text(path, MAX_JSON_BYTES)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error


def required_text(path: Path) -> str:
    if not (text := read_text(path)):
        raise ValueError(f"{path} is empty")
    return text


def normal_name(text: str) -> str:
    """macOS spells accents otherwise than Linux does, and a sample's noise follows its name."""
    return unicodedata.normalize("NFC", text)


def source_of(picture: bytes, prompt: str) -> str:
    return hashlib.sha256(picture + prompt.encode()).hexdigest()[:24]


def pixel_bytes(image: np.ndarray) -> bytes:
    return repr(image.shape).encode() + image.tobytes()


def absolute(path: Path) -> Path:
    """Links keep their own names."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def walk(root: Path, hidden: tuple[str, ...] = CLUTTER) -> Iterator[tuple[Path, list[str]]]:
    """Each folder from the root down, with its files' names, in order. An unreadable folder is an error.

    Links are followed, except to a folder that is reached anyway, which would count twice.
    """

    def refuse(error: OSError) -> None:
        raise error

    def repeats(folder: Path) -> bool:
        if not folder.is_symlink():
            return False
        target, top = folder.resolve(), root.resolve()
        inside = target.is_relative_to(top) and not any(one.startswith(hidden) for one in target.relative_to(top).parts)
        return inside or any(map(folder.samefile, folder.parents))

    for place, folders, names in os.walk(absolute(root), onerror=refuse, followlinks=True):
        here = Path(place)
        folders[:] = sorted(name for name in folders if not name.startswith(hidden) and not repeats(here / name))
        yield here, sorted(name for name in names if not name.startswith(hidden))
