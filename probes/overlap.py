"""Work that goes on beside the main loop, and can never fall far behind it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from queue import Queue
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Backlog(Generic[T]):
    """Hands each piece of work to `settle`, in order. `add` waits while more than `limit` are unsettled."""

    def __init__(self, limit: int, settle: Callable[[T, Future], None]) -> None:
        self._limit, self._settle = limit, settle
        self._open: deque[tuple[T, Future]] = deque()

    def add(self, subject: T, work: Future) -> None:
        self._open.append((subject, work))
        while self._open and (len(self._open) > self._limit or self._open[0][1].done()):
            self._settle(*self._open.popleft())

    def finish(self) -> None:
        while self._open:
            self._settle(*self._open.popleft())


def hand_over(items: Iterable[T], take: Callable[[Iterator[T]], R], pool: Executor, waiting: int) -> Future[R]:
    """Make the items in this thread while `take` gets them in the pool's, with at most `waiting` in between.

    If making one fails, `take` sees them end early, and the error is raised here.
    """
    queue: Queue[list[T]] = Queue(waiting)
    arriving = (item for (item,) in iter(queue.get, []))

    def work() -> R:
        try:
            return take(arriving)
        finally:
            deque(arriving, maxlen=0)  # or this thread would wait for room for ever

    taken = pool.submit(work)
    try:
        for item in items:
            queue.put([item])
    finally:
        queue.put([])
    return taken
