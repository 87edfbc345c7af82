"""A matrix product as a model or a file gives it, before the axes have had their say."""

from typing import NamedTuple


class Kind(NamedTuple):
    """What a source says beyond the sizes. None leaves it to the command, or to the default."""

    dtype: str | None = None
    act_dtype: str | None = None
    out_dtype: str | None = None
    layout: str | None = None
    bias: bool | None = None
    top_k: int | None = None  # set for a grouped product, whose batch is its experts
    routing: str | None = None
    obstacle: str | None = None  # why its types cannot be swept; it still can be in others


class Product(NamedTuple):
    label: str
    calls: int  # per forward pass, or in all of a file
    batch: int
    m: int
    n: int
    k: int
    kind: Kind = Kind()
