"""Which expert's rows a tile of a grouped product has. Only the card knows the routing, so programs work it out."""

import triton
import triton.language as tl

from sweep.kernels.tiles import divide

MOST_EXPERTS = 1024


@triton.jit
def tile_table(offsets: tl.tensor, each: tl.tensor, experts: tl.tensor, m: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """For each expert, the rows of tiles up to its last. `each` counts from 0 to at least `experts`."""
    ends = tl.load(offsets + each, each < experts, other=0)
    starts = tl.load(offsets + each - 1, (each > 0) & (each < experts), other=0)
    return tl.cumsum((tl.maximum(tl.minimum(ends, m) - tl.maximum(starts, 0), 0) + ROWS - 1) // ROWS, 0)


@triton.jit
def locate_expert(
    index: tl.tensor,
    table: tl.tensor,
    offsets: tl.tensor,
    m: tl.tensor,
    tiles_n: tl.tensor,
    inverse: tl.tensor,
    ROWS: tl.constexpr,
) -> tl.tuple:
    """Tile number → (expert, first row, end of the expert's rows, tile column)."""
    row = divide(index, inverse)
    expert, earlier = tl.sum((table <= row).to(tl.int32), 0), tl.max(tl.where(table <= row, table, 0), 0)
    start, end = tl.load(offsets + expert - 1, expert > 0, other=0), tl.load(offsets + expert)
    return expert, tl.maximum(start, 0) + (row - earlier) * ROWS, tl.minimum(end, m), index - row * tiles_n
