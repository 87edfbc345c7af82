"""Who is sampled when, and when to stop."""

import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from sweep.job import Method
from sweep.stats import median_interval

type Sampler[T] = Callable[[T], float | None]  # None once the entry has failed

MIN_ROUNDS = 8  # the fewest that give a 99% interval
MAX_ROUNDS = 48
# After each round of a search, candidates slower than the leader by more than this are dropped.
KEEP_WITHIN = (1.25, 1.06, 1.03, 1.02, 1.01, 1.01)


def _orders(count: int, seed: int) -> Iterator[list[int]]:
    """Each shuffled order is followed by its reverse, so that a drifting clock treats everyone alike."""
    shuffler = random.Random(seed)
    while True:
        order = shuffler.sample(range(count), count)
        yield order
        yield order[::-1]


def _take_turns[T](entries: Sequence[T], order: list[int], samples: dict[int, list[float]], sample: Sampler[T]) -> None:
    for index in order:
        if index in samples:
            if (value := sample(entries[index])) is None:
                del samples[index]
            else:
                samples[index].append(value)


def interleave[T](entries: Sequence[T], sample: Sampler[T], method: Method) -> list[list[float]]:
    """One sample a round for each entry, until every median is tight or the budget is spent."""
    everyone: list[list[float]] = [[] for _ in entries]
    running = dict(enumerate(everyone))
    deadline = time.perf_counter() + method.budget_s
    for rounds, order in zip(range(1, MAX_ROUNDS + 1), _orders(len(entries), method.seed), strict=False):
        _take_turns(entries, order, running, sample)
        if rounds >= MIN_ROUNDS and rounds % 2 == 0:
            intervals = map(median_interval, running.values())
            tight = all(high - low <= 2 * method.interval * median for low, median, high in intervals)
            if tight or time.perf_counter() > deadline:
                break
    return everyone


def promising[T](first_calls: Mapping[T, tuple[float, float]]) -> list[T]:
    """From the least and the most seconds that one call took: those who are not surely far behind."""
    bar = 1.5 * min(most for _, most in first_calls.values())
    return [entry for entry, (least, _) in first_calls.items() if least <= bar]


def search[T](entries: Sequence[T], sample: Sampler[T], method: Method) -> tuple[T | None, list[list[float]]]:
    """The fastest entry, and everyone's samples. The hopeless are sampled once."""
    everyone: list[list[float]] = [[] for _ in entries]
    running = dict(enumerate(everyone))
    for within, order in zip(KEEP_WITHIN, _orders(len(entries), method.seed), strict=False):
        _take_turns(entries, order, running, sample)
        # Noise only adds time, so of so few samples the best one says the most.
        bar = within * min(map(min, running.values()), default=0)
        running = {index: samples for index, samples in running.items() if min(samples) <= bar}
        if len(running) <= 1:
            break
    best = min(running, key=lambda index: min(running[index]), default=None)
    return None if best is None else entries[best], everyone
