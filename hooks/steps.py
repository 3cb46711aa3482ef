"""Which denoising steps to probe. Steps count from 1."""

from collections.abc import Iterable
from numbers import Integral
from typing import Literal

StepChoice = Iterable[int] | Literal["all"] | None
View = Literal["x0", "noisy"]

PAPER_STEPS = (1, 2, 3, 4, 10, 20)


def choose_steps(at: StepChoice, total: int) -> list[int]:
    """The sorted steps to probe in a run of `total` steps: by default VGI-Bench's early ones and the last."""
    if at is None:
        return [step for step in PAPER_STEPS if step < total] + [total]
    if isinstance(at, str) and at == "all":
        return list(range(1, total + 1))
    steps = list(at)
    if not steps or not all(isinstance(step, Integral) for step in steps):
        raise ValueError(f"the steps to probe must be whole numbers or 'all', not {at!r}")
    if min(steps) < 1:
        raise ValueError(f"cannot probe step {min(steps)}: steps count from 1")
    if max(steps) > total:
        raise ValueError(f"cannot probe step {max(steps)}: there are only {total} steps")
    return sorted({int(step) for step in steps})
