"""Work that goes on beside the main loop, and can never fall far behind it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from queue import SimpleQueue
from threading import Semaphore


class Backlog[T]:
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


class Conveyor:
    """Carries items from this thread to a pool's, with at most `waiting` on their way at any time."""

    def __init__(self, pool: Executor, waiting: int) -> None:
        self._pool, self._room = pool, Semaphore(waiting)

    def hand_over[T, R](self, items: Iterable[T], take: Callable[[Iterator[T]], R]) -> Future[R]:
        """Make the items here while `take` gets them there.

        If making one fails, `take` sees them end early, and the error is raised here.
        """
        queue: SimpleQueue[list[T]] = SimpleQueue()

        def arrive() -> Iterator[T]:
            for (item,) in iter(queue.get, []):
                self._room.release()
                yield item

        def work() -> R:
            arriving = arrive()
            try:
                return take(arriving)
            finally:
                deque(arriving, maxlen=0)  # or the room that they fill would never be free

        try:
            taken = self._pool.submit(work)
            for item in items:
                self._room.acquire()
                queue.put([item])
        finally:
            queue.put([])  # this must never wait: Ctrl-C would lose it, and `take` would not end
        return taken
