import intervals
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from trajprobe.analysis.estimates import Estimate


@pytest.mark.parametrize(
    ("count", "n"), [(0, 1), (1, 1), (0, 117), (1, 117), (27, 117), (106, 117), (117, 117), (3, 10)]
)
def test_one_item_an_instance_gives_the_exact_binomial_interval(count, n):
    exact = tuple(round(100 * end, 1) for end in binomtest(count, n).proportion_ci())
    assert Estimate.of(range(n), np.arange(n) < count, n).ci95 == exact


def test_seeds_narrow_an_interval_only_as_far_as_they_differ():
    def width(sums, size):
        return np.ptp(Estimate(np.array(sums), np.full(100, size)).ci95)

    single = width([1] * 30 + [0] * 70, 1)
    assert width([10] * 30 + [0] * 70, 10) == single
    assert width(np.random.default_rng(0).binomial(10, 0.3, 100), 10) < single / 2


@pytest.mark.parametrize("sizes", intervals.SIZES)
@pytest.mark.parametrize(("rate", "correlation"), [(0.01, 0.001), (0.01, 0.5), (0.01, 0.95), (0.25, 0.1), (0.5, 0.95)])
def test_intervals_cover_the_truth_in_clustered_samples(rate, correlation, sizes):
    assert intervals.of_shares(rate, correlation, 117, sizes, trials=1000) >= 0.93
    assert intervals.of_differences(rate, correlation, 117, sizes, trials=1000) >= 0.93


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 60)), min_size=1, max_size=30))
def test_an_interval_holds_its_estimate_has_a_width_and_mirrors(clusters):
    yes, no = np.array(clusters).T
    estimate, opposite = Estimate(yes, yes + no), Estimate(no, yes + no)
    if not estimate.n:
        assert (estimate.percent, estimate.ci95) == (None, None)
        return
    low, high = estimate.ci95
    assert 0 <= low <= estimate.percent <= high <= 100 and low < high
    assert opposite.ci95 == pytest.approx((100 - high, 100 - low), abs=0.1001)


def test_a_zero_keeps_an_upper_bound_however_many_instances_there_are():
    assert Estimate(np.zeros(20_000), np.ones(20_000)).ci95 == (0, 0.1)
    assert Estimate(np.ones(20_000), np.ones(20_000)).ci95 == (99.9, 100)


def test_an_interval_allows_for_unknown_items_either_way():
    unsure, low, high = (Estimate.of(range(50), [1] * 10 + [one] * 10 + [0] * 30, 50) for one in (None, 0, 1))
    assert (unsure.percent, unsure.ci95) == (20, (low.ci95[0], high.ci95[1]))
    assert unsure.paired(low)[2].ci95 == (high.paired(low)[2].ci95[0], low.paired(low)[2].ci95[1])
