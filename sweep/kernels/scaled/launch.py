"""From a quantised or grouped product and a config to kernel launches."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from sweep.formats import FORMATS
from sweep.formats.codec import Quantized
from sweep.kernels.config import Card, KernelConfig
from sweep.kernels.launch import (
    Launch,
    Schedule,
    Tensors,
    boxes_of,
    describer,
    pdl_options,
    rows_aligned,
    strides_of,
    with_sum,
)
from sweep.kernels.scaled.choose import candidates
from sweep.kernels.scaled.config import Geometry, ScaledGemm, broken_rule
from sweep.kernels.scaled.elements import as_bytes
from sweep.kernels.scaled.portable import portable
from sweep.kernels.scaled.shuffle import CHUNK, Shuffled
from sweep.kernels.scaled.streamed import streamed
from sweep.kernels.tiles import inverses_of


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
    if x.format == "fp8_row":
        return Side(x.data, None, x.scale, x.format, isinstance(x, Shuffled))
    return Side(x.data, as_bytes(x.scale), x.tensor_scale, x.format, isinstance(x, Shuffled))


def can_stream(k: int, bits: int, card: Card) -> bool:
    return card.arch == 90 and card.gluon and k % CHUNK[bits] == 0


def dense_rows(x: Tensor) -> bool:
    """Whether TMA can take it as one run of rows, batch and all."""
    follows = x.ndim == 2 or len(x) == 1 or x.stride(0) == x.shape[1] * x.stride(1)
    return x.stride(-1) == 1 and follows and rows_aligned(x, 16 // x.element_size())


def with_dense_rows(a: Side) -> Side:
    """Pre-shuffled weights have no kernel for other activations, so those are copied."""
    return a if dense_rows(a.data) else a._replace(data=a.data.clone(memory_format=torch.contiguous_format))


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
        tma_out=a.offsets is None and out.stride(-1) == 1 and rows_aligned(out, 16 // out.element_size()),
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
    return with_sum(lambda t: _product(t, gemm, chosen, card), (a, b, bias, out), chosen.split_k, pdl, card)


def _by_row(x: Tensor | None, weight: bool) -> tuple[int, int, int]:
    """(batch, row, along K). A weight's rows are its N columns, and a tensor's scale is every row's."""
    if x is None or x.ndim == 1:
        return 0, 0, 0
    return strides_of(x.mT if weight else x)


def _product(tensors: Tensors, gemm: ScaledGemm, config: KernelConfig, card: Card) -> Launch:
    a, b, _, _, c = tensors
    batch, m, n, k = gemm[:4]
    split, tiles_m, tiles_n = config.split_k, -(-m // config.block_m), -(-n // config.block_n)
    # Each expert may have one ragged row of tiles.
    tiles = (tiles_m + gemm.weights if gemm.experts else batch * split * tiles_m) * tiles_n
    tiling = tiles_m, tiles_n, inverses_of(tiles_m, tiles_n, batch, split), -(-k // (config.block_k * split)), split
    a_strides = [_by_row(each, weight=False) for each in a[:3]]
    b_strides = [_by_row(each, weight=True) for each in b[:3]]
    constants: dict[str, Any] = {"DEPTH": gemm.depth, "PROMOTE": gemm.promotes, **pdl_options(gemm.pdl)}
    constants["EXPERTS"] = gemm.experts and max(32, triton.next_power_of_2(gemm.experts))

    def pointers(t: Tensors) -> tuple:
        return *t.a[:3], *t.b[:3], t.bias if split == 1 else None, t.target, t.a.offsets

    if config.kernel == "portable":
        constants |= {"BLOCK_M": config.block_m, "BLOCK_N": config.block_n, "BLOCK_K": config.block_k}
        constants |= {"num_warps": config.warps, "num_stages": config.stages}
        sizes: tuple = (gemm.experts, m, n, (k, (k + 1) // 2), *a_strides, *b_strides, strides_of(c), *tiling)
        return Launch(portable, tiles, pointers, sizes, constants)

    ring = Geometry(config, gemm)
    resident = ring.resident(card)
    at_launch, registers = ring.registers(resident)
    constants |= {"BOXES": ring.boxes, "STAGES": config.stages, "GROUPS": ring.groups}
    constants |= {"SWAP": ring.swapped, "REGISTERS": registers, "maxnreg": at_launch}
    constants["num_warps"] = config.warps // max(1, ring.groups)
    constants["ALIGNED"] = bool(ring.groups) and n % 8 == 0 and c.stride(-1) == 1 and rows_aligned(c, 8)
    if gemm.bits == 4:  # its scales come by TMA
        b_strides[1] = 0, 0, 0
    describers = _describers(tensors, ring)

    def descriptors(t: Tensors) -> tuple:
        return tuple(each(x) if each else x for each, x in zip(describers, pointers(t), strict=True))

    strides = *a_strides[1:], *b_strides[1:], None if describers[-2] else strides_of(c)
    # A broad tile that would overhang the last token moves back, as in `locate_corner`.
    sizes = (
        gemm.experts,
        m,
        n,
        k // gemm.chunk,
        *strides,
        *tiling,
        tiles,
        max(0, m - config.block_m) if ring.groups else m,
    )
    return Launch(streamed, min(tiles, resident * card.sms), descriptors, sizes, constants)


def _describers(tensors: Tensors, ring: Geometry) -> list[Callable[[Tensor], Any] | None]:
    """For each of the kernel's tensors that goes by TMA. Inputs are seen as [chunk, row, what a row has of a chunk]."""
    (config, gemm), (a, b, _, _, c) = ring, tensors
    chunks = gemm.k // gemm.chunk

    def rows_of(x: Tensor, rows: int, box_rows: int, chunk_stride: int, row_stride: int) -> Callable[[Tensor], Any]:
        shape, box = [chunks, rows, gemm.chunk], [ring.chunks, box_rows, gemm.chunk]
        return boxes_of(x.dtype, shape, [chunk_stride, row_stride, 1], box)

    def words_of(x: Tensor) -> Callable[[Tensor], Any]:
        view = x.transpose(0, 1)
        box = [ring.chunks, ring.box_rows // 16, x.shape[2]]
        return boxes_of(torch.int32, list(view.shape), list(view.stride()), box, swizzled=False)

    for_a, for_blocks, for_c = (
        rows_of(a.data, gemm.batch * gemm.m, config.block_m, gemm.chunk, a.data.stride(-2)),
        None,
        None,
    )
    if gemm.bits == 4:
        for_b, for_blocks = words_of(b.data), None if b.blocks is None else words_of(b.blocks)
    else:
        strides = b.data.stride()[:2] if b.shuffled else (gemm.chunk, b.data.stride(-1))
        for_b = rows_of(b.data, (gemm.experts or gemm.batch) * gemm.n, ring.box_rows, *strides)
    if ring.groups and gemm.tma_out:
        for_c = describer(c, *((ring.stored_width, 64) if ring.swapped else (64, ring.stored_width)), gluon=True)
    return [for_a, None, None, for_b, for_blocks, None, None, for_c, None]
