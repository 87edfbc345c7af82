"""Device code that the kernels share."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def locate(index: tl.tensor, tiles_m: tl.tensor, tiles_n: tl.tensor, ONE_ROW: tl.constexpr) -> tl.tuple:
    """Tile number → (plane, tile row, tile column). A plane is one K slice of one batch entry."""
    if ONE_ROW:
        # Integer divisions are a measurable part of a 13 µs kernel.
        plane, row, column = index // tiles_n, 0, index % tiles_n
    else:
        # Walking down bands of 8 tile rows lets the tiles in flight share both operands in L2.
        plane, tile = index // (tiles_m * tiles_n), index % (tiles_m * tiles_n)
        top, within = tile // (8 * tiles_n) * 8, tile % (8 * tiles_n)
        height = tl.minimum(tiles_m - top, 8)
        row, column = top + within % height, within // height
    return plane, row, column


@triton.jit
def locate_corner(index: tl.tensor, tiling: tl.tuple, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr) -> tl.tuple:
    """Tile number → (plane, first row, first column), from (tiles_m, tiles_n, last_row, last_column).

    A tile that would overhang moves back to the edge, and writes some of its neighbour's values again. Left to TMA's
    padding, it can take a third longer than a whole one.
    """
    plane, row, column = locate(index, tiling[0], tiling[1], False)
    return plane, tl.minimum(row * BLOCK_M, tiling[2]), tl.minimum(column * BLOCK_N, tiling[3])


@triton.jit
def follow_previous_kernel(PDL: tl.constexpr) -> None:
    """Under programmatic dependent launch: wait for the inputs, and let the next kernel start its launch."""
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
