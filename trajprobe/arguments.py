"""Lists and points as people type them on a command line."""

import re

from trajprobe.hooks.steps import StepChoice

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


def step_choice(text: str | None) -> StepChoice:
    if text is None:
        return None
    return "all" if text.strip().lower() == "all" else whole_numbers("--at", text)


def words(text: str) -> tuple[str, ...]:
    """Names between commas. A name may hold spaces."""
    return tuple(word.strip() for word in re.split(r"[,;]", text) if word.strip())
