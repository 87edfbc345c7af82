"""The matrix products of a transformer on one of `tp` GPUs."""

import math
from dataclasses import dataclass, field

from sweep.errors import SweepError
from sweep.shapes.product import Kind, Product


@dataclass(frozen=True)
class Transformer:
    name: str
    hidden: int
    intermediate: int  # of a dense layer's MLP
    heads: int
    kv_heads: int
    head_dim: int  # with latent attention, without its rotary part
    vocab: int
    layers: int
    gated: bool = True
    # A mixture of experts
    experts: int = 0
    top_k: int = 0
    expert_intermediate: int = 0
    shared_intermediate: int = 0  # of the experts that every token meets, side by side
    shared_gate: bool = False
    dense_layers: int = 0
    # Latent attention
    kv_rank: int = 0
    q_rank: int = 0
    rope_dim: int = 0
    value_dim: int = 0
    # By label, where a checkpoint's config tells; "" is for all the others.
    kinds: dict[str, Kind] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        for broken, why in (
            (self.heads % self.kv_heads, f"kv_heads={self.kv_heads} does not divide heads={self.heads}"),
            (self.experts and not 1 <= self.top_k <= self.experts, f"top_k must be from 1 to experts={self.experts}"),
            (self.dense_layers > self.layers, f"dense_layers is over layers={self.layers}"),
            (self.kv_rank and not (self.rope_dim and self.value_dim), "kv_rank needs rope_dim and value_dim"),
        ):
            if broken:
                raise SweepError(f"shape set {self.name}: {why}.")

    @property
    def expert_layers(self) -> int:
        return self.layers - self.dense_layers if self.experts else 0

    @property
    def _widths(self) -> list[int]:
        dense = [self.intermediate] * (self.expert_layers < self.layers)
        return dense + [each for each in (self.expert_intermediate, self.shared_intermediate) if each and self.experts]

    def check_tp(self, tp: int) -> None:
        if not self._splits(tp):
            valid = [
                each for each in range(1, min(math.gcd(self.heads, *self._widths), 4096) + 1) if self._splits(each)
            ]
            raise SweepError(
                f"tp={tp} does not divide {self.name} ({self.heads} heads, {self.kv_heads} KV heads, intermediate "
                f"{' and '.join(map(str, dict.fromkeys(self._widths)))}). "
                f"Did you mean {min(valid, key=lambda each: abs(each - tp))}? "
                f"Choose from: {', '.join(map(str, valid))}."
            )

    def _splits(self, tp: int) -> bool:
        return math.gcd(self.heads, *self._widths) % tp == 0 and (self.kv_heads % tp == 0 or tp % self.kv_heads == 0)

    def _local_heads(self, tp: int) -> tuple[int, int]:
        # With more GPUs than KV heads, each GPU holds a copy of one.
        return self.heads // tp, max(1, self.kv_heads // tp)

    def _kind(self, label: str) -> Kind:
        return self.kinds.get(label) or self.kinds.get("", Kind())

    def _mlp(self, prefix: str, calls: int, width: int) -> list[tuple[str, int, int, int]]:
        up = (f"{prefix}gate_up", calls, 2 * width) if self.gated else (f"{prefix}up", calls, width)
        return [(*up, self.hidden), (f"{prefix}down", calls, self.hidden, width)]

    def _around_attention(self, tp: int) -> list[tuple[str, int, int]]:
        heads, kv_heads = self._local_heads(tp)
        if not self.kv_rank:
            return [
                ("qkv", (heads + 2 * kv_heads) * self.head_dim, self.hidden),
                ("o", self.hidden, heads * self.head_dim),
            ]
        queries = heads * (self.head_dim + self.rope_dim)
        return [
            *(
                [("q_a", self.q_rank, self.hidden), ("q_b", queries, self.q_rank)]
                if self.q_rank
                else [("q", queries, self.hidden)]
            ),
            ("kv_a", self.kv_rank + self.rope_dim, self.hidden),
            ("kv_b", heads * (self.head_dim + self.value_dim), self.kv_rank),
            ("o", self.hidden, heads * self.value_dim),
        ]

    def projections(self, tokens: int, tp: int) -> list[Product]:
        """Those that every token meets."""
        found = [(label, self.layers, n, k) for label, n, k in self._around_attention(tp)]
        found += self._mlp("", self.layers - self.expert_layers, self.intermediate // tp)
        found += [("router", self.expert_layers, self.experts, self.hidden)]
        found += self._mlp("shared_", self.expert_layers, self.shared_intermediate // tp)
        found += [("shared_gate", self.expert_layers * self.shared_gate, 1, self.hidden)]
        found += [("lm_head", 1, -(-self.vocab // tp), self.hidden)]
        return [
            Product(label, calls, 1, tokens, n, k, self._kind(label)) for label, calls, n, k in found if calls * n * k
        ]

    def expert_products(self, tokens: int, tp: int, grouped: bool) -> list[Product]:
        """As grouped products, or else as one expert's, with the tokens shared out evenly."""
        rows = tokens * self.top_k
        active = min(rows, self.experts)
        return [
            Product(label, calls, self.experts, rows, n, k, self._kind(label)._replace(top_k=self.top_k, bias=None))
            if grouped
            else Product(label, calls * active, 1, -(-rows // active), n, k, self._kind(label))
            for label, calls, n, k in self._mlp("expert_", self.expert_layers, self.expert_intermediate // tp)
            if calls
        ]

    def attention(self, tokens: int, tp: int, context: int) -> list[Product]:
        """One sequence. The query heads that share a KV head, or the latent cache, are stacked into rows."""
        heads, kv_heads = self._local_heads(tp)
        keys, values, kind = self.head_dim, self.head_dim, self._kind("attn")
        if self.kv_rank:
            kv_heads, keys, values = 1, self.kv_rank + self.rope_dim, self.kv_rank
        rows, length = tokens * heads // kv_heads, max(context, tokens)
        return [
            Product("attn_scores", self.layers, kv_heads, rows, length, keys, kind),
            Product("attn_values", self.layers, kv_heads, rows, values, length, kind),
        ]
