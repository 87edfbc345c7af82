"""`vector` for FP8: thousands of small programs each multiply a few whole rows of the weights by one token.

It has no ring to set up and no tail of idle SMs. K is a whole number of chunks, each of which is contiguous.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from sweep.kernels.direct import along
from sweep.kernels.scaled.portable import at_rows
from sweep.kernels.scaled.ring import factors
from sweep.kernels.tiles import follow_previous_kernel, locate


@gluon.jit(do_not_specialize=["chunks", "tiles_m", "tiles_n", "steps"])
def one_token(
    a: gl.tensor,
    a_blocks: gl.tensor,
    a_factor: gl.tensor,
    b: gl.tensor,
    b_blocks: gl.tensor,
    b_factor: gl.tensor,
    bias: gl.tensor,
    c: gl.tensor,
    n: gl.tensor,
    chunks: gl.tensor,
    a_strides: gl.tuple,
    a_block_strides: gl.tuple,
    a_factor_strides: gl.tuple,
    b_strides: gl.tuple,
    b_block_strides: gl.tuple,
    b_factor_strides: gl.tuple,
    c_strides: gl.tuple,
    tiles_m: gl.tensor,
    tiles_n: gl.tensor,
    inverses: gl.tuple,
    steps: gl.tensor,
    BLOCK_N: gl.constexpr,
    CHUNKS: gl.constexpr,
    ONE_ROW: gl.constexpr,
    PDL: gl.constexpr,
) -> None:
    """The inputs' strides are (batch, row, chunk). A tile lies within one block of the weights' scales."""
    # [run, row, 16 elements]: a thread takes the same 16-byte run of every row, and so widens the token only once.
    RUNS: gl.constexpr = gl.BlockedLayout([1, BLOCK_N, 16], [32, 1, 1], [gl.num_warps(), 1, 1], [2, 1, 0])
    SUMS: gl.constexpr = gl.SliceLayout(2, RUNS)
    _, entry, row, column = locate(gl.program_id(0), tiles_m, tiles_n, inverses, ONE_ROW)
    row, column = gl.to_tensor(row), column * BLOCK_N
    within = along(0, 8 * CHUNKS, RUNS) % 8 * 16 + along(2, 16, RUNS)
    a = at_rows(a, a_strides, entry, row) + within
    # Beyond the edge the last row is read again; the store leaves it out.
    b = at_rows(b, b_strides, entry, gl.minimum(column + along(1, BLOCK_N, RUNS), n - 1)) + within
    follow_previous_kernel(PDL)

    columns = column + gl.arange(0, BLOCK_N, gl.BlockedLayout([1], [32], [gl.num_warps()], [0]))
    factor = factors(a_factor, a_factor_strides, entry, row, tiles_m)
    factor *= factors(b_factor, b_factor_strides, entry, columns, n)
    added = factors(bias, (0, 1), entry, columns, n, 0.0)
    total = gl.zeros([8 * CHUNKS, BLOCK_N], gl.float32, SUMS)
    for step in range(steps):
        own = step * CHUNKS + gl.arange(0, 8 * CHUNKS, gl.SliceLayout(1, SUMS))[:, None] // 8
        inside, own = own < chunks, own.to(gl.int64)
        weights = gl.load(b + own.expand_dims(2) * b_strides[2], inside.expand_dims(2), 0.0)
        token = gl.load(a + own.expand_dims(2) * a_strides[2], inside.expand_dims(2), 0.0)
        scale = 1.0
        if a_blocks is not None:
            left = at_rows(a_blocks, a_block_strides, entry, row) + own * a_block_strides[2]
            right = at_rows(b_blocks, b_block_strides, entry, column >> 7) + own * b_block_strides[2]
            scale = gl.load(left, inside, 0.0) * gl.load(right, inside, 0.0)
        total += gl.sum(token.to(gl.float32) * weights.to(gl.float32), axis=2) * scale

    result = gl.convert_layout(gl.sum(total, axis=0), columns.type.layout) * factor + added
    c = at_rows(c, c_strides, entry, row) + columns.to(gl.int64) * c_strides[2]
    gl.store(c, result.to(c.dtype.element_ty), columns < n)
