import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sweep.routing import ROUTINGS, expert_rows
from tests.helpers import problem, race, untuned


@given(
    experts=st.integers(1, 300), tokens=st.integers(1, 5000), top_k=st.integers(1, 8), routing=st.sampled_from(ROUTINGS)
)
def test_routing_places_every_row_and_no_token_twice(experts, tokens, top_k, routing):
    top_k = min(top_k, experts)
    counts = expert_rows(experts, tokens * top_k, top_k, routing)
    assert (len(counts), sum(counts)) == (experts, tokens * top_k)
    assert 0 <= min(counts) <= max(counts) <= tokens
    assert routing == "skewed" or max(counts) - min(counts) <= 1


def test_stored_rates_depend_on_this_routing():
    assert expert_rows(8, 24, 2, "skewed") == (2, 8, 2, 5, 2, 3, 1, 1)


def test_only_active_experts_count():
    what = problem(2, 16, 32, batch=8, routing="even", top_k=2)
    assert (what.flops, what.bytes) == (2 * 2 * 16 * 32, 2 * (2 * 32 + 2 * 16 * 32 + 2 * 16))


def looping(shift=0, late=0):
    def multiply(a, b, offsets):
        ends = [0, *(end + late for end in offsets.tolist())]
        parts = [
            a[start:end].float() @ b[(e + shift) % len(b)].float()
            for e, (start, end) in enumerate(itertools.pairwise(ends))
        ]
        return torch.cat(parts).bfloat16()

    return multiply


@pytest.mark.parametrize("routing", ROUTINGS)
def test_the_wrong_expert_is_caught(device, routing):
    contenders = {
        "right": looping(),
        "neighbour": looping(shift=1),
        "late": looping(late=1),
        "plain": lambda a, b: a @ b,
    }
    results = untuned(race(device, problem(20, batch=12, routing=routing), **contenders))
    assert [result.status for result in results.values()] == ["ok", "wrong", "wrong", "unsupported"]
