"""Several processes in one run. They meet only in lock files, whose locks end with the process that holds them."""

import shutil
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from filelock import BaseFileLock, Timeout

from trajprobe.probes.files import PARTIAL, discard, write_whole
from trajprobe.probes.records import Sample
from trajprobe.probes.store import RunFolder, key_of

Role = Literal["worker", "command"]
_PLACES = ("instances/*", "instances/*/*", "samples/*/*", "clips/*/*", "failures/*/*", "evidence", "calls/**")
_CLAIMS = "shared/claims"
_REPORT_SECONDS = 600  # `report` writes at the top without being present, and never takes this long over a file


@contextmanager
def present(run: RunFolder, role: Role, enter: Callable[[bool], None] = lambda alone: None) -> Iterator[None]:
    """Be known to the others. `enter` is told whether there are none, and nobody comes or goes while it runs."""
    with run.turn:
        enter(_tidy(run))
        badge = run.lock(f"present/{role}-{uuid.uuid4().hex}")
        badge.acquire()
    try:
        yield
    finally:
        with run.turn, suppress(OSError):
            badge.release()
            Path(badge.lock_file).unlink(missing_ok=True)
            _tidy(run)


def workers_present(run: RunFolder) -> int:
    with run.turn:
        return sum(_held(run, badge) for badge in run.locks.glob("present/worker-*"))


def work_has_begun(run: RunFolder) -> bool:
    """Whether any of those present is past loading the model."""
    return (run.locks / _CLAIMS).exists()


def agreed(run: RunFolder, question: str, proposal: str) -> str:
    """The first proposal among those who are present."""
    path = run.locks / "shared" / question
    with run.turn:
        if not path.exists():
            write_whole(path, proposal.encode())
        return path.read_text()


@contextmanager
def sole_rater(run: RunFolder, waiting: Callable[[], None] | None) -> Iterator[None]:
    """So that no call is paid for twice. Without `waiting` to tell, it refuses rather than waits."""
    lock = run.lock("rating")
    if not _take(lock):
        if waiting is None:
            raise ValueError(f"another command is rating {run.root}; wait for it, or choose another --out")
        waiting()
        lock.acquire(poll_interval=1)
    try:
        yield
    finally:
        lock.release()


class Claims:
    """Hands out, in order, the samples that are still `wanted` and that no other worker has in hand."""

    def __init__(self, run: RunFolder, samples: Iterable[Sample], wanted: Callable[[Sample], bool]) -> None:
        self._run, self._wanted = run, wanted
        self._untried, self._busy = deque(samples), deque[Sample]()
        self._held: dict[Sample, BaseFileLock] = {}

    def __len__(self) -> int:
        """Those that are neither handed out nor known to be someone else's."""
        return len(self._untried)

    def take(self, most: int) -> list[Sample]:
        taken = self._from(self._untried, most)
        return taken or self._from(self._busy, most)  # their workers may have died since

    def release(self, sample: Sample) -> None:
        self._held.pop(sample).release()

    def close(self) -> None:
        for sample in list(self._held):
            self.release(sample)

    def _from(self, samples: deque[Sample], most: int) -> list[Sample]:
        taken: list[Sample] = []
        for _ in range(len(samples)):
            if len(taken) == most:
                break
            if not self._wanted(sample := samples.popleft()):
                continue
            if not _take(lock := self._run.lock(f"{_CLAIMS}/{key_of(sample.path)}")):
                self._busy.append(sample)
            elif self._wanted(sample):  # it may have been finished in between
                self._held[sample] = lock
                taken.append(sample)
            else:
                lock.release()
        return taken


def _take(lock: BaseFileLock) -> bool:
    try:
        lock.acquire(timeout=0)
    except Timeout:
        return False
    return True


def _held(run: RunFolder, badge: Path) -> bool:
    if free := _take(lock := run.lock(f"present/{badge.name}")):
        lock.release()
    return not free


def _tidy(run: RunFolder) -> bool:
    """Whether nobody is present. If so, clear up after those who were. Only the killed leave a badge behind."""
    badges = list(run.locks.glob("present/[!.]*"))
    if any(_held(run, badge) for badge in badges):
        return False
    shutil.rmtree(run.locks / "shared", ignore_errors=True)
    leftovers = [path for place in _PLACES for path in run.root.glob(f"{place}/{PARTIAL}*")] if badges else []
    for path in run.root.glob(f"{PARTIAL}*"):
        with suppress(FileNotFoundError):
            leftovers += [path] * (time.time() - path.stat().st_mtime > _REPORT_SECONDS)
    for path in leftovers:
        discard(path)
    for badge in badges:
        badge.unlink(missing_ok=True)
    return True
