"""The matrix products of a dense transformer with grouped-query attention and a gated MLP, on one of `tp` GPUs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from sweep.errors import SweepError


class Product(NamedTuple):
    label: str
    calls: int  # per forward pass
    batch: int
    m: int
    n: int
    k: int


@dataclass(frozen=True)
class Transformer:
    name: str
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    layers: int

    def check_tp(self, tp: int) -> None:
        if not self._splits(tp):
            common = math.gcd(self.heads, self.intermediate)
            valid = [each for each in range(1, min(common, 4096) + 1) if self._splits(each)]
            raise SweepError(
                f"tp={tp} does not divide {self.name} ({self.heads} heads, {self.kv_heads} KV heads, intermediate "
                f"{self.intermediate}). Did you mean {min(valid, key=lambda each: abs(each - tp))}? "
                f"Choose from: {', '.join(map(str, valid))}."
            )

    def _splits(self, tp: int) -> bool:
        return self.heads % tp == self.intermediate % tp == 0 and (self.kv_heads % tp == 0 or tp % self.kv_heads == 0)

    def _local_heads(self, tp: int) -> tuple[int, int]:
        # With more GPUs than KV heads, each GPU holds a copy of one.
        return self.heads // tp, max(1, self.kv_heads // tp)

    def projections(self, tokens: int, tp: int) -> list[Product]:
        heads, kv_heads = self._local_heads(tp)
        return [
            Product("qkv", self.layers, 1, tokens, (heads + 2 * kv_heads) * self.head_dim, self.hidden),
            Product("o", self.layers, 1, tokens, self.hidden, heads * self.head_dim),
            Product("gate_up", self.layers, 1, tokens, 2 * self.intermediate // tp, self.hidden),
            Product("down", self.layers, 1, tokens, self.hidden, self.intermediate // tp),
            Product("lm_head", 1, 1, tokens, -(-self.vocab // tp), self.hidden),
        ]

    def attention(self, tokens: int, tp: int, context: int) -> list[Product]:
        """One sequence. The query heads that share a KV head are stacked into the rows of its product."""
        heads, kv_heads = self._local_heads(tp)
        rows, length = tokens * heads // kv_heads, max(context, tokens)
        return [
            Product("attn_scores", self.layers, kv_heads, rows, length, self.head_dim),
            Product("attn_values", self.layers, kv_heads, rows, self.head_dim, length),
        ]
