"""Check the tensors, choose a config and launch."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from sweep.kernels.choose import default_config
from sweep.kernels.config import Card, Gemm, KernelConfig
from sweep.kernels.few_tokens import few_tokens
from sweep.kernels.many_tokens import many_tokens
from sweep.kernels.sum_slices import sum_slices
from sweep.kernels.vector import vector

DTYPES = (torch.bfloat16, torch.float16, torch.float32)
MAX_SIZE = 2**31 - 2**11  # indices are 32-bit, with room for a last ragged block; offsets are 64-bit


class Launch(NamedTuple):
    kernel: Any
    programs: int
    arguments: tuple
    options: dict[str, Any]


def matmul(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor | None = None,
    tf32: bool = False,
    pdl: bool = False,
    config: KernelConfig | None = None,
) -> Tensor:
    """a @ b + bias, summed in fp32 and rounded once. Forward only.

    `a` is [M, K] and `b` is [K, N], or both have a leading batch; any strides will do. `bias` is [N]. `out` sets the
    output type, and must not overlap the inputs. fp32 inputs are multiplied in full precision unless `tf32` is set.
    """
    if a.ndim not in (2, 3) or a.ndim != b.ndim or a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-2]:
        raise ValueError(f"cannot multiply shapes {tuple(a.shape)} and {tuple(b.shape)}")
    shape = (*a.shape[:-1], b.shape[-1])
    if out is None:
        out = a.new_empty(shape)
    _check(a, b, bias, out, shape)
    if a.shape[-1] == 0:
        return out.zero_() if bias is None else out.copy_(bias)
    if out.numel():
        with torch.cuda.device(a.device) if a.is_cuda else contextlib.nullcontext():
            for kernel, programs, arguments, options in launches(a, b, bias, out, tf32, pdl, config, card_of(a.device)):
                kernel[(programs,)](*arguments, **options)
    return out


def _check(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor, shape: tuple[int, ...]) -> None:
    if a.dtype != b.dtype or a.dtype not in DTYPES or out.dtype not in DTYPES:
        raise ValueError(f"a and b must share one of {DTYPES}, and out have one: got {a.dtype}, {b.dtype}, {out.dtype}")
    if out.shape != shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, and the product {shape}")
    if bias is not None and (bias.shape != shape[-1:] or not bias.is_contiguous()):
        raise ValueError(f"bias must be contiguous with shape {shape[-1:]}, not {tuple(bias.shape)}")
    if any(x.device != a.device for x in (b, bias, out) if x is not None):
        raise ValueError("all tensors must be on one device")
    if max(*shape, a.shape[-1]) > MAX_SIZE:
        raise ValueError(f"no dimension may exceed {MAX_SIZE}")


@functools.cache
def card_of(device: torch.device) -> Card:
    if triton.knobs.runtime.interpret:
        return Card(arch=90, sms=4, shared_bytes=227 * 1024)
    if device.type != "cuda":
        raise ValueError(f"the kernels need a CUDA GPU, and the tensors are on {device}")
    gpu: Any = torch.cuda.get_device_properties(device)
    return Card(10 * gpu.major + gpu.minor, gpu.multi_processor_count, gpu.shared_memory_per_block_optin)


def describe(a: Tensor, b: Tensor, out: Tensor, tf32: bool) -> Gemm:
    size = a.element_size()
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
        wide_loads=a.shape[-1] % 16 == 0 and _rows_aligned(a, 16) and _rows_aligned(b, 16),
        suits_tma=out.stride(-1) == 1 and all(_rows_aligned(x, 16 // x.element_size()) for x in (a, b, out)),
    )


def _strides(x: Tensor) -> tuple[int, int, int]:
    """(batch, row, column). An unused batch stride is 0, so that it never causes another compile."""
    return x.stride(0) if x.ndim == 3 and x.shape[0] > 1 else 0, x.stride(-2), x.stride(-1)


def _rows_aligned(x: Tensor, elements: int) -> bool:
    """Whether one of the matrix's dimensions is contiguous, and its other strides are multiples of `elements`."""
    batch, row, column = _strides(x)
    outer = [row if column == 1 else column, *[batch] * (x.ndim == 3 and x.shape[0] > 1)]
    return 1 in (row, column) and x.data_ptr() % 16 == 0 and all(stride and stride % elements == 0 for stride in outer)


def _descriptor(x: Tensor, rows: int, columns: int) -> TensorDescriptor:
    if x.stride(-1) != 1:
        x, rows, columns = x.mT, columns, rows
    batch, row, _ = _strides(x)
    return TensorDescriptor(x, [1, *x.shape][-3:], [batch or row * x.shape[-2], row, 1], [1, rows, columns])


def launches(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    out: Tensor,
    tf32: bool,
    pdl: bool,
    config: KernelConfig | None,
    card: Card,
) -> Iterator[Launch]:
    """The kernel launches of one product, for running or for compiling ahead."""
    gemm = describe(a, b, out, tf32)
    config = config or default_config(gemm, card)
    if rule := config.broken_rule(gemm, card):
        raise ValueError(rule)
    has_pdl = card.arch >= 90 and not triton.knobs.runtime.interpret
    if pdl and not has_pdl:
        raise ValueError("pdl needs sm_90 or later")

    batch, m, n = gemm[:3]
    split = config.split_k
    target = out if split == 1 else out.new_empty((batch * split, m, n), dtype=torch.float32)
    tensors = (a, b, bias if split == 1 else None, target)
    yield _product(*tensors, gemm, config, card, {"PRECISION": "tf32" if tf32 else "ieee", **_pdl(pdl)})
    if split > 1:
        slices = max(8, 1 << (split - 1).bit_length())
        block = max(16, 2048 // slices)
        # Only our own first kernel precedes this one, so overlapping its launch is always safe.
        options = {"SLICES": slices, "BLOCK": block, "num_warps": 2, **_pdl(has_pdl)}
        yield Launch(sum_slices, batch * m * -(-n // block), (target, bias, out, m, n, _strides(out), split), options)


def _pdl(on: bool) -> dict[str, bool]:
    return {"PDL": True, "launch_pdl": True} if on else {"PDL": False}


def _product(
    a: Tensor, b: Tensor, bias: Tensor | None, c: Tensor, gemm: Gemm, config: KernelConfig, card: Card, options: dict
) -> Launch:
    batch, m, n, k = gemm[:4]
    block_m, block_n, block_k, split = config.block_m, config.block_n, config.block_k, config.split_k
    tiles_m, tiles_n, steps = -(-m // block_m), -(-n // block_n), -(-k // (block_k * split))
    tiles = batch * split * tiles_m * tiles_n
    options |= {"BLOCK_M": block_m, "BLOCK_N": block_n, "BLOCK_K": block_k}
    options |= {"num_warps": config.warps, "num_stages": config.stages}
    if config.kernel != "many":
        options |= {"ONE_ROW": tiles_m == 1, "WHOLE_K": steps * split * block_k == k}
        common = (a, b, bias, c, m, n, k, _strides(a), _strides(b), _strides(c), tiles_m, tiles_n)
        if config.kernel == "vector":
            del options["PRECISION"]
            return Launch(vector, tiles, (*common, steps), options)
        options |= {"SLICES": config.slices, "M_MULTIPLE": 8 if a.stride(-2) == 1 and m % 8 == 0 else 1}
        return Launch(few_tokens, tiles, (*common, split, steps), options)

    options |= {"A_TRANSPOSED": a.stride(-1) != 1, "B_TRANSPOSED": b.stride(-1) != 1}
    tensors = _descriptor(a, block_m, block_k), _descriptor(b, block_k, block_n), bias
    arguments = (*tensors, _descriptor(c, block_m, block_n // 2), n, tiles_m, tiles_n, tiles, split, steps)
    return Launch(many_tokens, min(tiles, card.sms * config.resident(gemm, card)), arguments, options)
