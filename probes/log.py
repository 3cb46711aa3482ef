"""The readings log: a file for each writer, with a line for each rating."""

import os
import threading
import uuid
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Protocol

from trajprobe.probes.checksum import Mismatch, checked, sealed, unsealed
from trajprobe.probes.records import Rating

_BUFFER = 1 << 20
_SHOWN_RANGES = 10
_RATE_AGAIN = "and rate or label again"


class Logged(Protocol):
    """What is made of a line."""

    @property
    def key(self) -> str: ...
    @property
    def time(self) -> datetime: ...


def line_of(rating: Rating) -> bytes:
    return sealed(rating.model_dump_json(exclude_none=True).encode() + b"\n")


class Log:
    """Reads every writer's file in `folder`, and writes to one of its own."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._own = self._fresh()

    def files(self) -> list[Path]:
        return sorted(self._folder.glob("[!.]*.jsonl"))

    def newest[L: Logged](self, parse: Callable[[bytes], L], parse_checked: Callable[[bytes], L]) -> dict[str, L]:
        """The newest line for each key. `parse_checked` gets those whose checksum shows them to be as written."""
        found: dict[str, L] = {}
        for path in self.files():
            for one in _lines(path, parse, parse_checked):
                if one.key not in found or found[one.key].time <= one.time:
                    found[one.key] = one
        return found

    def append(self, rating: Rating, *, sync: bool) -> None:
        self._folder.mkdir(exist_ok=True)
        with self._lock:
            try:
                with self._own.open("ab") as file:
                    file.write(line_of(rating))
                    if sync:
                        file.flush()
                        os.fsync(file.fileno())
            except OSError:  # a line that was cut off is passed over only while it is its file's last
                self._own = self._fresh()
                raise

    def _fresh(self) -> Path:
        return self._folder / f"{uuid.uuid4().hex}.jsonl"


def _lines[L: Logged](path: Path, parse: Callable[[bytes], L], parse_checked: Callable[[bytes], L]) -> Iterator[L]:
    """A last line without its end is being written, or was cut off by a crash, and is passed over."""
    if not path.is_file():
        raise ValueError(f"{path} is damaged: it is not a file; delete it {_RATE_AGAIN}")
    damaged, why = [], ""
    with path.open("rb", _BUFFER) as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                break
            try:
                yield parse_checked(text) if (text := checked(line)) else parse(unsealed(line))
            except ValueError as error:
                if not line.isspace():
                    damaged.append(number)
                    why = f": {error}" if isinstance(error, Mismatch) else why
    if damaged:
        those = "that line" if len(damaged) == 1 else "those lines"
        raise ValueError(f"{path} is damaged in {_listed(damaged)}{why}; delete {those} {_RATE_AGAIN}")


def _listed(numbers: list[int]) -> str:
    """Such as "lines 3, 7-9"."""
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    ranges = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    more = " and more" if len(ranges) > _SHOWN_RANGES else ""
    return f"line{'s' * (len(numbers) > 1)} {', '.join(ranges[:_SHOWN_RANGES])}{more}"
