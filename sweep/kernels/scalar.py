"""The kernel for many tokens in IEEE fp32, which only the scalar units have. In Gluon, for any strides.

Triton leaves such operands unswizzled in shared memory, where rows that are contiguous along K all meet in one bank.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy

from sweep.kernels.hopper import copy_words
from sweep.kernels.tiles import follow_previous_kernel, locate


@gluon.constexpr_function
def _copying(k_major: bool, warps: int) -> gl.BlockedLayout:
    """Of [rows, K]: 128 bytes for each 8 lanes."""
    if k_major:
        return gl.BlockedLayout([1, 4], [4, 8], [warps, 1], [1, 0])
    return gl.BlockedLayout([4, 1], [8, 4], [1, warps], [0, 1])


@gluon.constexpr_function
def _stored(k_major: bool) -> gl.SwizzledSharedLayout:
    """A lane reads four rows, so the swizzle changes with every fourth."""
    return gl.SwizzledSharedLayout(4, 4, 8, [1, 0]) if k_major else gl.SwizzledSharedLayout(1, 1, 1, [0, 1])


@gluon.jit
def _side(
    x: gl.tensor, strides: gl.tuple, first: gl.tensor, count: gl.tensor, SHAPE: gl.constexpr, K_MAJOR: gl.constexpr
) -> gl.tuple:
    """An operand's stages, and its first block's pointers, rows that exist and depths. `strides` are (row, along K)."""
    LAYOUT: gl.constexpr = _copying(K_MAJOR, gl.num_warps())
    rows = first + gl.arange(0, SHAPE[1], gl.SliceLayout(1, LAYOUT))[:, None]
    depths = gl.arange(0, SHAPE[2], gl.SliceLayout(0, LAYOUT))[None, :]
    pointers = x + rows.to(gl.int64) * strides[0] + depths.to(gl.int64) * strides[1]
    return gl.allocate_shared_memory(gl.float32, SHAPE, _stored(K_MAJOR)), pointers, rows < count, depths, strides[1]


@gluon.jit
def _fetch(sides: gl.tuple, stage: gl.tensor, start: gl.tensor, end: gl.tensor) -> None:
    """What lies beyond an edge becomes zeros."""
    for each in gl.static_range(2):
        slots, pointers, inside, depths, stride = sides[each]
        copy_words(slots.index(stage), pointers + start.to(gl.int64) * stride, inside & (depths < end - start))
    async_copy.commit_group()


@gluon.jit(do_not_specialize=["m", "tiles_m", "tiles_n", "steps", "split"])
def scalar(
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
    split: gl.tensor,
    BLOCK_M: gl.constexpr,
    BLOCK_N: gl.constexpr,
    BLOCK_K: gl.constexpr,
    STAGES: gl.constexpr,
    A_K_MAJOR: gl.constexpr,
    B_K_MAJOR: gl.constexpr,
    M_MULTIPLE: gl.constexpr,
    PDL: gl.constexpr,
) -> None:
    SUMS: gl.constexpr = gl.BlockedLayout([4, 4], [4, 8], [gl.num_warps() // 2, 2], [1, 0])
    entry, plane, row, column = locate(gl.program_id(0), tiles_m, tiles_n, inverses, False)
    first = (plane - entry * split) * steps * BLOCK_K
    end = gl.minimum(k - first, steps * BLOCK_K) + first
    entry, row, column = entry.to(gl.int64), row * BLOCK_M, column * BLOCK_N
    a, b, m = a + entry * a_strides[0], b + entry * b_strides[0], m // M_MULTIPLE * M_MULTIPLE
    sides = (
        _side(a, (a_strides[1], a_strides[2]), row, m, [STAGES, BLOCK_M, BLOCK_K], A_K_MAJOR),
        _side(b, (b_strides[2], b_strides[1]), column, n, [STAGES, BLOCK_N, BLOCK_K], B_K_MAJOR),
    )
    follow_previous_kernel(PDL)

    for ahead in gl.static_range(STAGES - 1):
        _fetch(sides, ahead, first + ahead * BLOCK_K, end)
    total = gl.zeros([BLOCK_M, BLOCK_N], gl.float32, SUMS)
    for step in range(steps):
        async_copy.wait_group(STAGES - 2)
        _fetch(sides, (step + STAGES - 1) % STAGES, first + (step + STAGES - 1) * BLOCK_K, end)
        left = sides[0][0].index(step % STAGES).load(gl.DotOperandLayout(0, SUMS, 0))
        right = sides[1][0].index(step % STAGES).permute((1, 0)).load(gl.DotOperandLayout(1, SUMS, 0))
        total = gl.dot_fma(left, right, total)
    async_copy.wait_group(0)

    rows = row + gl.arange(0, BLOCK_M, gl.SliceLayout(1, SUMS))[:, None]
    columns = column + gl.arange(0, BLOCK_N, gl.SliceLayout(0, SUMS))[None, :]
    if bias is not None:
        total += gl.load(bias + columns, columns < n).to(gl.float32)
    c += plane.to(gl.int64) * c_strides[0] + rows.to(gl.int64) * c_strides[1] + columns.to(gl.int64) * c_strides[2]
    gl.store(c, total.to(c.dtype.element_ty), (rows < m) & (columns < n))
