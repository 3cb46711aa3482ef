"""Call functions in another process. A broken extension module may end its process or hang, instead of raising."""

import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from trajprobe.models.errors import first_line

PATIENCE = 300  # seconds; a first import from a shared file system can take minutes

Ask = Callable[..., Any]


@contextmanager
def apart() -> Iterator[Ask]:
    """Gives `ask(function, *arguments)`, which raises ValueError whatever goes wrong. A lost process is replaced."""
    helper = _Helper()
    try:
        yield helper.ask
    finally:
        helper.end()


class _Helper:
    def __init__(self) -> None:
        self._running: tuple[BaseProcess, Connection] | None = None

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        process, line = self._running or self._start()
        try:
            line.send((function, arguments))
            if not line.poll(PATIENCE):
                self.end()
                raise ValueError(f"it gave no answer in {PATIENCE} s")
            answer, error = line.recv()
        except EOFError, ConnectionError:
            process.join(PATIENCE)
            self.end()
            code = process.exitcode or 0
            how = signal.strsignal(-code) if code < 0 else f"status {code}"
            raise ValueError(f"it ended its process ({how})") from None
        if error:
            if "CUDA error" in error:  # every later call in that process may repeat it
                self.end()
            raise ValueError(error)
        return answer

    def end(self) -> None:
        if self._running:
            (process, line), self._running = self._running, None
            process.kill()
            process.join()
            line.close()

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=[theirs])
        process.start()
        theirs.close()
        self._running = process, ours
        return self._running


def _serve(line: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command to handle
    os.dup2(2, 1)  # a library's remarks must not get into the command's JSON
    gc.disable()  # imports are faster without it
    with suppress(EOFError, ConnectionError):
        while True:
            function, arguments = line.recv()
            reply: tuple[Any, str | None]
            try:
                reply = function(*arguments), None
            except Exception as error:  # each library has exceptions of its own
                reply = None, _cause(error)
            line.send(reply)


def _cause(error: BaseException) -> str:
    """Diffusers and transformers wrap a failed import in a message of their own."""
    if type(error) is ValueError:
        return first_line(error) or "ValueError"
    return _cause(error.__cause__) if error.__cause__ else f"{type(error).__name__}: {first_line(error)}"
