"""The kernel for few tokens. It takes any strides, so it also serves wherever TMA cannot.

With few tokens the time is that of reading the weights once. The tile is computed transposed, weights × tokens, because
the matrix units want a wide left operand and accept a right one of 8 columns.
"""

import triton
import triton.language as tl

from sweep.kernels.tiles import follow_previous_kernel, locate


@triton.jit
def _cut(x: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    return (x.to(tl.int32, bitcast=True) & -(1 << BITS)).to(tl.float32, bitcast=True)


@triton.jit
def _add_product(total: tl.tensor, weights: tl.tensor, tokens: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    if weights.dtype == tokens.dtype:
        total = tl.dot(weights, tokens, total, input_precision=PRECISION)
    elif weights.dtype == tl.bfloat16:
        # Three bf16 pieces hold an fp32 activation exactly.
        for _ in tl.static_range(3):
            piece = _cut(tokens, 16)
            total = tl.dot(weights, piece.to(tl.bfloat16), total)
            tokens = tl.where(tokens == piece, 0.0, tokens - piece)
    else:
        # fp16 lacks the range for that. tf32 holds the weight exactly, and two pieces hold 22 of the 24 bits.
        weights, high = weights.to(tl.float32), _cut(tokens, 13)
        total = tl.dot(weights, tl.where(tokens == high, 0.0, tokens - high), total, input_precision="tf32")
        total = tl.dot(weights, high, total, input_precision="tf32")
    return total


# Token counts change from call to call; one compiled kernel serves them all.
@triton.jit(do_not_specialize=["m", "tiles_m", "tiles_n", "steps"], do_not_specialize_on_alignment=["split"])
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
    split: tl.tensor,
    steps: tl.tensor,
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
    plane, row, column = locate(tl.program_id(0), tiles_m, tiles_n, ONE_ROW)
    entry, first_k = (plane // split).to(tl.int64), plane % split * steps * BLOCK_K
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
        total = _add_product(total, tl.load(b, b_ok, other=0.0), tl.load(a, a_ok, other=0.0), PRECISION)
        a += BLOCK_K * tl.cast(a_strides[2], tl.int64)
        b += BLOCK_K * tl.cast(b_strides[1], tl.int64)

    if SLICES > 1:
        total = tl.sum(total, axis=0)
    if bias is not None:
        total += tl.load(bias + columns, column_ok).to(tl.float32)[:, None]
    c += plane.to(tl.int64) * c_strides[0] + rows[None, :] * c_strides[1] + columns[:, None] * c_strides[2]
    tl.store(c, total.to(c.dtype.element_ty), row_ok[None, :] & column_ok[:, None])
