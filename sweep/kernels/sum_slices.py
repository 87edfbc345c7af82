"""The second half of split-K: add the fp32 partial products in a fixed order, so that results repeat bit for bit."""

import triton
import triton.language as tl

from sweep.kernels.tiles import follow_previous_kernel


@triton.jit(do_not_specialize=["m", "split"])
def sum_slices(
    partial: tl.tensor,
    bias: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    c_strides: tl.tuple,
    split: tl.tensor,
    SLICES: tl.constexpr,
    BLOCK: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """`partial` is [batch, split, m, n], dense. SLICES is a power of two of at least `split`."""
    blocks = tl.cdiv(n, BLOCK)
    line = tl.program_id(0) // blocks
    entry, row = (line // m).to(tl.int64), (line % m).to(tl.int64)
    columns = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    slices = tl.arange(0, SLICES)[:, None]
    partial += ((entry * split + slices) * m + row) * n + columns[None, :]
    follow_previous_kernel(PDL)

    total = tl.sum(tl.load(partial, (slices < split) & (columns < n)[None, :], other=0.0), axis=0)
    if bias is not None:
        total += tl.load(bias + columns, columns < n).to(tl.float32)
    c += entry * c_strides[0] + row * c_strides[1] + columns.to(tl.int64) * c_strides[2]
    tl.store(c, total.to(c.dtype.element_ty), columns < n)
