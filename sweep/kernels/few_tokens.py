"""The kernel for few tokens. It takes any strides, so it also serves wherever TMA cannot.

With few tokens the time is that of reading the weights once. The tile is computed transposed, weights × tokens, because
the matrix units want a wide left operand and accept a right one of 8 columns.
"""

import triton
import triton.language as tl

from sweep.kernels.pieces import in_pieces
from sweep.kernels.tiles import follow_previous_kernel, locate


# Token counts change from call to call; one compiled kernel serves them all.
@triton.jit(do_not_specialize=["m", "tiles_m", "tiles_n", "steps", "split"])
def few_tokens(
    a: tl.tensor,
    b: tl.tensor,
    bias: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    a_strides: tl.tuple,
    b_strides: tl.tuple,
    c_strides: tl.tuple,
    tiles_m: tl.tensor,
    tiles_n: tl.tensor,
    inverses: tl.tuple,
    steps: tl.tensor,
    split: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    SLICES: tl.constexpr,
    ONE_ROW: tl.constexpr,
    M_MULTIPLE: tl.constexpr,
    WHOLE_K: tl.constexpr,
    PRECISION: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    entry, plane, row, column = locate(tl.program_id(0), tiles_m, tiles_n, inverses, ONE_ROW)
    entry, first_k = entry.to(tl.int64), (plane - entry * split) * steps * BLOCK_K
    rows = row * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = column * BLOCK_N + tl.arange(0, BLOCK_N)
    depths = first_k + tl.arange(0, BLOCK_K // SLICES)
    a_depths, b_depths = depths[:, None], depths[None, :]
    if SLICES > 1:
        # A batch of products, one for each warp: a tile this small cannot be shared out along M or N.
        starts = tl.arange(0, SLICES)[:, None, None] * (BLOCK_K // SLICES)
        a_depths, b_depths = starts + a_depths, starts + b_depths
    # Restating m as a multiple keeps loads along M vectorised.
    row_ok, column_ok = rows < m // M_MULTIPLE * M_MULTIPLE, columns < n
    rows, columns = rows.to(tl.int64), columns.to(tl.int64)

    a += entry * a_strides[0] + rows[None, :] * a_strides[1] + a_depths.to(tl.int64) * a_strides[2]
    b += entry * b_strides[0] + columns[:, None] * b_strides[2] + b_depths.to(tl.int64) * b_strides[1]
    follow_previous_kernel(PDL)

    total = tl.zeros((SLICES, BLOCK_N, BLOCK_M) if SLICES > 1 else (BLOCK_N, BLOCK_M), tl.float32)
    for step in range(steps):
        if WHOLE_K:
            a_ok, b_ok = row_ok[None, :], column_ok[:, None]
        else:
            left = k - step * BLOCK_K
            a_ok, b_ok = row_ok[None, :] & (a_depths < left), column_ok[:, None] & (b_depths < left)
        weights, pieces = in_pieces(tl.load(b, b_ok, other=0.0), tl.load(a, a_ok, other=0.0))
        for each in tl.static_range(len(pieces)):
            total = tl.dot(weights, pieces[each], total, input_precision=PRECISION)
        a += BLOCK_K * tl.cast(a_strides[2], tl.int64)
        b += BLOCK_K * tl.cast(b_strides[1], tl.int64)

    if SLICES > 1:
        total = tl.sum(total, axis=0)
    if bias is not None:
        total += tl.load(bias + columns, column_ok).to(tl.float32)[:, None]
    c += plane.to(tl.int64) * c_strides[0] + rows[None, :] * c_strides[1] + columns[:, None] * c_strides[2]
    tl.store(c, total.to(c.dtype.element_ty), row_ok[None, :] & column_ok[:, None])
