import random

from hypothesis import given
from hypothesis import strategies as st

from sweep.stats import median_interval


@given(st.lists(st.floats(0.1, 1e6), min_size=1, max_size=60))
def test_the_interval_holds_the_median_and_widens_with_confidence(samples):
    low, median, high = median_interval(samples)
    wider_low, _, wider_high = median_interval(samples, 0.99)
    assert wider_low <= low <= median <= high <= wider_high


def test_the_interval_covers_the_true_median_of_skewed_noise():
    noise = random.Random(0)
    intervals = [median_interval([noise.lognormvariate(0, 1) for _ in range(20)]) for _ in range(2000)]
    assert 0.95 <= sum(low <= 1 <= high for low, _, high in intervals) / 2000 <= 0.98
