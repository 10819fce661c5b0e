"""The statistics, on seeded samples whose true change is known."""

from collections import Counter

import numpy as np
import pytest

from cuwarden.errors import UsageError
from cuwarden.runtime.outputs import Difference, differences
from cuwarden.runtime.statistics import estimate

TRIALS = 100


def series(seed, shift, noise=0.02, drift=0.0, outliers=0.0, rounds=60):
    """Measured in turn, in rotating order, under a clock that slows by `drift` over the whole run."""
    random = np.random.default_rng(seed)
    turns = np.arange(rounds) * 3 + (np.arange(3)[:, None] + np.arange(rounds)) % 3
    times = (1 + drift * turns / turns.max()) * random.lognormal(0, noise, turns.shape)
    times *= np.where(random.random(turns.shape) < outliers, 5, 1)
    return times[0], times[1], times[2] * (1 + shift / 100)


DISTURBANCES = pytest.mark.parametrize(
    "disturbance", [{}, {"drift": 0.5}, {"outliers": 0.05}], ids=["steady", "drift", "outliers"]
)


@DISTURBANCES
def test_no_change_is_rarely_called_one(disturbance):
    results = Counter(estimate(*series(seed, 0, **disturbance)).result for seed in range(TRIALS))
    assert results["noise"] >= 95


@DISTURBANCES
@pytest.mark.parametrize(("shift", "result"), [(5, "slower"), (-5, "faster")])
def test_a_shift_is_found_and_its_interval_covers_it(disturbance, shift, result):
    found = [estimate(*series(seed, shift, **disturbance)) for seed in range(TRIALS)]
    assert {each.result for each in found} == {result}
    assert sum(each.interval_percent[0] <= shift <= each.interval_percent[1] for each in found) >= 88
    assert np.mean([each.change_percent for each in found]) == pytest.approx(shift, abs=0.2)


def test_a_bias_between_two_copies_of_base_raises_the_floor():
    base, again, head = series(0, 3, noise=0.002)
    assert estimate(base, again, head).result == "slower"
    biased = estimate(base, again * 1.04, head)
    assert (biased.result, round(biased.noise_percent)) == ("noise", 4)


def test_a_coarse_timer_that_always_reads_the_same_is_noise():
    found = estimate(*[[0.002] * 12] * 3)
    assert (found.result, found.change_percent, found.interval_percent) == ("noise", 0, (0, 0))


@pytest.mark.parametrize("times", [[1.0] * 11, [0.0] * 12, [np.nan] * 12])
def test_useless_samples_are_refused(times):
    with pytest.raises(UsageError):
        estimate(times, times, times)


def test_outputs_differ_past_the_tolerance_only():
    base = {"f": np.float32([1, np.nan, np.inf, 0]), "i": np.int64([2**62, 1])}
    near = {"f": np.float32([1.001, np.nan, np.inf, -0.0]), "i": np.int64([2**62, 1])}
    assert differences(base, near, rtol=0.01) == ()
    assert [each.name for each in differences(base, near)] == ["f"]
    far = {"f": np.float32([1, 0, -np.inf, 0]), "i": np.int64([2**62 + 1, 1])}
    assert differences(base, far, rtol=0.5)[0].count == 2
    assert differences(base, far, rtol=0.5)[1] == Difference("i", 1, 0, 2**62, 2**62 + 1)
