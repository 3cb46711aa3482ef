"""Means with 95% intervals, for which the instance is the independent unit: its pairs and seeds are not."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

_TAIL = 0.025


def _upper(means: np.ndarray, sizes: np.ndarray, most: float) -> float:
    """The upper end of a 95% interval for the weighted mean of independent clusters' means, none above `most`.

    It is the quantile of a beta distribution with the mean and variance of their Bayesian bootstrap, with one more
    cluster, as high as can be, that happened not to be drawn. So rare events that come in clumps are covered, and no
    interval has zero width. For clusters of a single yes or no, this is exactly Clopper and Pearson's bound.
    """
    most = max(most, float(means.max()))
    if (lowest := float(means.min())) >= most:
        return most
    values = np.append((means - lowest) / (most - lowest), 1)
    weights = np.append(sizes, sizes @ sizes / sizes.sum())  # the size of the cluster of an item drawn at random
    weights = weights / weights.sum()
    mean = weights @ values
    variance = weights**2 @ (values - mean) ** 2 * len(values) / (len(values) + 1)
    worth = mean * (1 - mean) / variance - 1
    if worth <= 0:
        return most
    return lowest + (most - lowest) * float(betaincinv(worth * mean, worth * (1 - mean), 1 - _TAIL))


@dataclass(frozen=True, eq=False)
class Estimate:
    """A mean over items, ×100. `sums` and `sizes` have an entry for each instance.

    It is `counted` if each item is a yes or a no. No instance's mean could lie outside `least` to `most`.
    Items of unknown value could put the sums lower by `under` or higher by `over`, which the interval allows for.
    `cases` gives what stands behind it, for the report to show.
    """

    sums: np.ndarray
    sizes: np.ndarray
    counted: bool = True
    least: float = 0
    most: float = 1
    under: np.ndarray | float = 0
    over: np.ndarray | float = 0
    cases: Callable[[], Iterable[Any]] = tuple

    @classmethod
    def of(cls, instances: ArrayLike, values: ArrayLike | Sequence[float | None], among: int, **more: Any) -> Self:
        """From each item's instance, numbered below `among`, and its value on 0-1. None or NaN is an unknown one."""
        index, numbers = np.asarray(instances, int), np.asarray(values, float)
        sums, over = (np.bincount(index, part, among) for part in (np.nan_to_num(numbers), np.isnan(numbers)))
        return cls(sums, np.bincount(index, minlength=among), over=over, **more)

    @classmethod
    def joined(cls, parts: Sequence[Self], most: float = 1) -> Self:
        """Of the counted items of all the parts."""
        sums, sizes, over = (
            np.atleast_1d(sum(getattr(one, name) for one in parts)) for name in ("sums", "sizes", "over")
        )
        return cls(sums, sizes, most=most, over=over, cases=lambda: [case for part in parts for case in part.cases()])

    @cached_property
    def n(self) -> int:
        return int(self.sizes.sum())

    @property
    def count(self) -> int | None:
        return round(float(self.sums.sum())) if self.counted else None

    @property
    def mean(self) -> float | None:
        """On 0-1, and not rounded."""
        return float(self.sums.sum()) / self.n if self.n else None

    @property
    def percent(self) -> float | None:
        return round(100 * float(self.sums.sum()) / self.n, 1) + 0.0 if self.n else None

    @cached_property
    def ci95(self) -> tuple[float, float] | None:
        if not self.n:
            return None
        sizes = self.sizes[seen := self.sizes > 0]
        lowest, highest = (self.sums - self.under)[seen] / sizes, (self.sums + self.over)[seen] / sizes
        ends = -_upper(-lowest, sizes, -self.least), _upper(highest, sizes, self.most)
        low, high = (round(100 * float(end), 1) + 0.0 for end in ends)
        if low == high:  # only by rounding
            return max(round(low - 0.1, 1), 100.0 * self.least), min(round(high + 0.1, 1), 100.0)
        return low, high

    def paired(self, other: Self) -> tuple[Self, Self, Self]:
        """This, the other, and the other minus this: over the instances that both have, each weighing the same."""
        both = (self.sizes > 0) & (other.sizes > 0)

        def averaged(one: Self) -> Self:
            sums, over = (both * part / np.maximum(one.sizes, 1) for part in (one.sums, one.over))
            return replace(one, sums=sums, sizes=both.astype(int), counted=False, over=over)

        first, second = averaged(self), averaged(other)
        return first, second, replace(second, sums=second.sums - first.sums, least=-first.most, under=first.over)
