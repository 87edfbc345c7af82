"""Shapes written as MxNxK or BxMxNxK."""

import re
from typing import Any, NamedTuple

from sweep.errors import SweepError
from sweep.values import MAX_SIZE


class Mnk(NamedTuple):
    batch: int | None  # None: the `batch` axis decides
    m: int
    n: int
    k: int


def read_mnk(key: str, value: Any) -> Mnk:
    parts = re.split(r"\s*[xX×*]\s*", str(value).strip())
    if len(parts) not in (3, 4) or not all(re.fullmatch(r"-?[0-9]{1,30}", part) for part in parts):
        raise SweepError(f"{key}: '{value}' is not a shape. Write MxNxK or BxMxNxK, such as 16x4096x4096.")
    *batch, m, n, k = sizes = [int(part) for part in parts]
    if not all(1 <= size <= MAX_SIZE for size in sizes):
        raise SweepError(f"{key}: every size in '{value}' must be from 1 to {MAX_SIZE:,}.")
    return Mnk(batch[0] if batch else None, m, n, k)
