"""The kernel for quantised and grouped products on any card. It takes any size, and weights as they are stored."""

import triton
import triton.language as tl

from sweep.kernels.scaled.elements import load_fp4
from sweep.kernels.scaled.experts import locate_expert, tile_table
from sweep.kernels.tiles import follow_previous_kernel, locate


@triton.jit
def at_rows(pointer: tl.tensor, strides: tl.tuple, entry: tl.tensor, rows: tl.tensor) -> tl.tensor:
    return pointer + entry.to(tl.int64) * strides[0] + rows.to(tl.int64) * strides[1]


@triton.jit(do_not_specialize=["m", "experts", "tiles_m", "tiles_n", "steps", "split"])
def portable(
    a: tl.tensor,
    a_blocks: tl.tensor,
    a_factor: tl.tensor,
    b: tl.tensor,
    b_blocks: tl.tensor,
    b_factor: tl.tensor,
    bias: tl.tensor,
    c: tl.tensor,
    offsets: tl.tensor,
    experts: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tuple,
    a_strides: tl.tuple,
    a_block_strides: tl.tuple,
    a_factor_strides: tl.tuple,
    b_strides: tl.tuple,
    b_block_strides: tl.tuple,
    b_factor_strides: tl.tuple,
    c_strides: tl.tuple,
    tiles_m: tl.tensor,
    tiles_n: tl.tensor,
    inverses: tl.tuple,
    steps: tl.tensor,
    split: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    DEPTH: tl.constexpr,
    PROMOTE: tl.constexpr,
    EXPERTS: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """Strides are (batch, row, along K), and `k` is in elements and in FP4's bytes. The tile is weights × tokens."""
    follow_previous_kernel(PDL)
    if EXPERTS:
        table = tile_table(offsets, tl.arange(0, EXPERTS), experts, m, BLOCK_M)
        if tl.program_id(0) >= tl.max(table, 0) * tiles_n:
            return
        expert, row, end, column = locate_expert(tl.program_id(0), table, offsets, m, tiles_n, inverses[0], BLOCK_M)
        entry, plane = expert * 0, expert * 0
    else:
        entry, plane, row, column = locate(tl.program_id(0), tiles_m, tiles_n, inverses, False)
        expert, row, end = entry, row * BLOCK_M, m
    rows, columns = row + tl.arange(0, BLOCK_M)[None, :], column * BLOCK_N + tl.arange(0, BLOCK_N)[:, None]
    # Beyond an edge the last row is read again; the store leaves it out.
    tokens, outputs = tl.minimum(rows, m - 1), tl.minimum(columns, n - 1)
    a, b = at_rows(a, a_strides, entry, tokens), at_rows(b, b_strides, expert, outputs)
    FP4: tl.constexpr = b.dtype.element_ty == tl.uint8
    if DEPTH:
        b_blocks = at_rows(b_blocks, b_block_strides, expert, outputs if FP4 else outputs // 128)
        if not FP4:
            a_blocks = at_rows(a_blocks, a_block_strides, entry, tokens)

    total = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    for step in range(steps):
        first = ((plane - entry * split) * steps + step) * BLOCK_K
        depths = first + tl.arange(0, BLOCK_K)
        right = tl.load(a + depths.to(tl.int64)[:, None] * a_strides[2], depths[:, None] < k[0], other=0.0)
        if FP4:
            left = load_fp4(b, b_blocks, b_strides[2], b_block_strides[2], first, k, BLOCK_K, DEPTH)
            if right.dtype == tl.bfloat16:
                total = tl.dot(left.to(tl.bfloat16), right, total)
            else:  # fp16 lacks the scales' range, and tf32 holds both sides exactly
                total = tl.dot(left, right.to(tl.float32), total, input_precision="tf32")
        else:
            left = tl.load(b + depths.to(tl.int64)[None, :] * b_strides[2], depths[None, :] < k[0], other=0.0)
            if DEPTH:
                block = (tl.minimum(first, k[0] - 1) // DEPTH).to(tl.int64)
                scales = tl.load(b_blocks + block * b_block_strides[2]) * tl.load(a_blocks + block * a_block_strides[2])
                total += tl.dot(left, right) * scales
            else:
                total = tl.dot(left, right, total, max_num_imprecise_acc=BLOCK_K if PROMOTE else None)

    if a_factor is not None:
        total *= tl.load(at_rows(a_factor, a_factor_strides, entry, tokens))
    if b_factor is not None:
        total *= tl.load(at_rows(b_factor, b_factor_strides, expert, outputs))
    if bias is not None:
        total += tl.load(bias + outputs).to(tl.float32)
    c = at_rows(c, c_strides, plane, rows) + columns.to(tl.int64) * c_strides[2]
    tl.store(c, total.to(c.dtype.element_ty), (rows < end) & (columns < n))
