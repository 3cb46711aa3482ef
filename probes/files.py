"""Files and folders that are whole or absent: they are written aside, synced, then renamed."""

import errno
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL = ".partial-"


@contextmanager
def whole(path: Path, *, folder: bool = False) -> Iterator[Path]:
    """Give a temporary path that becomes `path` only if the block succeeds.

    A file replaces an earlier one. Of two folders the first stays, since work may already rest on it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _aside(path, "" if folder else path.suffix)
    try:
        if folder:
            partial.mkdir()
        yield partial
        for written in partial.iterdir() if folder else [partial]:
            with written.open("rb+") as file:
                os.fsync(file.fileno())
        try:
            partial.replace(path)
        except OSError:
            if not (folder and path.is_dir()):
                raise
    finally:
        _remove(partial)


def write_whole(path: Path, content: bytes) -> None:
    with whole(path) as partial:
        partial.write_bytes(content)


def discard(path: Path) -> None:
    """Delete a file or folder, if it is there, such that a kill leaves no part of it under its name."""
    try:
        _remove(path.rename(_aside(path)))
    except FileNotFoundError:
        return


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _aside(path: Path, suffix: str = "") -> Path:
    return path.with_name(f"{PARTIAL}{uuid.uuid4().hex}{suffix}")


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
