"""How many of a grouped product's rows each expert gets."""

import functools
import itertools
import random

ROUTINGS = ("even", "skewed")
MOST_EXPERTS = 65_536


@functools.lru_cache(4096)
def expert_rows(experts: int, rows: int, top_k: int, routing: str) -> tuple[int, ...]:
    """Seeded by these alone, so that every format, backend and run meets the same.

    `even` differ by at most one row. `skewed` follow Zipf's law, except that no token goes to an expert twice.
    """
    chance, tokens = random.Random(f"{experts} {rows} {top_k} {routing}"), rows // top_k
    weights = [1 / rank if routing == "skewed" else 1.0 for rank in range(1, experts + 1)]
    # Whole numbers, so that the counts add up exactly.
    shares = [round(2**40 * weight) for weight in weights]
    full, total = 0, sum(shares)
    while full < experts and shares[full] * (rows - full * tokens) >= tokens * total:
        full, total = full + 1, total - shares[full]
    # A comb with a random start: each expert gets its share, rounded up or down.
    start = int(chance.random() * total)
    ends = [(each * (rows - full * tokens) + start) // total for each in itertools.accumulate(shares[full:])]
    counts = [tokens] * full + [end - before for before, end in itertools.pairwise([0, *ends])]
    return tuple(sorted(counts, key=lambda _: chance.random()))
