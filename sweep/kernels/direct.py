"""The kernel for few tokens whose operands go from memory straight into the matrix units' registers, in Gluon.

Each warp takes its own part of K, so the loop has no shared memory and no barrier, a few tiles keep many loads in
flight, and fp32 activations are cut into pieces where they land. A and B are contiguous along K, and B is 16-bit.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import mma_v2

from sweep.kernels.pieces import in_pieces
from sweep.kernels.tiles import follow_previous_kernel, locate


@gluon.jit
def along(AXIS: gl.constexpr, SIZE: gl.constexpr, LAYOUT: gl.constexpr) -> gl.tensor:
    """0 to SIZE along one of three axes."""
    FIRST: gl.constexpr = 1 if AXIS == 0 else 0
    SECOND: gl.constexpr = 1 if AXIS == 2 else 2
    line = gl.arange(0, SIZE, gl.SliceLayout(FIRST, gl.SliceLayout(SECOND, LAYOUT)))
    return line.expand_dims(FIRST).expand_dims(SECOND)


@gluon.constexpr_function
def gathered(warps: int, columns: int) -> gl.BlockedLayout:
    """For [warps, columns, tokens]: each thread holds every warp's sum for its elements, and so needs no shuffles."""
    across = min(columns, 32)
    return gl.BlockedLayout([warps, 1, 1], [1, across, 32 // across], [1, 1, warps], [1, 2, 0])


@gluon.jit
def _load(rows: gl.tensor, depths: gl.tensor, k: gl.tensor, WHOLE_K: gl.constexpr) -> gl.tensor:
    return gl.load(rows + depths, None if WHOLE_K else depths < k, None if WHOLE_K else 0.0)


@gluon.jit(do_not_specialize=["m", "tiles_m", "tiles_n", "steps"])
def direct(
    a: gl.tensor,
    b: gl.tensor,
    bias: gl.tensor,
    c: gl.tensor,
    m: gl.tensor,
    n: gl.tensor,
    k: gl.tensor,
    a_strides: gl.tuple,
    b_strides: gl.tuple,
    c_strides: gl.tuple,
    tiles_m: gl.tensor,
    tiles_n: gl.tensor,
    inverses: gl.tuple,
    steps: gl.tensor,
    BLOCK_M: gl.constexpr,
    BLOCK_N: gl.constexpr,
    BLOCK_K: gl.constexpr,
    ONE_ROW: gl.constexpr,
    WHOLE_K: gl.constexpr,
    PDL: gl.constexpr,
) -> None:
    # A batch of products, one for each warp, each computed transposed: weights × tokens.
    WARPS: gl.constexpr = gl.num_warps()
    DEPTH: gl.constexpr = BLOCK_K // WARPS
    SUMS: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [WARPS, 1, 1], [1, 16, 8])
    LEFT: gl.constexpr = gl.DotOperandLayout(0, SUMS, 8)  # 8 elements in a row: one 16-byte load
    RIGHT: gl.constexpr = gl.DotOperandLayout(1, SUMS, 8)
    _, entry, row, column = locate(gl.program_id(0), tiles_m, tiles_n, inverses, ONE_ROW)
    entry, row, column = entry.to(gl.int64), row * BLOCK_M, column * BLOCK_N
    # Beyond an edge the last row is read again, which costs less than a mask; the store leaves it out.
    a += entry * a_strides[0] + gl.minimum(row + along(2, BLOCK_M, RIGHT), m - 1).to(gl.int64) * a_strides[1]
    b += entry * b_strides[0] + gl.minimum(column + along(1, BLOCK_N, LEFT), n - 1).to(gl.int64) * b_strides[2]
    a_depths = along(0, WARPS, RIGHT) * DEPTH + along(1, DEPTH, RIGHT)
    b_depths = along(0, WARPS, LEFT) * DEPTH + along(2, DEPTH, LEFT)
    follow_previous_kernel(PDL)

    total = gl.zeros([WARPS, BLOCK_N, BLOCK_M], gl.float32, SUMS)
    for step in range(steps):
        left = k - step * BLOCK_K
        weights = _load(b + step * BLOCK_K, b_depths, left, WHOLE_K)
        weights, pieces = in_pieces(weights, _load(a + step * BLOCK_K, a_depths, left, WHOLE_K))
        for each in gl.static_range(len(pieces)):
            total = mma_v2(weights, pieces[each], total, "tf32")

    result = gl.sum(gl.convert_layout(total, gathered(WARPS, BLOCK_N)), axis=0)
    columns = (column + gl.arange(0, BLOCK_N, gl.SliceLayout(1, result.type.layout)))[:, None]
    rows = (row + gl.arange(0, BLOCK_M, gl.SliceLayout(0, result.type.layout)))[None, :]
    if bias is not None:
        result += gl.load(bias + columns, columns < n).to(gl.float32)
    c += entry * c_strides[0] + rows.to(gl.int64) * c_strides[1] + columns.to(gl.int64) * c_strides[2]
    gl.store(c, result.to(c.dtype.element_ty), (rows < m) & (columns < n))
