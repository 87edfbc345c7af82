"""Which tile a program takes, and when it may start."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

BAND = tl.constexpr(8)  # walking down so many tile rows at a time lets the tiles in flight share both operands in L2


def inverse(divisor: int) -> int:
    """For `divide`: a multiplier and a shift in one word. It is odd and long, so Triton compiles once for all."""
    shift = 31 + (divisor - 1).bit_length()
    return -(-(1 << shift) // divisor) << 7 | shift << 1 | 1


def inverses_of(tiles_m: int, tiles_n: int, batch: int, split: int) -> tuple[int | None, ...]:
    """The card has no integer division, and the stand-in delays a kernel's first load and its last store."""
    per_plane = inverse(tiles_m * tiles_n) if batch * split > 1 else None
    per_entry = inverse(split) if split > 1 else None
    return inverse(tiles_n), per_plane, inverse(tiles_m % BAND.value or 1), per_entry


@triton.jit
def divide(x: tl.tensor, inverse: tl.tensor) -> tl.tensor:
    """Exact for any x from 0 that fits 31 bits."""
    inverse = tl.cast(inverse, tl.int64)
    return (tl.cast(x, tl.uint32).to(tl.int64) * (inverse >> 7).to(tl.uint32) >> (inverse >> 1 & 63)).to(tl.int32)


@triton.jit
def locate(
    index: tl.tensor, tiles_m: tl.tensor, tiles_n: tl.tensor, inverses: tl.tuple, ONE_ROW: tl.constexpr
) -> tl.tuple:
    """Tile number → (batch entry, plane, tile row, tile column). A plane is one K slice of one batch entry."""
    plane = index * 0 if inverses[1] is None else divide(index, inverses[1])
    tile = index - plane * tiles_m * tiles_n
    if ONE_ROW:
        row, column = 0, tile
    else:
        top = divide(tile, inverses[0]) & -BAND
        within, height = tile - top * tiles_n, tl.minimum(tiles_m - top, BAND)
        column = tl.where(height == BAND, within // BAND, divide(within, inverses[2]))
        row = top + within - column * height
    return plane if inverses[3] is None else divide(plane, inverses[3]), plane, row, column


@triton.jit
def locate_corner(index: tl.tensor, tiling: tl.tuple, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr) -> tl.tuple:
    """As `locate`, in elements, from (tiles_m, tiles_n, inverses, last_row, last_column).

    A tile that would overhang moves back to the edge, and writes some of its neighbour's values again. Left to TMA's
    padding, it can take a third longer than a whole one.
    """
    entry, plane, row, column = locate(index, tiling[0], tiling[1], tiling[2], False)
    return entry, plane, tl.minimum(row * BLOCK_M, tiling[3]), tl.minimum(column * BLOCK_N, tiling[4])


@triton.jit
def follow_previous_kernel(PDL: tl.constexpr) -> None:
    """Under programmatic dependent launch: wait for the inputs, and let the next kernel start its launch."""
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
