"""From a quantised or grouped product and a config to kernel launches."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sweep.formats import FORMATS
from sweep.formats.codec import Quantized
from sweep.kernels.config import Card, KernelConfig
from sweep.kernels.launch import Grid, Launch, Schedule, Tensors, has_pdl, pdl_options, tile_options, with_sum
from sweep.kernels.scaled.choose import candidates
from sweep.kernels.scaled.config import Geometry, ScaledGemm, broken_rule, can_stream
from sweep.kernels.scaled.elements import as_bytes
from sweep.kernels.scaled.one_token import one_token
from sweep.kernels.scaled.portable import portable
from sweep.kernels.scaled.shuffle import Shuffled
from sweep.kernels.scaled.streamed import streamed
from sweep.kernels.strides import boxes_of, dense_rows, describer, rows_aligned, strides_of, tma_stores


class Side(NamedTuple):
    """An operand as the kernels take it."""

    data: Tensor
    blocks: Tensor | None = None  # scales that change along K
    factor: Tensor | None = None  # those that do not, and are applied to the finished sum
    format: str | None = None
    shuffled: bool = False
    offsets: Tensor | None = None  # with the A of a grouped product


def side_of(x: Tensor | Quantized | Shuffled) -> Side:
    if isinstance(x, Tensor):
        return Side(x)
    blocks, factor = FORMATS[x.format].blocks_and_factor(x.scale, x.tensor_scale)
    return Side(x.data, as_bytes(blocks), factor, x.format, isinstance(x, Shuffled))


def as_multiplied(
    a: Tensor | Quantized, b: Side, offsets: Tensor | None, pdl: bool, card: Card, widen: Callable[..., Tensor]
) -> tuple[Side, bool]:
    """A as the product kernel reads it, and whether that kernel overlaps the one before it."""
    if isinstance(a, Quantized) and a.form.bits == 4:
        # The product then follows a kernel of ours that leaves `b` alone, so their overlap is always safe.
        return Side(widen(a, pdl), factor=a.tensor_scale, offsets=offsets), has_pdl(card)
    side = side_of(a)._replace(offsets=offsets)
    if b.shuffled and not dense_rows(side.data):  # pre-shuffled weights have no kernel for other activations
        side = side._replace(data=side.data.clone(memory_format=torch.contiguous_format))
    return side, pdl


def describe(a: Side, b: Side, out: Tensor, pdl: bool, fast_accum: bool, card: Card) -> ScaledGemm:
    form, k = FORMATS[b.format or "bf16"], a.data.shape[-1]
    readable = b.shuffled or (form.bits > 4 and dense_rows(b.data.mT))
    return ScaledGemm(
        batch=len(out) if out.ndim == 3 else 1,
        m=out.shape[-2],
        n=out.shape[-1],
        k=k,
        bits=form.bits,
        depth=form.depth,
        out_size=out.element_size(),
        shuffled=b.shuffled,
        streams=can_stream(k, form.bits, card) and readable and dense_rows(a.data),
        tma_out=a.offsets is None and tma_stores(out),
        pdl=pdl,
        fast_accum=fast_accum,
        experts=0 if a.offsets is None else len(a.offsets),
    )


def schedule(
    a: Side,
    b: Side,
    bias: Tensor | None,
    out: Tensor,
    pdl: bool,
    fast_accum: bool,
    config: KernelConfig | None,
    card: Card,
) -> Schedule:
    gemm = describe(a, b, out, pdl, fast_accum, card)
    chosen = config or candidates(gemm, card)[0]
    if rule := broken_rule(chosen, gemm, card):
        raise ValueError(rule)
    product = {"portable": _portable, "vector": _one_token}.get(chosen.kernel, through_ring)
    return with_sum(lambda t: product(t, gemm, chosen, card), (a, b, bias, out), chosen.split_k, pdl, card)


def _by_row(x: Tensor | None, weight: bool) -> tuple[int, int, int]:
    """(batch, row, along K). A weight's rows are its N columns, and a tensor's scale is every row's."""
    if x is None or x.ndim == 1:
        return 0, 0, 0
    return strides_of(x.mT if weight else x)


def _grid(gemm: ScaledGemm, config: KernelConfig) -> Grid:
    grid = Grid.of(*gemm[:4], config)
    # Each expert may have one ragged row of tiles.
    return grid._replace(tiles=(grid.tiles_m + gemm.weights) * grid.tiles_n) if gemm.experts else grid


def _constants(gemm: ScaledGemm) -> dict[str, Any]:
    return {"DEPTH": gemm.depth, "PROMOTE": gemm.promotes, "EXPERTS": gemm.table_length, **pdl_options(gemm.pdl)}


def _pointers(t: Tensors) -> tuple:
    return *t.a[:3], *t.b[:3], t.fused_bias, t.target, t.a.offsets


def _portable(tensors: Tensors, gemm: ScaledGemm, config: KernelConfig, _: Card) -> Launch:
    grid = _grid(gemm, config)
    strides = [_by_row(each, weight) for side, weight in ((tensors.a, False), (tensors.b, True)) for each in side[:3]]
    sizes = gemm.experts, gemm.m, gemm.n, (gemm.k, (gemm.k + 1) // 2), *strides, strides_of(tensors.target), *grid[:5]
    return Launch(portable, grid.tiles, _pointers, sizes, _constants(gemm) | tile_options(config))


def _weight_strides(b: Side, gemm: ScaledGemm) -> tuple[int, int]:
    """Of 8- or 16-bit weights, whose batch entries follow each other as rows: (row, chunk)."""
    return (b.data.stride(1), b.data.stride(0)) if b.shuffled else (b.data.stride(-1), gemm.chunk)


def _one_token(tensors: Tensors, gemm: ScaledGemm, config: KernelConfig, _: Card) -> Launch:
    (a, b, _bias, _out, c), grid = tensors, _grid(gemm, config)
    row, chunk = _weight_strides(b, gemm)
    a_strides = (*strides_of(a.data)[:2], gemm.chunk), *(_by_row(each, weight=False) for each in a[1:3])
    b_strides = (gemm.n * row, row, chunk), *(_by_row(each, weight=True) for each in b[1:3])
    sizes = gemm.n, gemm.k // gemm.chunk, *a_strides, *b_strides, strides_of(c), *grid[:4]
    constants = {"BLOCK_N": config.block_n, "CHUNKS": config.block_k // gemm.chunk, "ONE_ROW": gemm.m == 1}
    constants |= {"num_warps": config.warps, **pdl_options(gemm.pdl)}
    return Launch(one_token, grid.tiles, lambda t: _pointers(t)[:-1], sizes, constants)


def through_ring(tensors: Tensors, gemm: ScaledGemm, config: KernelConfig, card: Card) -> Launch:
    (a, b, _, _, c), grid, ring = tensors, _grid(gemm, config), Geometry(config, gemm)
    resident, describers = ring.resident(card), _describers(tensors, ring)
    at_launch, registers = ring.registers(resident)
    constants = _constants(gemm) | {"BOXES": ring.boxes, "STAGES": config.stages, "GROUPS": ring.groups}
    constants |= {"SWAP": ring.swapped, "REGISTERS": registers, "maxnreg": at_launch}
    constants["num_warps"] = config.warps // max(1, ring.groups)
    constants["ALIGNED"] = bool(ring.groups) and gemm.n % 8 == 0 and c.stride(-1) == 1 and rows_aligned(c, 8)

    def descriptors(t: Tensors) -> tuple:
        return tuple(each(x) if each else x for each, x in zip(describers, _pointers(t), strict=True))

    # What goes by TMA has its strides in its descriptor.
    a_strides = _by_row(a.blocks, weight=False), _by_row(a.factor, weight=False)
    b_strides = _by_row(None if gemm.bits == 4 else b.blocks, weight=True), _by_row(b.factor, weight=True)
    strides = *a_strides, *b_strides, None if describers[-2] else strides_of(c)
    last_row = max(0, gemm.m - config.block_m) if ring.groups else gemm.m  # see `locate_corner`
    # A next kernel that finds room at once would read its weights long before the memory falls idle.
    signal = grid.steps - 2 if ring.leaves_room(card) and grid.steps >= 2 * config.stages else 0
    sizes = gemm.experts, gemm.m, gemm.n, gemm.k // gemm.chunk, *strides, *grid, last_row, signal
    return Launch(streamed, min(grid.tiles, resident * card.sms), descriptors, sizes, constants)


def _describers(tensors: Tensors, ring: Geometry) -> list[Callable[[Tensor], Any] | None]:
    """For each of the kernel's tensors that goes by TMA. Inputs are seen as [chunk, row, what a row has of a chunk]."""
    (config, gemm), (a, b, _, _, c) = ring, tensors
    chunks = gemm.k // gemm.chunk

    def rows_of(x: Tensor, rows: int, box_rows: int, row_stride: int, chunk_stride: int) -> Callable[[Tensor], Any]:
        shape, box = [chunks, rows, gemm.chunk], [ring.chunks, box_rows, gemm.chunk]
        return boxes_of(x.dtype, shape, [chunk_stride, row_stride, 1], box)

    def words_of(x: Tensor) -> Callable[[Tensor], Any]:
        view = x.transpose(0, 1)
        box = [ring.chunks, ring.box_rows // 16, x.shape[2]]
        return boxes_of(torch.int32, list(view.shape), list(view.stride()), box, swizzled=False)

    for_a = rows_of(a.data, gemm.batch * gemm.m, config.block_m, a.data.stride(-2), gemm.chunk)
    for_blocks = for_c = None
    if gemm.bits == 4:
        for_b, for_blocks = words_of(b.data), None if b.blocks is None else words_of(b.blocks)
    else:
        for_b = rows_of(b.data, (gemm.experts or gemm.batch) * gemm.n, ring.box_rows, *_weight_strides(b, gemm))
    if ring.groups and gemm.tma_out:
        for_c = describer(c, *((ring.stored_width, 64) if ring.swapped else (64, ring.stored_width)), gluon=True)
    return [for_a, None, None, for_b, for_blocks, None, None, for_c, None]
