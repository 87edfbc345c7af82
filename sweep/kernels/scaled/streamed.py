"""Hopper's 'thin' and 'broad' kernels, in Gluon: this sets up the ring, and gives each warp its part."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier
from triton.language.extra.cuda import gdc_wait

from sweep.kernels.scaled.by_groups import by_groups
from sweep.kernels.scaled.by_warps import by_warps
from sweep.kernels.scaled.config import FEEDER_REGISTERS
from sweep.kernels.scaled.experts import tile_table
from sweep.kernels.scaled.ring import Ending, Reading, Ring, Sources, Tiling, feed, fetch, place_of

FEEDER = gl.constexpr(FEEDER_REGISTERS)
WORDS = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [0]))


@gluon.jit
def _slots(source: gl.tensor, COUNT: gl.constexpr) -> gl.tensor:
    block: gl.constexpr = source.block_type.shape
    return gl.allocate_shared_memory(source.dtype, [COUNT, block[0], block[1], block[2]], source.layout)


@gluon.jit
def _words(COUNT: gl.constexpr, LENGTH: gl.constexpr) -> gl.tensor:
    return gl.allocate_shared_memory(gl.float32, [COUNT, LENGTH], WORDS)


@gluon.jit
def _read(ring: Ring, tiling: Tiling, ending: Ending, READING: gl.constexpr, GROUP: gl.constexpr) -> None:
    if READING.pdl:  # the tokens' factors are read before any stage has come
        gdc_wait()
    if READING.groups:
        by_groups(ring, tiling, ending, READING, GROUP)
    else:
        by_warps(ring, tiling, ending, READING.depth, READING.experts)


@gluon.jit(
    do_not_specialize=["m", "experts", "tiles_m", "tiles_n", "tiles", "split", "steps", "last_row", "chunks", "signal"]
)
def streamed(
    a: gl.tensor,
    a_blocks: gl.tensor,
    a_factor: gl.tensor,
    b: gl.tensor,
    b_blocks: gl.tensor,
    b_factor: gl.tensor,
    bias: gl.tensor,
    c: gl.tensor,
    offsets: gl.tensor,
    experts: gl.tensor,
    m: gl.tensor,
    n: gl.tensor,
    chunks: gl.tensor,
    a_block_strides: gl.tuple,
    a_factor_strides: gl.tuple,
    b_block_strides: gl.tuple,
    b_factor_strides: gl.tuple,
    c_strides: gl.tuple,
    tiles_m: gl.tensor,
    tiles_n: gl.tensor,
    inverses: gl.tuple,
    steps: gl.tensor,
    split: gl.tensor,
    tiles: gl.tensor,
    last_row: gl.tensor,
    signal: gl.tensor,
    BOXES: gl.constexpr,
    STAGES: gl.constexpr,
    GROUPS: gl.constexpr,
    REGISTERS: gl.constexpr,
    ALIGNED: gl.constexpr,
    DEPTH: gl.constexpr,
    SWAP: gl.constexpr,
    PROMOTE: gl.constexpr,
    EXPERTS: gl.constexpr,
    PDL: gl.constexpr,
) -> None:
    """`c` is a descriptor unless it has strides. REGISTERS are the second group's. See also `Reading`."""
    CHUNKS: gl.constexpr = a.block_type.shape[0]
    tokens, weights = _slots(a, STAGES), _slots(b, STAGES * BOXES)
    filled = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    drained = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    if a_blocks is not None:
        token_scales, weight_scales = _words(STAGES, CHUNKS * a.block_type.shape[1]), _words(STAGES * BOXES, CHUNKS)
    else:
        token_scales, weight_scales = 0, 0 if b_blocks is None else _slots(b_blocks, STAGES * BOXES)
    table: gl.tensor = gl.allocate_shared_memory(gl.int32, [EXPERTS], WORDS) if EXPERTS else 0
    ring = Ring(tokens, token_scales, weights, weight_scales, filled, drained, table)
    sources = Sources(a, a_blocks, b, b_blocks, a_block_strides, b_block_strides, chunks, signal)
    tiling = Tiling(tiles_m, tiles_n, inverses, last_row, n, tiles, split, steps, m, n, offsets)
    ending = Ending(a_factor, b_factor, a_factor_strides, b_factor_strides, bias, c, c_strides)
    READING: gl.constexpr = Reading(GROUPS, DEPTH, SWAP, PROMOTE, EXPERTS, PDL, ALIGNED)

    # Each feeding warp arrives once; but with FP8's scales, each of that one's lanes does.
    ARRIVALS: gl.constexpr = 2 if b_blocks is None else 3 if a_blocks is None else 34
    for stage in gl.static_range(STAGES):
        mbarrier.init(filled.index(stage), count=ARRIVALS)
        if stage == 0 and not EXPERTS:
            fence_async_shared()
            fetch(ring, sources, tiling, 0, place_of(gl.program_id(0), ring, tiling, 0), 0, "weights")
        mbarrier.init(drained.index(stage), count=max(1, GROUPS))
    fence_async_shared()
    if EXPERTS:  # once for all the warps: with each reading 256 offsets, a call takes 0.5 µs longer
        if PDL:
            gdc_wait()
        SPREAD: gl.constexpr = gl.BlockedLayout([max(1, EXPERTS // 32 // gl.num_warps())], [32], [gl.num_warps()], [0])
        table.store(tile_table(offsets, gl.arange(0, EXPERTS, SPREAD), experts, m, tokens.shape[2]))

    if GROUPS < 2:
        gl.warp_specialize(
            [
                (_read, (ring, tiling, ending, READING, 0)),
                (feed, (ring, sources, tiling, "weights", EXPERTS, PDL)),
                (feed, (ring, sources, tiling, "scales", EXPERTS, PDL)),
                (feed, (ring, sources, tiling, "tokens", EXPERTS, PDL)),
            ],
            [1, 1, 1],
            [FEEDER, FEEDER, FEEDER],
        )
    else:
        gl.warp_specialize(
            [
                (_read, (ring, tiling, ending, READING, 0)),
                (_read, (ring, tiling, ending, READING, 1)),
                (feed, (ring, sources, tiling, "weights", EXPERTS, PDL)),
                (feed, (ring, sources, tiling, "scales", EXPERTS, PDL)),
                (feed, (ring, sources, tiling, "tokens", EXPERTS, PDL)),
            ],
            [4, 1, 1, 1],
            [REGISTERS, FEEDER, FEEDER, FEEDER],
        )
