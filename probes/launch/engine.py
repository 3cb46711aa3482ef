"""What a way of running workers provides, and the plainest one."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from rich.console import Console

from trajprobe.probes.collector import collector_paused
from trajprobe.probes.crew import work_has_begun, workers_present
from trajprobe.probes.progress import progress
from trajprobe.probes.share import Share
from trajprobe.probes.store import RunFolder
from trajprobe.probes.todo import Todo
from trajprobe.probes.work import Bench, make_share

_LOOKS_PER_SECOND = 200  # at samples' folders, to spare a shared file system


class Engine(ABC):
    leads = True  # the process that prints the plan, rates and reports

    @abstractmethod
    def check(self, share: Share) -> dict[str, str]:
        """Refuse what cannot work, before anything is written. Returns the plan's lines on where it will run."""

    @abstractmethod
    def make(self, share: Share, console: Console) -> None:
        """Returns when its workers have ended, well or not."""

    def has_queued(self, run: RunFolder) -> bool:
        """Whether an earlier command has left workers that may be yet to start."""
        return False

    def holding(self, wanted: bool = True) -> AbstractContextManager[None]:
        """While open, the model stays loaded from one `make` to the next, if it is in this process."""
        return nullcontext()


class ThisProcess(Engine):
    def __init__(self) -> None:
        self._bench = Bench()

    @contextmanager
    def holding(self, wanted: bool = True) -> Iterator[None]:
        self._bench.holds = wanted
        try:
            yield
        finally:
            self._bench.holds = False
            self._bench.clear()

    def check(self, share: Share) -> dict[str, str]:
        with collector_paused():
            from trajprobe.probes.machine import fit_machine

        self._bench.machine = fit_machine(share)
        return self._bench.machine.summary

    def make(self, share: Share, console: Console) -> None:
        if others := workers_present(share.run):
            console.print(f"Joining the work on {share.root}, which has {others} other worker{'s' * (others > 1)}.")
        with progress(console, "Sampling", len(share.todo)) as report:
            make_share(share, console.print, report, self._bench)
        watch(share.run, share.todo, console)


@dataclass(frozen=True)
class News:
    """Whether any of an engine's workers is still to end, and how they stand."""

    busy: bool
    note: str = ""


def _no_workers(seconds: float) -> News:
    time.sleep(seconds)
    return News(busy=False)


def watch(
    run: RunFolder, todo: Todo, console: Console, wait: Callable[[float], News] = _no_workers, *, others: bool = True
) -> None:
    """One view of all who work on these samples, whoever started them, until none does.

    `wait` passes up to so many seconds with the engine's own workers. Without `others`, it ends with those.
    """
    left, pause = list(todo.missing), 0.0
    with progress(console, "Sampling", len(todo)) as report:
        while True:
            news, working = wait(pause), workers_present(run)
            left = todo.still_open(run, left)
            if not news.busy and not (left and working and others):
                return
            note = news.note or f"{working} worker{'s' * (working != 1)}"
            report(len(todo) - len(left), note, idle=not (working and work_has_begun(run)))
            pause = max(1, len(left) / _LOOKS_PER_SECOND)
