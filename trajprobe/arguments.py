"""Lists and points as people type them on a command line."""

import re
from typing import Literal

_LONGEST_RANGE = 20_000


def whole_numbers(option: str, text: str) -> list[int]:
    """`0,1,2`, `0 1 2` or `0-2`, without repeats."""
    numbers: list[int] = []
    for part in re.split(r"[,;\s]+", text.strip(",; ")):
        match = re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", part)
        if not match or not 0 <= int(match[2] or match[1]) - int(match[1]) < _LONGEST_RANGE:
            raise ValueError(f"{option} takes whole numbers such as 1,2,3 or 1-3, not {text!r}")
        numbers += range(int(match[1]), int(match[2] or match[1]) + 1)
    return list(dict.fromkeys(numbers))


def fractions(option: str, text: str) -> list[float]:
    """`0.5,1` or `.5 1`, without repeats."""
    parts = re.split(r"[,;\s]+", text.strip(",; "))
    if not all(re.fullmatch(r"-?(\d+\.?\d*|\.\d+)(e-?\d+)?", part) for part in parts):
        raise ValueError(f"{option} takes numbers such as 0.5 or 0.25,0.5,1, not {text!r}")
    return list(dict.fromkeys(float(part) + 0.0 for part in parts))


def step_choice(text: str | None, option: str = "--at") -> list[int] | Literal["all"] | None:
    if text is None:
        return None
    return "all" if text.strip().lower() == "all" else whole_numbers(option, text)


def words(text: str) -> tuple[str, ...]:
    """Names between commas. A name may hold spaces."""
    return tuple(word.strip() for word in re.split(r"[,;]", text) if word.strip())
