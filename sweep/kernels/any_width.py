"""Hopper's kernel for tiles of almost any width, in Gluon. One warp feeds a ring of stages by TMA; the others multiply.

Tiles whose sides are powers of two waste a third of the card on 200 tokens, or on 6,144 columns. Here one side of the
tile, the rigid one, is a power of two; the other is a sum of up to three, each with an accumulator of its own. The
rigid side runs along the tokens or, with SWAP, along the weights' rows. A and B are 16-bit and contiguous along K.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from sweep.kernels.tiles import follow_previous_kernel, locate_corner

if hasattr(tma, "async_store"):
    copy_in, copy_out = tma.async_load, tma.async_store
else:  # their names up to Triton 3.7
    copy_in, copy_out = tma.async_copy_global_to_shared, tma.async_copy_shared_to_global


@gluon.jit
def _corner(
    index: gl.tensor, tiling: gl.tuple, RIGID: gl.constexpr, WIDTH: gl.constexpr, SWAP: gl.constexpr
) -> gl.tuple:
    """Tile number → (plane, start on the rigid side, start on the other)."""
    if SWAP:
        plane, j, i = locate_corner(index, tiling, WIDTH, RIGID)
    else:
        plane, i, j = locate_corner(index, tiling, RIGID, WIDTH)
    return plane, i, j


@gluon.jit
def _following(stage: gl.tensor, phase: gl.tensor, STAGES: gl.constexpr) -> gl.tuple:
    wraps = stage == STAGES - 1
    return gl.where(wraps, 0, stage + 1), phase ^ wraps.to(gl.int32)


@gluon.jit
def _feed(
    sources: gl.tuple,
    rings: gl.tuple,
    barriers: gl.tuple,
    tiling: gl.tuple,
    split: gl.tensor,
    steps: gl.tensor,
    WIDTH: gl.constexpr,
    SWAP: gl.constexpr,
    PDL: gl.constexpr,
) -> None:
    STAGES: gl.constexpr = rings[0].shape[0]
    RIGID: gl.constexpr = rings[0].shape[2]
    DEPTH: gl.constexpr = rings[0].shape[3]
    filled, drained = barriers
    early = gl.to_tensor(0)
    if PDL and SWAP:
        # The weights do not depend on the previous kernel, so the ring fills with them while that one ends.
        early = gl.minimum(steps, STAGES)
        home, start, _ = _corner(gl.program_id(0), tiling, RIGID, WIDTH, SWAP)
        for each in range(early):
            mbarrier.expect(filled.index(each), (RIGID + WIDTH) * DEPTH * 2)
            place = [home // split, start, (home % split * steps + each) * DEPTH]
            copy_in(sources[0], place, filled.index(each), rings[0].index(each))
    follow_previous_kernel(PDL)

    stage, phase = gl.to_tensor(0), gl.to_tensor(1)
    for index in range(gl.program_id(0), tiling[4], gl.num_programs(0)):
        plane, i, first_j = _corner(index, tiling, RIGID, WIDTH, SWAP)
        entry, first_step = plane // split, plane % split * steps
        for step in range(steps):
            arrival, depth, j = filled.index(stage), (first_step + step) * DEPTH, first_j
            mbarrier.wait(drained.index(stage), phase)
            if step >= early:
                mbarrier.expect(arrival, (RIGID + WIDTH) * DEPTH * 2)
                copy_in(sources[0], [entry, i, depth], arrival, rings[0].index(stage))
            for part in gl.static_range(1, len(sources)):
                copy_in(sources[part], [entry, j, depth], arrival, rings[part].index(stage))
                j += rings[part].shape[2]
            stage, phase = _following(stage, phase, STAGES)
        early *= 0


@gluon.jit
def _store(c: gl.tensor, total: gl.tensor, plane: gl.tensor, i: gl.tensor, j: gl.tensor, SWAP: gl.constexpr) -> None:
    """In pieces as wide as the descriptor's block, which leaves the shared memory to the ring."""
    HALF: gl.constexpr = total.shape[1] // 2
    if c.block_type.shape[1 if SWAP else 2] <= HALF:
        first, second = total.reshape(total.shape[0], 2, HALF).permute(0, 2, 1).split()
        _store(c, first, plane, i, j, SWAP)
        _store(c, second, plane, i, j + HALF, SWAP)
    else:
        piece = total.to(c.dtype)
        if SWAP:
            piece, i, j = piece.permute(1, 0), j, i
        tma.store_wait(0)
        staged = gl.allocate_shared_memory(c.dtype, c.block_type.shape, c.layout)
        staged.reshape(piece.shape).store(piece)
        fence_async_shared()
        copy_out(c, [plane, i, j], staged)


@gluon.jit
def _with_bias(total: gl.tensor, bias: gl.tensor, first: gl.tensor, n: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    if bias is not None:
        columns = first + gl.arange(0, total.shape[AXIS], gl.SliceLayout(1 - AXIS, total.type.layout))
        total += gl.load(bias + columns, columns < n).to(gl.float32).expand_dims(1 - AXIS)
    return total


@gluon.jit
def _zeros(rows: gl.constexpr, columns: gl.constexpr) -> gl.tensor:
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, columns, 16])
    return gl.zeros([rows, columns], gl.float32, layout)


@gluon.jit
def _matrix(ring: gl.tensor, stage: gl.tensor) -> gl.tensor:
    return ring.index(stage).reshape([ring.shape[2], ring.shape[3]])


@gluon.jit
def _wait(totals: gl.tuple, PENDING: gl.constexpr) -> gl.tuple:
    done = warpgroup_mma_wait(PENDING, totals)
    if len(totals) == 1:
        done = (done,)
    return done


@gluon.jit
def _multiply(
    targets: gl.tuple,
    bias: gl.tensor,
    n: gl.tensor,
    rings: gl.tuple,
    barriers: gl.tuple,
    tiling: gl.tuple,
    steps: gl.tensor,
    WIDTH: gl.constexpr,
    SWAP: gl.constexpr,
) -> None:
    STAGES: gl.constexpr = rings[0].shape[0]
    RIGID: gl.constexpr = rings[0].shape[2]
    PARTS: gl.constexpr = len(targets)
    filled, drained = barriers
    stage, phase = gl.to_tensor(0), gl.to_tensor(0)
    for index in range(gl.program_id(0), tiling[4], gl.num_programs(0)):
        totals: gl.tuple = ()
        for part in gl.static_range(PARTS):
            totals += (_zeros(RIGID, rings[part + 1].shape[2]),)
        for step in range(steps):
            mbarrier.wait(filled.index(stage), phase)
            left = _matrix(rings[0], stage)
            running: gl.tuple = ()
            for part in gl.static_range(PARTS):
                right = _matrix(rings[part + 1], stage).permute((1, 0))
                running += (warpgroup_mma(left, right, totals[part], is_async=True),)
            # This step's products go on while the stage of the step before is handed back.
            totals = _wait(running, PARTS)
            mbarrier.arrive(drained.index(gl.where(stage == 0, STAGES, stage) - 1), pred=step > 0)
            stage, phase = _following(stage, phase, STAGES)
        totals = _wait(totals, 0)
        mbarrier.arrive(drained.index(gl.where(stage == 0, STAGES, stage) - 1))

        plane, i, j = _corner(index, tiling, RIGID, WIDTH, SWAP)
        for part in gl.static_range(PARTS):
            _store(targets[part], _with_bias(totals[part], bias, i if SWAP else j, n, 1 - SWAP), plane, i, j, SWAP)
            j += totals[part].shape[1]
    tma.store_wait(0)


@gluon.jit
def _ring(source: gl.tensor, STAGES: gl.constexpr) -> gl.tensor:
    block: gl.constexpr = source.block_type.shape
    return gl.allocate_shared_memory(source.dtype, [STAGES, 1, block[1], block[2]], source.layout)


@gluon.jit
def _barriers(STAGES: gl.constexpr) -> gl.tensor:
    barriers = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(barriers.index(stage), count=1)
    return barriers


@gluon.jit(do_not_specialize=["n", "tiles_m", "tiles_n", "tiles", "split", "steps", "last_row", "last_column"])
def any_width(
    rigid: gl.tensor,
    part_0: gl.tensor,
    part_1: gl.tensor,
    part_2: gl.tensor,
    c_0: gl.tensor,
    c_1: gl.tensor,
    c_2: gl.tensor,
    bias: gl.tensor,
    n: gl.tensor,
    tiles_m: gl.tensor,
    tiles_n: gl.tensor,
    tiles: gl.tensor,
    split: gl.tensor,
    steps: gl.tensor,
    last_row: gl.tensor,
    last_column: gl.tensor,
    PARTS: gl.constexpr,
    WIDTH: gl.constexpr,
    STAGES: gl.constexpr,
    SWAP: gl.constexpr,
    PDL: gl.constexpr,
) -> None:
    """Each part has a descriptor for its operand and one for C. They are None beyond PARTS."""
    sources, targets = (rigid, part_0, part_1, part_2)[: PARTS + 1], (c_0, c_1, c_2)[:PARTS]
    rings: gl.tuple = ()
    for each in gl.static_range(PARTS + 1):
        rings += (_ring(sources[each], STAGES),)
    barriers, tiling = (_barriers(STAGES), _barriers(STAGES)), (tiles_m, tiles_n, last_row, last_column, tiles)
    gl.warp_specialize(
        [
            (_multiply, (targets, bias, n, rings, barriers, tiling, steps, WIDTH, SWAP)),
            (_feed, (sources, rings, barriers, tiling, split, steps, WIDTH, SWAP, PDL)),
        ],
        [1],
        [40],
    )
