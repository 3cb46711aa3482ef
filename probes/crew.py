"""Several processes in one run. They meet only in lock files, whose locks end with the process that holds them."""

import shutil
import socket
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
_PLACES = (
    "instances/*",
    "instances/*/*",
    "samples/*/*",
    "clips/*/*",
    "failures/*/*",
    "evidence",
    "calls/**",
    "tapes/*/*/*",
)
_CLAIMS = "shared/claims"
_STALE_SECONDS = 3600  # nobody is still writing what has not changed for this long


@contextmanager
def present(run: RunFolder, role: Role, enter: Callable[[bool], None] = lambda alone: None) -> Iterator[None]:
    """Be known to the others. `enter` is told whether there are none, and nobody comes or goes while it runs."""
    with run.turn:
        enter(_tidy(run))
        badge = run.lock(f"present/{role}-{uuid.uuid4().hex}-{this_host()}")
        badge.acquire()
    try:
        yield
    finally:
        with run.turn, suppress(OSError):
            badge.release()
            Path(badge.lock_file).unlink(missing_ok=True)
            _tidy(run)


def this_host() -> str:
    return key_of(socket.gethostname())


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
    """Hands out, in order, the samples that are still `wanted` and that no other worker has in hand.

    One that a worker died with comes last, so that it cannot keep the rest from ever being made.
    """

    def __init__(self, run: RunFolder, samples: Iterable[Sample], wanted: Callable[[Sample], bool]) -> None:
        self._run, self._wanted = run, wanted
        self._untried, self._busy = deque(samples), deque[Sample]()
        self._held: dict[Sample, BaseFileLock] = {}

    def __len__(self) -> int:
        """Those that are neither handed out nor known to be someone else's."""
        return len(self._untried)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self._untried)

    def take(self, most: int) -> list[Sample]:
        if taken := self._from(self._untried, most):
            return taken
        self._busy = deque(sorted(self._busy, key=self._taken_at))
        return self._from(self._busy, most)  # their workers may have died since

    def release(self, sample: Sample) -> None:
        self._mark(sample).unlink(missing_ok=True)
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
            lock = self._run.lock(f"{_CLAIMS}/{key_of(sample.path)}")
            if (samples is self._untried and self._taken_at(sample)) or not _take(lock):
                self._busy.append(sample)
            elif self._wanted(sample):  # it may have been finished in between
                self._held[sample] = lock
                self._mark(sample).touch()
                taken.append(sample)
            else:
                lock.release()
        return taken

    def _mark(self, sample: Sample) -> Path:
        """It is there while a worker has the sample, and stays if that dies."""
        return self._run.locks / f"taken-{key_of(sample.path)}"

    def _taken_at(self, sample: Sample) -> int:
        try:
            return self._mark(sample).stat().st_mtime_ns
        except FileNotFoundError:
            return 0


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
    # `report` writes at the top without being present, and another machine's locks may not show here.
    sure = all(badge.name.endswith(this_host()) for badge in badges)
    places = _PLACES if badges else ("evidence",)  # a rating process has no badge, and may be killed on its own
    leftovers = [path for place in places for path in run.root.glob(f"{place}/{PARTIAL}*")]
    spared = [path for path in leftovers if not (sure or _is_stale(path))]
    for path in {*leftovers, *filter(_is_stale, run.root.glob(f"{PARTIAL}*"))}.difference(spared):
        discard(path)
    for badge in () if spared else badges:
        badge.unlink(missing_ok=True)
    return True


def _is_stale(path: Path) -> bool:
    try:
        return time.time() - path.stat().st_mtime > _STALE_SECONDS
    except FileNotFoundError:
        return False
