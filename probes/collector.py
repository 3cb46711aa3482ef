"""A pause of the garbage collector, which would otherwise walk a run's rows or a library's objects over and over."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache


@contextmanager
def collector_paused() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@cache
def exempt_libraries() -> None:
    """For a worker, once it has imported them. They stay for good, and each collection would take half a second."""
    gc.freeze()
    atexit.register(before_exit)


def before_exit() -> None:
    """Spare Python a second's search for garbage as it ends, unless Triton would then print its objects as leaks."""
    if "triton" in sys.modules:
        gc.unfreeze()
    else:
        gc.freeze()
