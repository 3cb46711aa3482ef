"""How often the 95% intervals hold the truth, in seeded simulations of clustered samples.

    python benchmarks/coverage.py

Each instance draws its own rate from a beta distribution, so that its items have the given correlation.
"""

import itertools

import numpy as np

from trajprobe.analysis.estimates import Estimate

RATES = (0.001, 0.01, 0.05, 0.25, 0.5, 0.9)
CORRELATIONS = (0.001, 0.1, 0.5, 0.95)
INSTANCES = (10, 30, 117, 810)
SIZES = {
    "1 item": lambda rng, shape: np.full(shape, 1),
    "6 items": lambda rng, shape: np.full(shape, 6),
    "60 items": lambda rng, shape: np.full(shape, 60),
    "uneven": lambda rng, shape: rng.geometric(0.2, shape) - 1,  # as in a share of the pairs that start wrong
}


def rates(rng, rate, correlation, shape):
    spread = 1 / correlation - 1
    return rng.beta(rate * spread, (1 - rate) * spread, shape)


def coverage(estimates, truth):
    found = [one.ci95 for one in estimates if one.n]
    return np.mean([low <= 100 * truth <= high for low, high in found])


def of_shares(rate, correlation, instances, sizes, trials, seed=0):
    rng, shape = np.random.default_rng(seed), (trials, instances)
    counts = SIZES[sizes](rng, shape)
    return coverage(
        map(Estimate, rng.binomial(counts, rates(rng, rate, correlation, shape)), counts, strict=True), rate
    )


def of_differences(rate, correlation, instances, sizes, trials, seed=0):
    """The second run keeps half of the instances' rates, and draws the others around a rate nearer to a half."""
    rng, shape, other = np.random.default_rng(seed), (trials, instances), rate + (0.5 - rate) / 10
    first = rates(rng, rate, correlation, shape)
    second = np.where(rng.random(shape) < 0.5, first, rates(rng, other, correlation, shape))
    counts = SIZES[sizes](rng, shape)
    sides = (map(Estimate, rng.binomial(counts, side), counts, strict=True) for side in (first, second))
    return coverage((one.paired(two)[2] for one, two in zip(*sides, strict=True)), (other - rate) / 2)


if __name__ == "__main__":
    for measure in (of_shares, of_differences):
        cases = list(itertools.product(RATES, CORRELATIONS, INSTANCES, SIZES))
        found = {case: measure(*case, trials=2000, seed=seed) for seed, case in enumerate(cases)}
        for name, rate in (("every rate", None), ("1%", 0.01)):
            part = {case: value for case, value in found.items() if rate in (None, case[0])}
            worst = min(part, key=part.get)
            print(
                f"{measure.__name__}, {name}: {len(part)} settings, median {np.median(list(part.values())):.1%}, "
                f"least {part[worst]:.1%} at {worst}"
            )
