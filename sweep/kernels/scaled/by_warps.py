"""Reading the ring with few tokens: each warp takes one chunk of every stage, and their sums meet at the end.

A box is 16 rows, so a tile is any multiple of 16 wide, and a layer of a few thousand columns occupies the card with no
second kernel. FP8 is widened to fp16 on the way, which these matrix instructions would do anyway.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, mma_v2

from sweep.kernels.direct import gathered
from sweep.kernels.hopper import following
from sweep.kernels.pieces import in_pieces
from sweep.kernels.scaled.portable import at_rows
from sweep.kernels.scaled.ring import Ending, Ring, Tiling, count_tiles, factors, place_of
from sweep.kernels.scaled.shuffle import unpack


@gluon.jit
def _add_stage(totals: gl.tuple, ring: Ring, stage: gl.tensor, DEPTH: gl.constexpr) -> gl.tuple:
    SUMS: gl.constexpr = totals[0].type.layout
    WARPS: gl.constexpr = totals[0].shape[0]
    FP4: gl.constexpr = ring.weights.dtype == gl.int32
    FP8: gl.constexpr = ring.weights.dtype == gl.float8e4nv
    LEFT: gl.constexpr = gl.DotOperandLayout(0, SUMS, 4 if FP8 else 2)
    tokens = ring.tokens.index(stage).permute((0, 2, 1)).load(gl.DotOperandLayout(1, SUMS, 4 if FP8 else 2))
    if FP8:
        tokens = tokens.to(gl.float16)
        if DEPTH:
            token_scales = ring.token_scales.index(stage).reshape([WARPS, totals[0].shape[2]])
            token_scales = token_scales.load(gl.SliceLayout(1, SUMS))

    added: gl.tuple = ()
    for box in gl.static_range(len(totals)):
        slot = stage * len(totals) + box
        if FP4:
            scale = ring.weight_scales.index(slot).reshape([WARPS, 256 // DEPTH]) if DEPTH else None
            weights = unpack(ring.weights.index(slot).reshape([WARPS, 128]), scale, DEPTH, tokens.dtype)
            total = mma_v2(gl.convert_layout(weights, LEFT, assert_trivial=True), tokens, totals[box])
        else:
            weights = ring.weights.index(slot).load(LEFT)
            weights, pieces = in_pieces(weights.to(gl.float16) if FP8 else weights, tokens)
            total = gl.zeros_like(totals[box]) if DEPTH else totals[box]
            for each in gl.static_range(len(pieces)):
                total = mma_v2(weights, pieces[each], total, "tf32")
            if DEPTH:
                scale = ring.weight_scales.index(slot).load(gl.SliceLayout(1, gl.SliceLayout(1, SUMS)))
                total = gl.fma(total, (scale[:, None] * token_scales).expand_dims(1), totals[box])
        added += (total,)
    return added


@gluon.jit
def by_warps(ring: Ring, tiling: Tiling, ending: Ending, DEPTH: gl.constexpr, EXPERTS: gl.constexpr) -> None:
    STAGES: gl.constexpr = ring.tokens.shape[0]
    WARPS: gl.constexpr = ring.tokens.shape[1]
    TOKENS: gl.constexpr = ring.tokens.shape[2]
    BOXES: gl.constexpr = ring.weights.shape[0] // STAGES
    SUMS: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [WARPS, 1, 1], [1, 16, 8])
    RESULTS: gl.constexpr = gl.SliceLayout(0, gathered(WARPS, 16))
    stage, phase = gl.to_tensor(0), gl.to_tensor(0)
    tiles, table = count_tiles(ring, tiling, EXPERTS)
    for index in range(gl.program_id(0), tiles, gl.num_programs(0)):
        entry, weight_entry, plane, row, end, column = place_of(index, ring, tiling, table)
        columns = column + gl.arange(0, 16, gl.SliceLayout(1, RESULTS))[:, None]
        rows = row + gl.arange(0, TOKENS, gl.SliceLayout(0, RESULTS))[None, :]
        # Asked for now, so that the end does not wait for memory.
        a_factor = factors(ending.a_factor, ending.a_factor_strides, entry, rows, tiling.m)
        b_factors: gl.tuple = ()
        biases: gl.tuple = ()
        totals: gl.tuple = ()
        for box in gl.static_range(BOXES):
            b_factors += (
                factors(ending.b_factor, ending.b_factor_strides, weight_entry, columns + 16 * box, tiling.n),
            )
            biases += (factors(ending.bias, (0, 1), entry, columns + 16 * box, tiling.n, 0.0),)
            totals += (gl.zeros([WARPS, 16, TOKENS], gl.float32, SUMS),)

        for _ in range(tiling.steps):
            mbarrier.wait(ring.filled.index(stage), phase)
            totals = _add_stage(totals, ring, stage, DEPTH)
            fence_async_shared()  # between these reads and TMA's next writes
            mbarrier.arrive(ring.drained.index(stage))
            stage, phase = following(stage, phase, STAGES)

        c = at_rows(ending.c, ending.c_strides, plane, rows)
        for box in gl.static_range(BOXES):
            total = gl.sum(gl.convert_layout(totals[box], gathered(WARPS, 16)), axis=0)
            result = (total * b_factors[box] * a_factor + biases[box]).to(c.dtype.element_ty)
            own = columns + 16 * box
            gl.store(c + own.to(gl.int64) * ending.c_strides[2], result, (rows < end) & (own < tiling.n))
