"""Medians and their intervals, with no assumption about the distribution."""

import functools
import math
from collections.abc import Sequence


@functools.cache
def _outside(count: int, confidence: float) -> int:
    """How many of `count` sorted samples lie beyond each end of the median's interval (a sign test)."""
    allowed = (1 - confidence) / 2
    tail = 0
    for beyond in range(count):
        tail += math.comb(count, beyond)
        if tail / 2**count > allowed:
            return max(beyond - 1, 0)
    return 0


def median_interval(samples: Sequence[float], confidence: float = 0.95) -> tuple[float, float, float]:
    """(low, median, high)."""
    ordered = sorted(samples)
    beyond = _outside(len(ordered), confidence)
    middle = len(ordered) // 2  # statistics.median would sort again, for every stored row
    return ordered[beyond], (ordered[middle] + ordered[~middle]) / 2, ordered[~beyond]
