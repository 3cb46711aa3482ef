"""Progress with an estimate: a bar on a terminal, and occasional lines in a log file."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

LOG_SECONDS = 15


def plain_console(*, stderr: bool = False) -> Console:
    """Prints names and messages as they are, with no markup."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


class Report(Protocol):
    def __call__(self, done: float, note: str = "", *, idle: bool = False) -> None:
        """`done` counts samples, fractions included. Time that is `idle` does not count towards the estimate."""


@contextmanager
def progress(console: Console, verb: str, total: int) -> Iterator[Report]:
    began = logged = reported = time.monotonic()
    last = ""
    columns = (BarColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(verb, total=total)

        def report(done: float, note: str = "", *, idle: bool = False) -> None:
            nonlocal began, logged, reported, last
            now = time.monotonic()
            began, reported = began + (now - reported) * idle, now
            left = done and f"about {timedelta(seconds=round((now - began) * (total - done) / done))} left"
            text = ", ".join(part for part in (f"{verb}: {int(done)} of {total} samples", left, note) if part)
            bar.update(task, completed=done, description=text)
            if not console.is_terminal and now - logged > LOG_SECONDS and text != last:
                console.print(text)
                logged, last = now, text

        yield report
