"""Progress with an estimate: a bar on a terminal, and occasional lines in a log file."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

LOG_SECONDS = 15


def plain_console(*, stderr: bool = False) -> Console:
    """Prints names and messages as they are, with no markup."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress(console: Console, verb: str, total: int) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the number of samples done so far, fractions included."""
    began = logged = time.monotonic()
    columns = (BarColumn(), TextColumn("{task.description}"))
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(verb, total=total)

        def report(done: float) -> None:
            nonlocal logged
            now = time.monotonic()
            left = timedelta(seconds=round((now - began) * (total - done) / done))
            text = f"{verb}: {int(done)} of {total} samples, about {left} left"
            bar.update(task, completed=done, description=text)
            if not console.is_terminal and now - logged > LOG_SECONDS:
                console.print(text)
                logged = now

        yield report
