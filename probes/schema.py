"""What every stored record has in common."""

import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_CHUNK = 1 << 16


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def read(cls, path: Path | str) -> Self:
        try:
            return cls.model_validate_json(_content(path))
        except ValidationError as error:
            raise ValueError(f"{path} is damaged: {explain(error)}") from error

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"


def _content(path: Path | str) -> bytes:
    """A run has tens of thousands of small records, and a file object for each would double the time to read them."""
    descriptor, chunks = os.open(path, _READING), []
    try:
        while chunk := os.read(descriptor, _CHUNK):
            chunks.append(chunk)
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    finally:
        os.close(descriptor)
    return b"".join(chunks)


def explain(error: ValidationError) -> str:
    """The first problem, on one line."""
    problem = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")]))


def describe(error: Exception) -> str:
    """An error on one line. Ours are ValueErrors that explain themselves; others need their kind."""
    text = " ".join(str(error).split())
    return text if type(error) is ValueError else f"{type(error).__name__}: {text}"
