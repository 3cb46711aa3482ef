"""Processes for work that holds Python's lock, and so would slow the thread that drives the model."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor

import cv2
import threadpoolctl

from trajprobe.probes.media import DECODERS

NICENESS = 10  # where cores are short, the model comes first


def worker_processes() -> ProcessPoolExecutor:
    """They start when there is work for them. Spawned, since a fork would share CUDA and the run's lock."""
    return ProcessPoolExecutor(DECODERS, multiprocessing.get_context("spawn"), _prepare)


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command to handle
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    cv2.setNumThreads(1)
    threadpoolctl.threadpool_limits(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A killed command cannot tell its workers to stop."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
