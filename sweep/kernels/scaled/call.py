"""The functions that users call for quantised and grouped products."""

import torch
from torch import Tensor

from sweep.formats import FORMATS
from sweep.formats.codec import Quantized, format_of, result_dtype
from sweep.kernels.call import DTYPES, Plan, check_apart, check_ending, kind_of, plans, result_shape
from sweep.kernels.config import Card, KernelConfig
from sweep.kernels.launch import card_of, has_pdl
from sweep.kernels.scaled.config import can_stream
from sweep.kernels.scaled.elements import quantize_into, widen
from sweep.kernels.scaled.experts import MOST_EXPERTS
from sweep.kernels.scaled.launch import Side, as_multiplied, schedule, side_of
from sweep.kernels.scaled.shuffle import Shuffled

type Weights = Tensor | Quantized | Shuffled


def scaled_matmul(
    a: Tensor | Quantized,
    b: Quantized | Shuffled,
    bias: Tensor | None = None,
    *,
    out: Tensor | None = None,
    pdl: bool = False,
    fast_accum: bool = False,
    config: KernelConfig | None = None,
) -> Tensor:
    """a @ b + bias for a quantised `b`, summed in fp32 and rounded once. Forward only.

    `a` is [M, K] and `b` is [K, N], or both have the same batch. With FP8 weights, `a` has their format. With FP4
    weights, it is bf16, fp16 or FP4. `out` sets the output type, by default `a`'s or bf16; as uint8 it takes packed
    e2m1, with half as many columns. `fast_accum` lets an FP8 sum stay in the matrix units, which keep about 14 bits.
    With `pdl`, `b` is read while the previous kernel is still running, so it must not be that kernel's output.
    """
    if isinstance(b, Tensor):
        raise ValueError("b must come from quantize(..., weight=True), or from preshuffle")
    return _multiply(a, b, bias, None, out, pdl, fast_accum, config)


def grouped_matmul(
    a: Tensor | Quantized,
    b: Weights,
    offsets: Tensor,
    *,
    out: Tensor | None = None,
    pdl: bool = False,
    fast_accum: bool = False,
    config: KernelConfig | None = None,
) -> Tensor:
    """Each expert's rows of `a` times its weight, in one launch. Otherwise as `scaled_matmul`.

    `a` is [M, K], sorted by expert, and `b` is [E, K, N]: quantised, or in `a`'s 16-bit type. `offsets` has, in int32
    on the card, where each expert's rows end. It is read when the kernel runs, so a graph may be replayed with another
    routing. Rows after the last expert's are left alone.
    """
    if offsets.dtype != torch.int32 or offsets.shape != b.shape[:-2] or not offsets.is_contiguous():
        raise ValueError(f"offsets must be contiguous int32, with one for each entry of b, {tuple(b.shape)}")
    if len(a.shape) != 2 or len(b.shape) != 3 or a.shape[1] != b.shape[1]:
        raise ValueError(f"cannot multiply shapes {tuple(a.shape)} and {tuple(b.shape)} by groups")
    if not 1 <= b.shape[0] <= MOST_EXPERTS:
        raise ValueError(f"there must be from 1 to {MOST_EXPERTS} experts, not {b.shape[0]}")
    return _multiply(a, b, None, offsets, out, pdl, fast_accum, config)


def _multiply(
    a: Tensor | Quantized,
    b: Weights,
    bias: Tensor | None,
    offsets: Tensor | None,
    out: Tensor | None,
    pdl: bool,
    fast_accum: bool,
    config: KernelConfig | None,
) -> Tensor:
    shape = result_shape(a, b) if offsets is None else (a.shape[0], b.shape[2])
    left, right = side_of(a)._replace(offsets=offsets), side_of(b)
    if out is None:
        out = b.data.new_empty(shape, dtype=result_dtype(a))
    elif out.dtype == torch.uint8:
        if out.shape != (packed := (*shape[:-1], (shape[-1] + 1) // 2)):
            raise ValueError(f"out has shape {tuple(out.shape)}, and the packed product {packed}")
        whole = out.new_empty(shape, dtype=torch.float32)
        _multiply(a, b, bias, offsets, whole, pdl, fast_accum, config)
        return quantize_into(whole, Quantized("fp4", shape, out), pdl=has_pdl(card_of(out.device))).data
    else:
        check_apart(out, left.data, right.data)

    key = *map(_kinds, (left, right)), a.shape, b.shape, kind_of(bias), kind_of(out), pdl, fast_accum, config
    if (plan := plans.get(key)) is None:
        check_ending(shape, a.shape[-1], bias, out, *left[:3], *right[:3], offsets)
        _check(a, b, out, grouped=offsets is not None)
    if not out.numel():
        return out
    card = card_of(out.device)
    left, pdl = as_multiplied(a, right, offsets, pdl, card, widen)
    if plan is None:
        steps = schedule(left, right, bias, out, pdl, fast_accum, config, card)
        plan = Plan.kept(key, steps, left, right, bias, out)
    plan.run(left, right, bias, out)
    return out


def refusal(act_dtype: str, dtype: str, card: Card) -> str | None:
    """Why these formats cannot be multiplied."""
    if FORMATS[dtype].bits == 32:
        return "a grouped product, or one with a quantised operand, takes no 32-bit weights"
    if FORMATS[dtype].bits == 4:
        suits = act_dtype in ("bf16", "fp16") or FORMATS[act_dtype].bits == 4
        return None if suits else f"FP4 weights need activations in bf16, fp16 or FP4, not {act_dtype}"
    if act_dtype != dtype:
        return f"{dtype} weights need activations in {dtype} too, not {act_dtype}"
    return "FP8 needs sm_89 or later" if card.arch < 89 and FORMATS[dtype].bits == 8 else None


def _kinds(side: Side) -> tuple:
    return *map(kind_of, (*side[:3], side.offsets)), side.format, side.shuffled


def _check(a: Tensor | Quantized, b: Weights, out: Tensor, grouped: bool) -> None:
    if isinstance(b, Quantized) and not b.weight:
        raise ValueError("b must come from quantize(..., weight=True), or from preshuffle")
    if isinstance(a, Quantized) and a.weight:
        raise ValueError("a was quantised as a weight")
    if not a.shape[-1] or (a.shape[:-2] != b.shape[:-2] and not grouped):
        raise ValueError(f"cannot multiply shapes {tuple(a.shape)} and {b.shape}")
    if out.dtype not in DTYPES:
        raise ValueError(f"out must have one of {DTYPES}, or be uint8; not {out.dtype}")
    card, dtype = card_of(out.device), b.format if isinstance(b, Shuffled) else format_of(b)
    if rule := refusal(format_of(a) or "fp32", dtype or "fp32", card):
        raise ValueError(rule)
    if isinstance(b, Shuffled) and not can_stream(b.shape[-2], FORMATS[b.format].bits, card):
        raise ValueError("pre-shuffled weights need sm_90")
