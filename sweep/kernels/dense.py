"""From a 16- or 32-bit product and a config to kernel launches."""

from typing import Any

from torch import Tensor

from sweep.kernels import thin
from sweep.kernels.any_width import any_width
from sweep.kernels.choose import candidates
from sweep.kernels.config import Card, Gemm, KernelConfig
from sweep.kernels.direct import direct
from sweep.kernels.few_tokens import few_tokens
from sweep.kernels.launch import Grid, Launch, Schedule, Tensors, pdl_options, tile_options, with_sum
from sweep.kernels.many_tokens import many_tokens
from sweep.kernels.scalar import scalar
from sweep.kernels.scaled.launch import Side, through_ring
from sweep.kernels.strides import dense_rows, describer, rows_aligned, strides_of, tma_stores
from sweep.kernels.vector import vector

PDL_LEAD = 1024  # elements of K: about 2 µs of a 64-row tile's reads


def describe(a: Tensor, b: Tensor, out: Tensor, tf32: bool, pdl: bool = False) -> Gemm:
    size = b.element_size()
    return Gemm(
        batch=a.shape[0] if a.ndim == 3 else 1,
        m=a.shape[-2],
        n=b.shape[-1],
        k=a.shape[-1],
        size=size,
        out_size=out.element_size(),
        ieee=size == 4 and not tf32,
        k_major=a.stride(-1) == b.stride(-2) == 1,
        # Triton notes only whether an integer argument is a multiple of 16.
        wide_loads=a.shape[-1] % 16 == 0 and rows_aligned(a, 16) and rows_aligned(b, 16),
        suits_tma=tma_stores(out) and all(rows_aligned(x, 16 // x.element_size()) for x in (a, b)),
        mixed=a.dtype != b.dtype,
        pdl=pdl,
        dense_rows=dense_rows(a) and dense_rows(b.mT),
    )


def broken_rule(config: KernelConfig, gemm: Gemm, card: Card) -> str | None:
    return thin.broken_rule(config, gemm, card) if config.kernel == "thin" else config.broken_rule(gemm, card)


def schedule(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    out: Tensor,
    tf32: bool,
    pdl: bool,
    config: KernelConfig | None,
    card: Card,
) -> Schedule:
    """The kernel launches of one product, for running or for compiling ahead."""
    gemm = describe(a, b, out, tf32, pdl)
    chosen = config or candidates(gemm, card)[0]
    if rule := broken_rule(chosen, gemm, card):
        raise ValueError(rule)
    product = {"wide": _wide, "many": _many, "thin": _thin}.get(chosen.kernel, _by_pointers)
    return with_sum(lambda t: product(t, gemm, chosen, card), (a, b, bias, out), chosen.split_k, pdl, card)


def _options(gemm: Gemm, config: KernelConfig) -> dict[str, Any]:
    return tile_options(config) | pdl_options(gemm.pdl)


def _precision(gemm: Gemm) -> dict[str, str]:
    return {"PRECISION": "ieee" if gemm.ieee else "tf32"}


def _by_pointers(tensors: Tensors, gemm: Gemm, config: KernelConfig, _: Card) -> Launch:
    grid, (m, n, k) = Grid.of(*gemm[:4], config), gemm[1:4]
    sizes = m, n, k, *map(strides_of, (tensors.a, tensors.b, tensors.target)), *grid[:4]
    constants = _options(gemm, config)
    constants |= {"ONE_ROW": grid.tiles_m == 1, "WHOLE_K": grid.steps * grid.split * config.block_k == k}

    def pointers(t: Tensors) -> tuple:
        return t.a, t.b, t.fused_bias, t.target

    if config.kernel == "vector":
        return Launch(vector, grid.tiles, pointers, sizes, constants)
    if config.kernel == "direct":
        # Told that it has the registers, the assembler starts all of a step's loads before its first product.
        return Launch(direct, grid.tiles, pointers, sizes, constants | {"maxnreg": 128})
    constants["M_MULTIPLE"] = 8 if tensors.a.stride(-2) == 1 and m % 8 == 0 else 1
    if config.kernel == "scalar":
        del constants["ONE_ROW"], constants["WHOLE_K"]
        constants |= {
            "STAGES": config.stages,
            "A_K_MAJOR": tensors.a.stride(-1) == 1,
            "B_K_MAJOR": tensors.b.stride(-2) == 1,
        }
        return Launch(scalar, grid.tiles, pointers, (*sizes, grid.split), constants)
    constants |= {"SLICES": config.slices, **_precision(gemm)}
    return Launch(few_tokens, grid.tiles, pointers, (*sizes, grid.split), constants)


def _thin(tensors: Tensors, gemm: Gemm, config: KernelConfig, card: Card) -> Launch:
    def sides(t: Tensors) -> Tensors:
        return Tensors(Side(t.a), Side(t.b), *t[2:])

    return through_ring(sides(tensors), thin.as_scaled(gemm, card), config, card).converting(sides)


def _tma_sizes(a: Tensor, gemm: Gemm, config: KernelConfig, grid: Grid) -> tuple:
    """They end with the last tile's corner. TMA starts a row on 16 bytes."""
    row, column = gemm.m - config.block_m, gemm.n - config.block_n
    corner = max(0, row if a.stride(-1) == 1 else (row + 7) & -8), max(0, (column + 7) & -8)
    return gemm.n, grid.tiles_m, grid.tiles_n, grid.inverses, grid.tiles, grid.split, grid.steps, *corner


def _many(tensors: Tensors, gemm: Gemm, config: KernelConfig, card: Card) -> Launch:
    (a, b, _, _, c), grid = tensors, Grid.of(*gemm[:4], config)
    for_a, for_b = describer(a, config.block_m, config.block_k), describer(b, config.block_k, config.block_n)
    for_c = describer(c, config.block_m, config.block_n // 2)

    def descriptors(t: Tensors) -> tuple:
        return for_a(t.a), for_b(t.b), t.fused_bias, for_c(t.target)

    constants = _options(gemm, config) | _precision(gemm)
    constants |= {"A_TRANSPOSED": a.stride(-1) != 1, "B_TRANSPOSED": b.stride(-1) != 1}
    programs = min(grid.tiles, card.sms * config.resident(gemm, card))
    return Launch(many_tokens, programs, descriptors, _tma_sizes(a, gemm, config, grid), constants)


def _wide(tensors: Tensors, gemm: Gemm, config: KernelConfig, card: Card) -> Launch:
    grid, swap, (rigid, width), parts = Grid.of(*gemm[:4], config), config.swapped, config.sides, config.parts

    def operands(t: Tensors) -> tuple[Tensor, Tensor]:
        return (t.b, t.a) if swap else (t.a, t.b)

    x, y = operands(tensors._replace(b=tensors.b.mT))
    for_x = describer(x, rigid, config.block_k, gluon=True)
    for_y = [describer(y, part, config.block_k, gluon=True) for part in parts]
    stored = [min(part, config.stored_width(gemm)) for part in parts]
    for_c = [describer(tensors.target, *((each, rigid) if swap else (rigid, each)), gluon=True) for each in stored]
    unused = [None] * (3 - len(parts))

    def descriptors(t: Tensors) -> tuple:
        x, y = operands(t)
        targets = [each(t.target) for each in for_c]
        return for_x(x), *[each(y) for each in for_y], *unused, *targets, *unused, t.fused_bias

    constants: dict[str, Any] = {"num_warps": config.warps, **pdl_options(gemm.pdl)}
    constants |= {"PARTS": len(parts), "WIDTH": width, "STAGES": config.stages, "SWAP": swap, "HALVES": config.halves}
    if config.warps == 4:
        # Half of the SM's, which leaves room for the next kernel to start; but one instruction must fit as well.
        constants["maxnreg"] = 128 if parts[0] < 256 else 168
    # The next kernel should read its weights during our end. Where it would find idle SMs at once, it must wait.
    lead = PDL_LEAD // config.block_k if 2 * grid.tiles <= card.sms else grid.steps
    sizes = *_tma_sizes(tensors.a, gemm, config, grid), lead
    return Launch(any_width, min(grid.tiles, card.sms), descriptors, sizes, constants)
