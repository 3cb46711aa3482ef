"""A measured difference beside its tolerance, and the ways to measure one. NaN never passes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

Suspect = Literal["model", "tracing", "fast paths", "memory"]


@dataclass(frozen=True)
class Check:
    """`suspect` is what a failure points to. A check that could not be made has an `error` and no figures."""

    name: str
    suspect: Suspect
    what: str
    measured: float = math.nan
    tolerance: float = math.nan
    error: str | None = None

    @property
    def passed(self) -> bool:
        return self.measured <= self.tolerance

    def line(self) -> str:
        found = self.error or f"{self.measured:.2g}, at most {self.tolerance:.2g}"
        return f"{'ok' if self.passed else 'FAILED':8} {self.name}: {found} ({self.what})"

    def summary(self) -> dict[str, object]:
        """JSON has no NaN."""
        figures = {"measured": self.measured, "tolerance": self.tolerance}
        finite = {name: figure if math.isfinite(figure) else None for name, figure in figures.items()}
        return {"name": self.name, "passed": self.passed, **finite, "what": self.what, "error": self.error}


def worst(errors: Iterable[float]) -> float:
    """NaN if any is, or if there are none."""
    return float(np.max(list(errors) or [math.nan]))


def relative(values: torch.Tensor, reference: torch.Tensor) -> float:
    """The norm of the difference, as a share of the reference's."""
    if values.shape != reference.shape:
        raise ValueError(f"the shape is {tuple(values.shape)}, not {tuple(reference.shape)}")
    values, reference = values.cpu().double(), reference.cpu().double()
    return float((values - reference).norm() / reference.norm())


def levels(video: np.ndarray, reference: np.ndarray) -> float:
    """The root-mean-square difference in the worst frame, in levels of 255."""
    if video.shape != reference.shape:
        raise ValueError(f"the video's shape is {video.shape}, not {reference.shape}")
    pairs = zip(video, reference, strict=True)
    return worst(np.square(one.astype(np.float32) - other).mean() ** 0.5 for one, other in pairs)
