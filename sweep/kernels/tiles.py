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
def follow_previous_kernel(PDL: tl.constexpr) -> None:
    """Under programmatic dependent launch: wait for the inputs, and let the next kernel start its launch."""
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
