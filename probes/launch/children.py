"""Workers as processes of their own, so that one's death is only its own. Their lines are printed by the parent."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Self

import cloudpickle

from trajprobe.models import plugins
from trajprobe.probes.launch.engine import News
from trajprobe.probes.schema import describe
from trajprobe.probes.share import Share
from trajprobe.probes.work import make_share

GRACE_SECONDS = 20  # to finish writing after Ctrl-C


@dataclass(frozen=True)
class _Child:
    process: BaseProcess
    line: Connection


class Children:
    """Leaving the block stops those that are still working. `failed` counts those that ended badly."""

    def __init__(self, shares: list[Share], say: Callable[[str], None]) -> None:
        self._shares, self._say, self._living, self.failed = shares, say, list[_Child](), 0

    def __enter__(self) -> Self:
        context = multiprocessing.get_context("spawn")
        for share in self._shares:
            ours, theirs = context.Pipe()
            process = context.Process(None, _work, f"worker {share.rank}", (cloudpickle.dumps(share), theirs))
            self._living.append(_Child(process, ours))
            with theirs:
                process.start()
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._living:
            child.line.close()
        for child in self._living:
            child.process.join()

    def wait(self, seconds: float) -> News:
        """Pass on what they say for this long, or until the last has ended."""
        end = time.monotonic() + seconds
        if not self._living:
            time.sleep(seconds)
        while self._living and (ready := wait([one.line for one in self._living], max(end - time.monotonic(), 0))):
            for child in [one for one in self._living if one.line in ready]:
                try:
                    self._say(f"{child.process.name}: {child.line.recv()}")
                except EOFError, ConnectionError:
                    self._bury(child)
        return News(busy=bool(self._living))

    def _bury(self, child: _Child) -> None:
        child.process.join()
        child.line.close()
        self._living.remove(child)
        code = child.process.exitcode or 0
        self.failed += bool(code)
        if code < 0:
            cause = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
            self._say(f"{child.process.name} was ended by {signal.Signals(-code).name}{cause}.")


def _work(pickled: bytes, parent: Connection) -> None:
    saying = threading.Lock()

    def say(text: str) -> None:
        with saying, suppress(OSError):
            parent.send(text)

    def interrupt(*_: object) -> None:  # Ctrl-C comes from the terminal, and again from the parent
        signal.signal(signal.SIGINT, lambda *_: None)
        raise KeyboardInterrupt

    os.set_inheritable(parent.fileno(), False)  # or a compiler that outlives this process would hide its death
    try:
        signal.signal(signal.SIGINT, interrupt)
        threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
        plugins.load()  # first, since the share may refer to their code
        make_share(cloudpickle.loads(pickled), say)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        say(f"stopped: {describe(error)}")
        sys.exit(1)


def _end_with(parent: Connection) -> None:
    """The parent says nothing. Its end of the line closes when it stops us, or is killed."""
    with suppress(EOFError, OSError):
        parent.recv()
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    time.sleep(GRACE_SECONDS)
    os._exit(130)
