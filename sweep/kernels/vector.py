"""The kernel for one or two tokens, where the matrix units would mostly multiply padding.

Thousands of small programs each read a few whole rows of the weights straight into registers. Long contiguous reads
suit DRAM, and small programs leave no tail of idle SMs. Any strides are right; it is fast when K is contiguous.
"""

import triton
import triton.language as tl

from sweep.kernels.tiles import follow_previous_kernel, locate


@triton.jit(do_not_specialize=["m", "tiles_m", "tiles_n", "steps"])
def vector(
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
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    ONE_ROW: tl.constexpr,
    WHOLE_K: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    # The elements of one 16-byte load. Summing them at once needs no other thread, and saves registers.
    RUN: tl.constexpr = 128 // b.dtype.element_ty.primitive_bitwidth
    _, entry, row, column = locate(tl.program_id(0), tiles_m, tiles_n, inverses, ONE_ROW)
    entry = entry.to(tl.int64)
    rows = row * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = column * BLOCK_N + tl.arange(0, BLOCK_N)
    depths = tl.arange(0, BLOCK_K)[None, None, :]
    # Beyond an edge the last row is read again, which costs less than a mask; the store leaves it out.
    a += entry * a_strides[0] + tl.minimum(rows, m - 1).to(tl.int64)[:, None, None] * a_strides[1]
    b += entry * b_strides[0] + tl.minimum(columns, n - 1).to(tl.int64)[None, :, None] * b_strides[2]
    follow_previous_kernel(PDL)

    total = tl.zeros((BLOCK_M, BLOCK_N, BLOCK_K // RUN), tl.float32)
    for step in range(steps):
        here = step * BLOCK_K + depths
        depth_ok, padding = (None, None) if WHOLE_K else (here < k, 0.0)
        weights = tl.load(b + here.to(tl.int64) * b_strides[1], depth_ok, padding).to(tl.float32)
        tokens = tl.load(a + here.to(tl.int64) * a_strides[2], depth_ok, padding).to(tl.float32)
        total += tl.sum((tokens * weights).reshape(BLOCK_M, BLOCK_N, BLOCK_K // RUN, RUN), axis=3)

    result = tl.sum(total, axis=2)
    if bias is not None:
        result += tl.load(bias + columns, columns < n).to(tl.float32)[None, :]
    c += entry * c_strides[0] + rows.to(tl.int64)[:, None] * c_strides[1] + columns.to(tl.int64)[None, :] * c_strides[2]
    tl.store(c, result.to(c.dtype.element_ty), (rows < m)[:, None] & (columns < n)[None, :])
