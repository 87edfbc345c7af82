"""From a product and a config to kernel launches."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor as GluonDescriptor
from triton.tools.tensor_descriptor import TensorDescriptor

from sweep.kernels.any_width import any_width
from sweep.kernels.choose import candidates
from sweep.kernels.config import HOPPER_SHARED_BYTES, Card, Gemm, KernelConfig
from sweep.kernels.direct import direct
from sweep.kernels.few_tokens import few_tokens
from sweep.kernels.many_tokens import many_tokens
from sweep.kernels.sum_slices import sum_slices
from sweep.kernels.tiles import inverses_of
from sweep.kernels.vector import vector

PDL_LEAD = 1024  # elements of K: about 2 µs of a 64-row tile's reads


class Tensors(NamedTuple):
    a: Any  # tensors; or with quantised weights, records of their parts
    b: Any
    bias: Tensor | None
    out: Tensor
    target: Tensor  # what the product kernel writes: `out`, or the partial sums of a split K


class Launch:
    """`bind` gives the kernel's first arguments, which change from call to call; `constants` are its last, by name."""

    def __init__(
        self, kernel: Any, programs: int, bind: Callable[[Tensors], tuple], sizes: tuple, constants: dict[str, Any]
    ) -> None:
        self.kernel, self.programs, self._bind = kernel, programs, bind
        self._fixed = (*sizes, *(constants[name] for name in kernel.arg_names if name in constants))
        self._options = {name: value for name, value in constants.items() if name not in kernel.arg_names}
        self._options["enable_fp_fusion"] = True  # off by default from Triton 3.10, and `vector` lives on it

    def arguments(self, tensors: Tensors) -> tuple:
        return self._bind(tensors) + self._fixed

    def compile(self, tensors: Tensors) -> Any:
        return self.kernel.warmup(*self.arguments(tensors), grid=(1,), **self._options)


class Schedule(NamedTuple):
    launches: list[Launch]
    partial_shape: tuple[int, int, int] | None

    def tensors(self, a: Any, b: Any, bias: Tensor | None, out: Tensor) -> Tensors:
        # Allocated for each call, so that calls on other streams or in other graphs share nothing.
        target = out.new_empty(self.partial_shape, dtype=torch.float32) if self.partial_shape else out
        return Tensors(a, b, bias, out, target)


@functools.cache
def card_of(device: torch.device) -> Card:
    if triton.knobs.runtime.interpret:
        return Card(arch=90, sms=4, shared_bytes=HOPPER_SHARED_BYTES, gluon=False)
    if device.type != "cuda":
        raise ValueError(f"the kernels need a CUDA GPU, and the tensors are on {device}")
    gpu: Any = torch.cuda.get_device_properties(device)
    return Card(10 * gpu.major + gpu.minor, gpu.multi_processor_count, gpu.shared_memory_per_block_optin)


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
        suits_tma=out.stride(-1) == 1 and all(rows_aligned(x, 16 // x.element_size()) for x in (a, b, out)),
        mixed=a.dtype != b.dtype,
        pdl=pdl,
    )


def strides_of(x: Tensor | None) -> tuple[int, int, int]:
    """(batch, row, column). An unused batch stride is 0, so that it never causes another compile."""
    if x is None:
        return 0, 0, 0
    return x.stride(0) if x.ndim == 3 and x.shape[0] > 1 else 0, x.stride(-2), x.stride(-1)


def rows_aligned(x: Tensor, elements: int) -> bool:
    """Whether one of the matrix's dimensions is contiguous, and its other strides are multiples of `elements`."""
    batch, row, column = strides_of(x)
    outer = [row if column == 1 else column, *[batch] * (x.ndim == 3 and x.shape[0] > 1)]
    return 1 in (row, column) and x.data_ptr() % 16 == 0 and all(stride and stride % elements == 0 for stride in outer)


def describer(x: Tensor, rows: int, columns: int, gluon: bool = False) -> Callable[[Tensor], Any]:
    if x.stride(-1) != 1:
        x, rows, columns = x.mT, columns, rows
    batch, row, _ = strides_of(x)
    geometry = [1, *x.shape][-3:], [batch or row * x.shape[-2], row, 1], [1, rows, columns]
    return boxes_of(x.dtype, *geometry) if gluon else lambda base: TensorDescriptor(base, *geometry)


def boxes_of(
    dtype: torch.dtype, shape: list[int], strides: list[int], box: list[int], swizzled: bool = True
) -> Callable[[Tensor], Any]:
    """Makes Gluon's TMA descriptors."""
    if swizzled:
        element = gl.float8e4nv if dtype == torch.float8_e4m3fn else getattr(gl, str(dtype).removeprefix("torch."))
        layout = gl.NVMMASharedLayout.get_default_for(box, element)
    else:
        layout = gl.NVMMASharedLayout(0, 8 * dtype.itemsize, len(box))
    return lambda base: GluonDescriptor(base, shape, strides, box, layout)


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
    if rule := chosen.broken_rule(gemm, card):
        raise ValueError(rule)
    return with_sum(lambda t: _product(t, gemm, chosen, card), (a, b, bias, out), chosen.split_k, pdl, card)


def has_pdl(card: Card) -> bool:
    return card.arch >= 90 and not triton.knobs.runtime.interpret


def with_sum(product: Callable[[Tensors], Launch], operands: tuple, split: int, pdl: bool, card: Card) -> Schedule:
    """A product's launch, and the one that adds the parts of a split K."""
    if pdl and not has_pdl(card):
        raise ValueError("pdl needs sm_90 or later")
    out = operands[-1]
    batch, m, n = (1, *out.shape)[-3:]
    plan = Schedule([], (batch * split, m, n) if split > 1 else None)
    plan.launches.append(product(plan.tensors(*operands)))
    if split > 1:
        slices = max(8, 1 << (split - 1).bit_length())
        block = max(16, 2048 // slices)
        # Only our own first kernel precedes this one, so overlapping its launch is always safe.
        constants = {"SLICES": slices, "BLOCK": block, "num_warps": 2, **pdl_options(has_pdl(card))}
        programs, sizes = batch * m * -(-n // block), (m, n, strides_of(out), split)
        plan.launches.append(Launch(sum_slices, programs, lambda t: (t.target, t.bias, t.out), sizes, constants))
    return plan


def pdl_options(on: bool) -> dict[str, bool]:
    return {"PDL": True, "launch_pdl": True} if on else {"PDL": False}


def _product(tensors: Tensors, gemm: Gemm, config: KernelConfig, card: Card) -> Launch:
    a, b, _, _, c = tensors
    batch, m, n, k = gemm[:4]
    block_m, block_n, block_k, split = config.block_m, config.block_n, config.block_k, config.split_k
    tiles_m, tiles_n, steps = -(-m // block_m), -(-n // block_n), -(-k // (block_k * split))
    tiles = batch * split * tiles_m * tiles_n
    # TMA starts a row on 16 bytes.
    last_corner = max(0, m - block_m if a.stride(-1) == 1 else (m - block_m + 7) & -8), max(0, (n - block_n + 7) & -8)
    tiling = tiles_m, tiles_n, inverses_of(tiles_m, tiles_n, batch, split)
    counts = n, *tiling, tiles, split, steps, *last_corner
    constants: dict[str, Any] = {"num_warps": config.warps, **pdl_options(gemm.pdl)}
    if config.kernel == "wide":
        # The next kernel should read its weights during our end. Where it would find idle SMs at once, it must wait.
        lead = PDL_LEAD // block_k if 2 * tiles <= card.sms else steps
        return _wide(tensors, gemm, config, min(tiles, card.sms), (*counts, lead), constants)
    constants |= {"BLOCK_M": block_m, "BLOCK_N": block_n, "BLOCK_K": block_k, "num_stages": config.stages}
    precision = {"PRECISION": "ieee" if gemm.ieee else "tf32"}

    def pointers(t: Tensors) -> tuple:
        return t.a, t.b, t.bias if split == 1 else None, t.target

    if config.kernel != "many":
        constants |= {"ONE_ROW": tiles_m == 1, "WHOLE_K": steps * split * block_k == k}
        sizes = (m, n, k, strides_of(a), strides_of(b), strides_of(c), *tiling, steps)
        if config.kernel == "vector":
            return Launch(vector, tiles, pointers, sizes, constants)
        if config.kernel == "direct":
            # Told that it has the registers, the assembler starts all of a step's loads before its first product.
            return Launch(direct, tiles, pointers, sizes, constants | {"maxnreg": 128})
        constants |= {"SLICES": config.slices, "M_MULTIPLE": 8 if a.stride(-2) == 1 and m % 8 == 0 else 1}
        return Launch(few_tokens, tiles, pointers, (*sizes, split), constants | precision)

    constants |= {"A_TRANSPOSED": a.stride(-1) != 1, "B_TRANSPOSED": b.stride(-1) != 1}
    for_a, for_b = describer(a, block_m, block_k), describer(b, block_k, block_n)
    for_c = describer(c, block_m, block_n // 2)

    def descriptors(t: Tensors) -> tuple:
        a, b, bias, c = pointers(t)
        return for_a(a), for_b(b), bias, for_c(c)

    programs = min(tiles, card.sms * config.resident(gemm, card))
    return Launch(many_tokens, programs, descriptors, counts, constants | precision)


def _wide(tensors: Tensors, gemm: Gemm, config: KernelConfig, programs: int, counts: tuple, constants: dict) -> Launch:
    swap, (rigid, width), parts = config.swapped, config.sides, config.parts

    def operands(t: Tensors) -> tuple[Tensor, Tensor]:
        return (t.b, t.a) if swap else (t.a, t.b)

    x, y = operands(tensors._replace(b=tensors.b.mT))
    for_x = describer(x, rigid, config.block_k, gluon=True)
    for_y = [describer(y, part, config.block_k, gluon=True) for part in parts]
    stored = [min(part, config.stored_width(gemm)) for part in parts]
    for_c = [describer(tensors.target, *((each, rigid) if swap else (rigid, each)), gluon=True) for each in stored]
    unused = [None] * (3 - len(parts))

    def descriptors(t: Tensors) -> tuple:
        (x, y), bias = operands(t), t.bias if config.split_k == 1 else None
        return for_x(x), *[each(y) for each in for_y], *unused, *[each(t.target) for each in for_c], *unused, bias

    constants |= {"PARTS": len(parts), "WIDTH": width, "STAGES": config.stages, "SWAP": swap, "HALVES": config.halves}
    if config.warps == 4:
        # Half of the SM's, which leaves room for the next kernel to start; but one instruction must fit as well.
        constants["maxnreg"] = 128 if parts[0] < 256 else 168
    return Launch(any_width, programs, descriptors, counts, constants)
