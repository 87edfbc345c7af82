"""The ring of stages in shared memory that Hopper's kernel for quantised weights reads, and the warps that feed it.

A stage holds some chunks of K (see `shuffle`) of the tile's tokens, and of its weights in boxes of equal height. Batch
entries follow each other as rows. Rows beyond an edge hold zeros or a neighbour's values, and are never stored.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from sweep.kernels.hopper import copy_in, copy_words, following
from sweep.kernels.scaled.experts import locate_expert
from sweep.kernels.scaled.portable import at_rows
from sweep.kernels.tiles import locate_corner


class Ring(NamedTuple):
    """Slots for each stage; the weights and their scales have one for each box of each stage."""

    tokens: gl.tensor
    token_scales: gl.tensor
    weights: gl.tensor
    weight_scales: gl.tensor
    filled: gl.tensor
    drained: gl.tensor
    table: gl.tensor  # of a grouped product: see `tile_table`


class Tiling(NamedTuple):
    tiles_m: gl.tensor
    tiles_n: gl.tensor
    inverses: gl.tuple
    last_row: gl.tensor
    last_column: gl.tensor
    tiles: gl.tensor
    split: gl.tensor
    steps: gl.tensor
    m: gl.tensor
    n: gl.tensor
    offsets: gl.tensor  # None, unless the product is grouped


class Place(NamedTuple):
    """Of a tile."""

    entry: gl.tensor  # of A
    weight_entry: gl.tensor
    plane: gl.tensor  # of C, or of the partial sums
    row: gl.tensor
    end: gl.tensor  # of the rows that it may store
    column: gl.tensor


class Sources(NamedTuple):
    """Descriptors; but FP8's scales are pointers, with (batch, row, along K) strides."""

    tokens: gl.tensor
    token_scales: gl.tensor
    weights: gl.tensor
    weight_scales: gl.tensor
    token_scale_strides: gl.tuple
    weight_scale_strides: gl.tuple
    chunks: gl.tensor
    signal: gl.tensor  # under PDL, the step whose fetch lets the next kernel start


class Ending(NamedTuple):
    """What a finished sum meets. A factor is a row's scale, or with strides of 0 the tensor's."""

    a_factor: gl.tensor
    b_factor: gl.tensor
    a_factor_strides: gl.tuple
    b_factor_strides: gl.tuple
    bias: gl.tensor
    c: gl.tensor
    c_strides: gl.tuple


class Reading(NamedTuple):
    """How the ring is read. It goes round as a constexpr, or Triton would make tensors of its fields."""

    groups: gl.constexpr  # of four warps; with none, it is read by warps
    depth: gl.constexpr  # of the scales' blocks
    swap: gl.constexpr
    promote: gl.constexpr
    experts: gl.constexpr  # a power of two of at least their number, or 0
    pdl: gl.constexpr
    aligned: gl.constexpr  # C's rows are dense, and start and end on 8 elements


@gluon.jit
def count_tiles(ring: Ring, tiling: Tiling, EXPERTS: gl.constexpr) -> gl.tuple:
    """With the table that `place_of` needs for a grouped product. Each warp takes all of it, to search alone."""
    tiles, table = tiling.tiles, 0
    if EXPERTS:
        table = ring.table.load(gl.BlockedLayout([EXPERTS // 32], [32], [gl.num_warps()], [0]))
        tiles = gl.max(table, 0) * tiling.tiles_n
    return tiles, table


@gluon.jit
def place_of(index: gl.tensor, ring: Ring, tiling: Tiling, table: gl.tensor) -> Place:
    TOKENS: gl.constexpr = ring.tokens.shape[2]
    BOX: gl.constexpr = ring.weights.shape[2] * (16 if ring.weights.dtype == gl.int32 else 1)
    COLUMNS: gl.constexpr = ring.weights.shape[0] // ring.tokens.shape[0] * BOX
    if tiling.offsets is None:
        entry, plane, row, column = locate_corner(index, tiling, TOKENS, COLUMNS)
        place = Place(entry, entry, plane, row, tiling.m, column)
    else:
        found = locate_expert(index, table, tiling.offsets, tiling.m, tiling.tiles_n, tiling.inverses[0], TOKENS)
        place = Place(index * 0, found[0], index * 0, found[1], found[2], found[3] * COLUMNS)
    return place


@gluon.jit
def factors(
    factor: gl.tensor, strides: gl.tuple, entry: gl.tensor, rows: gl.tensor, count: gl.tensor, other: gl.tensor = 1.0
) -> gl.tensor:
    if factor is None:
        values = gl.to_tensor(other)
    else:
        values = gl.load(at_rows(factor, strides, entry, gl.minimum(rows, count - 1))).to(gl.float32)
    return values


@gluon.jit
def _copy_boxes(
    source: gl.tensor, slots: gl.tensor, filled: gl.tensor, stage: gl.tensor, chunk: gl.tensor, row: gl.tensor
) -> None:
    BOXES: gl.constexpr = slots.shape[0] // filled.shape[0]
    mbarrier.expect(filled.index(stage), BOXES * source.block_type.nbytes)
    for box in gl.static_range(BOXES):
        copy_in(source, [chunk, row + box * slots.shape[2], 0], filled.index(stage), slots.index(stage * BOXES + box))


@gluon.jit
def _copy_fp8_scales(
    ring: Ring, sources: Sources, tiling: Tiling, stage: gl.tensor, chunk: gl.tensor, place: Place
) -> None:
    """Word by word, since TMA needs strides that these need not have."""
    CHUNKS: gl.constexpr = ring.tokens.shape[1]
    TOKENS: gl.constexpr = ring.tokens.shape[2]
    BOXES: gl.constexpr = ring.weights.shape[0] // ring.tokens.shape[0]
    LINE: gl.constexpr = gl.BlockedLayout([1], [32], [1], [0])
    each = gl.arange(0, CHUNKS * TOKENS, LINE)
    depths = gl.minimum(chunk + each // TOKENS, sources.chunks - 1).to(gl.int64) * sources.token_scale_strides[2]
    rows = gl.minimum(place.row + each % TOKENS, tiling.m - 1)
    starts = at_rows(sources.token_scales, sources.token_scale_strides, place.entry, rows)
    copy_words(ring.token_scales.index(stage), starts + depths)
    depths = gl.minimum(chunk + gl.arange(0, CHUNKS, LINE), sources.chunks - 1) * sources.weight_scale_strides[2]
    for box in gl.static_range(BOXES):
        block = gl.minimum(place.column + box * ring.weights.shape[2], tiling.n - 1) >> 7
        start = at_rows(sources.weight_scales, sources.weight_scale_strides, place.weight_entry, block)
        copy_words(ring.weight_scales.index(stage * BOXES + box), start + depths)
    async_copy.mbarrier_arrive(ring.filled.index(stage), increment_count=False)


@gluon.jit
def fetch(
    ring: Ring, sources: Sources, tiling: Tiling, stage: gl.tensor, place: Place, step: gl.tensor, WHAT: gl.constexpr
) -> None:
    entry, weight_entry, plane, row, _, column = place
    chunk = ((plane - entry * tiling.split) * tiling.steps + step) * ring.tokens.shape[1]
    FP4: gl.constexpr = ring.weights.dtype == gl.int32
    weight_row = weight_entry * ((tiling.n + 15) >> 4) + (column >> 4) if FP4 else weight_entry * tiling.n + column
    if WHAT == "tokens":
        _copy_boxes(sources.tokens, ring.tokens, ring.filled, stage, chunk, entry * tiling.m + row)
    elif WHAT == "weights":
        _copy_boxes(sources.weights, ring.weights, ring.filled, stage, chunk, weight_row)
    elif FP4:
        _copy_boxes(sources.weight_scales, ring.weight_scales, ring.filled, stage, chunk, weight_row)
    else:
        _copy_fp8_scales(ring, sources, tiling, stage, chunk, place)


@gluon.jit
def feed(
    ring: Ring, sources: Sources, tiling: Tiling, WHAT: gl.constexpr, EXPERTS: gl.constexpr, PDL: gl.constexpr
) -> None:
    """One warp's work. Under PDL, only what depends on the previous kernel waits for it."""
    STAGES: gl.constexpr = ring.tokens.shape[0]
    DONE: gl.constexpr = 1 if WHAT == "weights" and not EXPERTS else 0  # steps that started during the set-up
    if PDL and (WHAT == "tokens" or (WHAT == "scales" and sources.token_scales is not None)):
        gdc_wait()
    if WHAT != "scales" or sources.weight_scales is not None:
        stage, phase = gl.to_tensor(DONE), gl.to_tensor(1)
        tiles, table = count_tiles(ring, tiling, EXPERTS)
        for index in range(gl.program_id(0), tiles, gl.num_programs(0)):
            place = place_of(index, ring, tiling, table)
            for step in range(gl.where(index == gl.program_id(0), DONE, 0), tiling.steps):
                if PDL and WHAT == "tokens" and step == sources.signal:
                    gdc_launch_dependents()
                mbarrier.wait(ring.drained.index(stage), phase)
                fetch(ring, sources, tiling, stage, place, step, WHAT)
                stage, phase = following(stage, phase, STAGES)
