"""What every stored record has in common."""

import os
from pathlib import Path
from textwrap import shorten
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from trajprobe.probes.checksum import Mismatch, sealed, unsealed

_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_CHUNK = 1 << 16


class Record(BaseModel):
    """`remedy` says how to recover if one that is stored in `{folder}` is damaged."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    remedy: ClassVar[str] = "delete it"

    @classmethod
    def read(cls, path: Path | str) -> Self:
        try:
            return cls.parse(_content(path), path)
        except IsADirectoryError:
            raise cls.damaged(path, "it is a folder") from None

    @classmethod
    def parse(cls, text: bytes, path: Path | str) -> Self:
        try:
            return cls.__pydantic_validator__.validate_json(unsealed(text))
        except Mismatch as error:
            raise cls.damaged(path, str(error)) from None
        except ValidationError as error:
            raise cls.damaged(path, shorten(explain(error), 200)) from error

    @classmethod
    def damaged(cls, path: Path | str, why: str) -> ValueError:
        return ValueError(f"{path} is damaged: {why}; {cls.remedy.format(folder=Path(path).parent)}")

    def to_bytes(self) -> bytes:
        return sealed(self.model_dump_json(indent=1).encode() + b"\n")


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
