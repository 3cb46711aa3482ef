"""Means with 95% intervals, for which the instance is the independent unit: its pairs and seeds are not."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

_TAIL = 0.025


def bounds(means: np.ndarray, sizes: np.ndarray, least: float = 0, most: float = 1) -> tuple[float, float]:
    """A 95% interval for the weighted mean of independent clusters' means, which lie between `least` and `most`.

    Each end allows for one more cluster, as extreme as can be, that happened not to be drawn. So rare events that
    come in clumps are covered, and no interval has zero width. For clusters of a single yes or no, this is exactly
    Clopper and Pearson's interval.
    """
    return -_upper(-means, sizes, -least), _upper(means, sizes, most)


def _upper(means: np.ndarray, sizes: np.ndarray, most: float) -> float:
    """The quantile of a beta distribution with the mean and variance of the clusters' Bayesian bootstrap."""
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
    `cases` gives what stands behind it, for the report to show.
    """

    sums: np.ndarray
    sizes: np.ndarray
    counted: bool = True
    least: float = 0
    most: float = 1
    cases: Callable[[], Iterable[Any]] = tuple

    @classmethod
    def of(cls, instances: ArrayLike, values: ArrayLike, among: int, **more: Any) -> Self:
        """From each item's instance, numbered below `among`, and its value on 0-1."""
        index = np.asarray(instances, int)
        return cls(np.bincount(index, np.asarray(values, float), among), np.bincount(index, minlength=among), **more)

    @classmethod
    def joined(cls, parts: Sequence[Self], most: float = 1) -> Self:
        """Of the counted items of all the parts."""
        sums, sizes = (np.atleast_1d(sum(getattr(part, name) for part in parts)) for name in ("sums", "sizes"))
        return cls(sums, sizes, most=most, cases=lambda: [case for part in parts for case in part.cases()])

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
        means = self.sums[seen] / sizes
        ends = bounds(means, sizes, min(self.least, means.min()), max(self.most, means.max()))
        low, high = (round(100 * float(end), 1) + 0.0 for end in ends)
        if low == high:  # only by rounding
            return max(round(low - 0.1, 1), 100.0 * self.least), min(round(high + 0.1, 1), 100.0)
        return low, high

    def paired(self, other: Self) -> tuple[Self, Self, Self]:
        """This, the other, and the other minus this: over the instances that both have, each weighing the same."""
        both = (self.sizes > 0) & (other.sizes > 0)
        first, second = (np.where(both, one.sums / np.maximum(one.sizes, 1), 0) for one in (self, other))
        kind, sizes = type(self), both.astype(int)
        return (
            kind(first, sizes, False, most=self.most),
            kind(second, sizes, False, most=other.most),
            kind(second - first, sizes, False, -self.most, other.most),
        )
