"""The kernel for many tokens: persistent, fed by TMA, with each tile's store overlapping the next tile's loads.

TMA reads zeros beyond an edge and drops writes there, so ragged sizes need no masks.
"""

import triton
import triton.language as tl

from sweep.kernels.tiles import follow_previous_kernel, locate_corner


@triton.jit
def _load(
    source: tl.tensor, entry: tl.tensor, row: tl.tensor, column: tl.tensor, TRANSPOSED: tl.constexpr
) -> tl.tensor:
    if TRANSPOSED:
        tile = source.load([entry, column, row]).reshape(source.block_shape[1], source.block_shape[2]).T
    else:
        tile = source.load([entry, row, column]).reshape(source.block_shape[1], source.block_shape[2])
    return tile


@triton.jit
def _store(
    c: tl.tensor, bias: tl.tensor, total: tl.tensor, plane: tl.tensor, row: tl.tensor, column: tl.tensor, n: tl.tensor
) -> None:
    if bias is not None:
        columns = column + tl.arange(0, total.shape[1])
        total += tl.load(bias + columns, columns < n).to(tl.float32)[None, :]
    c.store([plane, row, column], total.to(c.dtype).reshape(c.block_shape))


@triton.jit(do_not_specialize=["n", "tiles_m", "tiles_n", "tiles", "split", "steps", "last_row", "last_column"])
def many_tokens(
    a: tl.tensor,
    b: tl.tensor,
    bias: tl.tensor,
    c: tl.tensor,
    n: tl.tensor,
    tiles_m: tl.tensor,
    tiles_n: tl.tensor,
    inverses: tl.tuple,
    tiles: tl.tensor,
    split: tl.tensor,
    steps: tl.tensor,
    last_row: tl.tensor,
    last_column: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    A_TRANSPOSED: tl.constexpr,
    B_TRANSPOSED: tl.constexpr,
    PRECISION: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    follow_previous_kernel(PDL)
    programs, tiling = tl.num_programs(0), (tiles_m, tiles_n, inverses, last_row, last_column)
    # The store keeps a counter of its own: sharing the loads' would tie it into their pipeline stage.
    stored = tl.program_id(0) - programs
    for index in tl.range(tl.program_id(0), tiles, programs, flatten=True):
        entry, plane, row, column = locate_corner(index, tiling, BLOCK_M, BLOCK_N)
        first_step = (plane - entry * split) * steps
        total = tl.zeros((BLOCK_N, BLOCK_M) if BLOCK_M < 64 else (BLOCK_M, BLOCK_N), tl.float32)
        for step in range(steps):
            depth = (first_step + step) * BLOCK_K
            left = _load(a, entry, row, depth, A_TRANSPOSED)
            right = _load(b, entry, depth, column, B_TRANSPOSED)
            if BLOCK_M < 64:
                total = tl.dot(right.T, left.T, total, input_precision=PRECISION)
            else:
                total = tl.dot(left, right, total, input_precision=PRECISION)
        if BLOCK_M < 64:
            total = total.T

        stored += programs
        entry, plane, row, column = locate_corner(stored, tiling, BLOCK_M, BLOCK_N)
        # Storing by halves frees the shared memory for one more stage.
        first, second = total.reshape(BLOCK_M, 2, BLOCK_N // 2).permute(0, 2, 1).split()
        _store(c, bias, first, plane, row, column, n)
        _store(c, bias, second, plane, row, column + BLOCK_N // 2, n)
