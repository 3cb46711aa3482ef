"""Put questions to a VLM from many threads: once each, within the budget, and only while the server is answering."""

import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol
from weakref import WeakValueDictionary

from trajprobe.probes.vlm.cache import CallCache, usable
from trajprobe.probes.vlm.pictures import contact_sheet
from trajprobe.probes.vlm.questions import Question, Reply
from trajprobe.probes.vlm.transport import Busy, CallError, Message, RawReply, Refused, Rejected, Transport

ASKS = 3  # for a usable reply
BACKOFF = (1, 2, 4, 8, 16, 30)  # seconds before each retry, where the server names no time
RATE_LIMIT_TRIES = 30
LONGEST_WAIT = 600
FAILURES_IN_A_ROW = 20
QUIET_SECONDS = 30  # between two notes on retries


class Ask(Protocol):
    def __call__[R: Reply](self, question: Question[R], vote: int) -> Future[R]: ...


class Stopped(Exception):
    """The question was not answered because rating has stopped. That is no fault of its clip."""


def wait_for(asked: Sequence[Future[Any]]) -> None:
    """Wait for all. If any failed, raise its error: a real one sooner than Stopped, so that the clip is marked."""
    errors = [error for future in asked if (error := future.exception())]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, Stopped))


def replies[R: Reply](asked: Sequence[Future[R]]) -> list[R]:
    wait_for(asked)
    return [future.result() for future in asked]


@dataclass
class Usage:
    calls: int = 0
    images: int = 0
    cached: int = 0
    tokens_in: int = 0
    tokens_out: int = 0


class Caller:
    """Until the server has replied once, requests go singly, so that a bad key or model costs one call.

    A rater is `proven` if it has rated some of the run before: a rejected first request is then the clip's fault.
    `problem` says why rating was stopped, unless the user or the budget stopped it.
    """

    def __init__(
        self,
        transport: Transport,
        cache: CallCache,
        usage: Usage,
        tell: Callable[[str], None],
        *,
        sheets: bool,
        concurrency: int,
        max_calls: int | None,
        proven: bool,
    ) -> None:
        self._transport, self._cache, self._sheets, self._max_calls = transport, cache, sheets, max_calls
        self._tell, self._proven, self._quiet_until = tell, proven, 0.0
        self._pool = ThreadPoolExecutor(concurrency)
        self._lock, self._first, self._stop = threading.Lock(), threading.Lock(), threading.Event()
        self._asking: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._replied, self._failures, self._resume_at = False, 0, 0.0
        self.usage, self.out_of_budget = usage, False
        self.problem: str | None = None

    def __call__[R: Reply](self, question: Question[R], vote: int) -> Future[R]:
        return self._pool.submit(self._answer, question, vote)

    @property
    def stopped(self) -> bool:
        return self._stop.is_set()

    def stop(self, problem: str | None = None) -> None:
        self.problem = self.problem or problem
        self._stop.set()

    def close(self) -> None:
        """Wait for the requests under way: they are paid for, so their replies are kept."""
        self.stop()
        self._pool.shutdown()
        self._transport.close()

    def _answer[R: Reply](self, question: Question[R], vote: int) -> R:
        key = self._cache.key(question, vote)
        with self._lock:
            asking = self._asking.setdefault(key, threading.Lock())
        with asking:  # two clips can raise the very same question
            if (reply := self._cache.find(key, question)) is not None:
                with self._lock:
                    self.usage.cached += 1
                return reply
            try:
                reply = self._ask(key, question, vote)
            except ValueError as error:
                with self._lock:
                    self._failures += 1
                    if self._failures >= FAILURES_IN_A_ROW:
                        self.stop(f"{FAILURES_IN_A_ROW} questions in a row have failed. The last: {error}")
                raise
            self._failures = 0
            return reply

    def _ask[R: Reply](self, key: str, question: Question[R], vote: int) -> R:
        content, reminder = _content(question, self._sheets), list[str]()
        for attempt in range(ASKS):
            raw = self._send(Message(question.system, content + reminder, question.schema, int(key[:8], 16) + attempt))
            self._cache.keep(key, question, vote, raw)
            try:
                return usable(question, raw)
            except ValueError as error:
                fault = str(error)
            reminder = [f"An earlier reply could not be used ({fault}). Give just the JSON object, and keep it short."]
        raise ValueError(f"no usable reply in {ASKS} tries: {fault}")

    def _send(self, message: Message) -> RawReply:
        with self._turn():
            try:
                raw = self._send_patiently(message)
            except CallError as error:
                if isinstance(error, Refused) or not (self._replied or (self._proven and isinstance(error, Rejected))):
                    self.stop(str(error))
                if isinstance(error, Refused):
                    raise Stopped from error
                raise ValueError(str(error)) from error
            self._replied = True
        with self._lock:
            self.usage.tokens_in += raw.tokens_in
            self.usage.tokens_out += raw.tokens_out
        return raw

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._first:
            if not self._replied:
                yield
                return
        yield

    def _send_patiently(self, message: Message) -> RawReply:
        faults = limits = 0
        while True:
            self._admit(message)
            try:
                return self._transport.send(message)
            except Busy as busy:
                faults, limits = faults + (not busy.rate_limit), limits + busy.rate_limit
                if faults > len(BACKOFF) or limits > RATE_LIMIT_TRIES:
                    raise
                if (busy.wait or 0) > LONGEST_WAIT:
                    raise Refused(f"{busy} It asks to wait {busy.wait:.0f} s.") from busy
                backoff = BACKOFF[min(faults + limits, len(BACKOFF)) - 1] * random.uniform(0.75, 1)
                pause, now = max(backoff, busy.wait or 0), time.monotonic()
                with self._lock:
                    self._resume_at = max(self._resume_at, now + (busy.wait or 0))  # holds for every thread
                    if now >= self._quiet_until:
                        self._quiet_until = now + QUIET_SECONDS
                        self._tell(f"{busy} Trying again in {pause:.0f} s.")
                self._stop.wait(pause)

    def _admit(self, message: Message) -> None:
        while not self.stopped and (pause := self._resume_at - time.monotonic()) > 0:
            self._stop.wait(pause)
        with self._lock:
            if not self.stopped and self.usage.calls == self._max_calls:
                self.out_of_budget = True
                self.stop()
            if self.stopped:
                raise Stopped
            self.usage.calls += 1
            self.usage.images += sum(isinstance(part, bytes) for part in message.content)


def _content[R: Reply](question: Question[R], sheets: bool) -> list[str | bytes]:
    content: list[str | bytes] = []
    if sheets and question.pictures:
        content += ["All pictures are on this one sheet, in reading order, each under its caption.\n"]
        content += [contact_sheet(question.pictures)]
    for part in question.parts:
        if isinstance(part, str):
            content.append(f"\n{part}\n")
        else:
            content += [f"[{part.caption}]\n"] if sheets else [f"\n{part.caption}:", part.jpeg]
    return content
