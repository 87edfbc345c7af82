"""What a reader finds in a file: products with duplicates merged, and a count of all that is left out."""

import functools
from dataclasses import dataclass, field

from sweep.errors import SweepError
from sweep.formats import FORMATS, OUTPUT_FORMATS
from sweep.shapes.product import Kind, Product
from sweep.shapes.transformer import Transformer
from sweep.values import MAX_SIZE

MAX_ENTRIES = 2_000_000
MOST_LABELS = 3  # that a merged product's name lists
NOT_A_PRODUCT = "not a matrix product"
# Other tools' names for our formats, in lower case and without a namespace.
SPELLINGS = {
    **{name: name for name in FORMATS},
    **dict.fromkeys(("bfloat16", "bfloat"), "bf16"),
    **dict.fromkeys(("f16", "float16", "half"), "fp16"),
    **dict.fromkeys(("f32", "float32", "float"), "fp32"),
    **dict.fromkeys(("e4m3", "fe4m3", "f8_e4m3", "fp8_e4m3", "float8_e4m3fn"), "fp8"),
    **dict.fromkeys(("e2m1", "fe2m1", "f4_e2m1", "float4_e2m1fn_x2"), "fp4"),
}


class BadEntry(Exception):
    """A reader raises it; the file and the place are added."""


@functools.cache
def typed(weight: str | None, activation: str | None = None, out: str | None = None, layout: str | None = None) -> Kind:
    """From another tool's names for the formats of B, A and C."""
    names = [each and each.lower().removeprefix("torch.").removeprefix("c10::") for each in (weight, activation, out)]
    if foreign := [each for each in names if each and each not in SPELLINGS]:
        return Kind(obstacle=f"no format for {foreign[0]}", layout=layout)
    dtype, act_dtype, out_dtype = (SPELLINGS[each] if each else None for each in names)
    out_dtype = "fp32" if out_dtype == "tf32" else out_dtype
    if out_dtype and out_dtype not in OUTPUT_FORMATS:
        return Kind(obstacle=f"no {out_dtype} output", layout=layout)
    return Kind(dtype, act_dtype, out_dtype, layout)


def joined(first: str, second: str) -> str:
    """The label of two products that turn out to be one."""
    names = first.split("+")
    if not second or second in names or len(names) > MOST_LABELS:
        return first
    return f"{first}+{second if len(names) < MOST_LABELS else '…'}" if first else second


@dataclass
class Workload:
    name: str
    model: Transformer | None = None
    place: str = ""  # where the reader is, as FILE:LINE
    entries: int = 0
    left_out: dict[str, dict[str, int]] = field(default_factory=dict)  # by reason, then by name
    notes: dict[str, None] = field(default_factory=dict)
    _found: dict[tuple, list] = field(default_factory=dict)  # label, calls and entries, by all else

    def __len__(self) -> int:
        return len(self._found)

    @functools.cached_property
    def products(self) -> list[Product]:
        return [Product(label or "–", calls, *rest) for rest, (label, calls, _) in self._found.items()]

    def add(self, batch: int, m: int, n: int, k: int, kind: Kind, label: str = "", calls: int = 1) -> None:
        if min(batch, m, n, k, calls) < 1 or max(batch, m, n, k, calls) > MAX_SIZE:
            if min(batch, m, n, k, calls) == 0:
                return self.skip("empty, or never called", label or f"{m}x{n}x{k}")
            raise BadEntry(f"sizes and calls must be from 1 to {MAX_SIZE:,}, not {batch}x{m}x{n}x{k}, {calls} times")
        if kind.top_k is not None and (not 1 <= kind.top_k <= batch or m % kind.top_k):
            raise BadEntry(f"top_k={kind.top_k} does not suit {batch} experts and {m} rows")
        self.count()
        if found := self._found.get(key := (batch, m, n, k, kind)):
            found[:] = joined(found[0], label), found[1] + calls, found[2] + 1
        else:
            self._found[key] = [label, calls, 1]
        return None

    def skip(self, reason: str, name: str, count: int = 1) -> None:
        self.count()
        names = self.left_out.setdefault(reason, {})
        names[name] = names.get(name, 0) + count

    def count(self) -> None:
        self.entries += 1
        if self.entries > MAX_ENTRIES:
            raise SweepError(f"{self.name} has over {MAX_ENTRIES:,} entries, which is the limit. Split it.")

    def report(self, keeps_types: bool) -> list[str]:
        """A line for each thing that is not swept as the file has it."""
        left_out = dict(self.left_out)
        for (*_, kind), (_, _, entries) in self._found.items() if keeps_types else ():
            if kind.obstacle:
                names = left_out.setdefault("in types that cannot be swept, unless you name a dtype", {})
                names[kind.obstacle] = names.get(kind.obstacle, 0) + entries
        lines = [f"{self.name}: {note}" for note in self.notes]
        for reason, names in left_out.items():
            listed = [f"{name} ({count:,})" for name, count in sorted(names.items(), key=lambda each: -each[1])]
            more = f" and {len(listed) - 100:,} others" * (len(listed) > 100)
            lines.append(f"{self.name}: {sum(names.values()):,} left out, {reason}: {', '.join(listed[:100])}{more}")
        return lines
