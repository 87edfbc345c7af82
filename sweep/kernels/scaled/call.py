"""The function that users call with quantised weights."""

import torch
from torch import Tensor

from sweep.formats import FORMATS
from sweep.formats.codec import Quantized, allocator, assemble
from sweep.kernels.call import DTYPES, Plan, check_ending, kind_of, plans, result_shape
from sweep.kernels.config import Card, KernelConfig
from sweep.kernels.launch import card_of, has_pdl
from sweep.kernels.scaled.elements import quantize_into, widen
from sweep.kernels.scaled.launch import Side, can_stream, schedule, side_of, with_dense_rows
from sweep.kernels.scaled.shuffle import Shuffled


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
    if out is None:
        out = b.data.new_empty(result_shape(a, b), dtype=a.dtype if isinstance(a, Tensor) else torch.bfloat16)
    elif out.dtype == torch.uint8:
        shape = result_shape(a, b)
        if out.shape != (packed := (*shape[:-1], (shape[-1] + 1) // 2)):
            raise ValueError(f"out has shape {tuple(out.shape)}, and the packed product {packed}")
        whole = out.new_empty(shape, dtype=torch.float32)
        scaled_matmul(a, b, bias, out=whole, pdl=pdl, fast_accum=fast_accum, config=config)
        return quantize_into(whole, Quantized("fp4", shape, out), pdl=has_pdl(card_of(out.device))).data

    left, right = side_of(a), side_of(b)
    key = *map(_kinds, (left, right)), a.shape, b.shape, kind_of(bias), kind_of(out), pdl, fast_accum, config
    if (plan := plans.get(key)) is None:
        _check(a, b, bias, out)
    if not out.numel():
        return out
    if isinstance(a, Quantized) and a.form.bits == 4:
        # The product follows a kernel of ours that leaves `b` alone, so their overlap is always safe.
        left, pdl = Side(widen(a, pdl), factor=a.tensor_scale), has_pdl(card_of(out.device))
    elif right.shuffled:
        left = with_dense_rows(left)
    if plan is None:
        steps = schedule(left, right, bias, out, pdl, fast_accum, config, card_of(out.device))
        plan = Plan.kept(key, steps, left, right, bias, out)
    plan.run(left, right, bias, out)
    return out


def refusal(act_dtype: str, dtype: str, card: Card) -> str | None:
    """Why these formats cannot be multiplied."""
    if not FORMATS[dtype].quantized:
        return "only a product with quantised weights can have other quantised operands"
    if FORMATS[dtype].bits == 4:
        suits = act_dtype in ("bf16", "fp16") or FORMATS[act_dtype].bits == 4
        return None if suits else f"FP4 weights need activations in bf16, fp16 or FP4, not {act_dtype}"
    if act_dtype != dtype:
        return f"{dtype} weights need activations in {dtype} too, not {act_dtype}"
    return "FP8 needs sm_89 or later" if card.arch < 89 else None


def _kinds(side: Side) -> tuple:
    return *map(kind_of, side[:3]), side.format, side.shuffled


def _check(a: Tensor | Quantized, b: Quantized | Shuffled, bias: Tensor | None, out: Tensor) -> None:
    if not isinstance(b, Shuffled) and not (isinstance(b, Quantized) and b.weight):
        raise ValueError("b must come from quantize(..., weight=True), or from preshuffle")
    if isinstance(a, Quantized) and a.weight:
        raise ValueError("a was quantised as a weight")
    if a.shape[:-2] != b.shape[:-2]:
        raise ValueError(f"cannot multiply shapes {tuple(a.shape)} and {b.shape}")
    if out.dtype not in DTYPES:
        raise ValueError(f"out must have one of {DTYPES}, or be uint8; not {out.dtype}")
    check_ending(result_shape(a, b), a.shape[-1], bias, out, *side_of(a)[:3], *side_of(b)[:3])
    for name, x in (("a", a), ("b", b)):
        if isinstance(x, Quantized):
            _check_parts(name, x)
    card, names = card_of(out.device), {torch.bfloat16: "bf16", torch.float16: "fp16"}
    if rule := refusal(names.get(a.dtype, "fp32") if isinstance(a, Tensor) else a.format, b.format, card):
        raise ValueError(rule)
    if isinstance(b, Shuffled) and not can_stream(b.shape[-2], FORMATS[b.format].bits, card):
        raise ValueError("pre-shuffled weights need sm_90")


def _check_parts(name: str, x: Quantized) -> None:
    """It may have been put together by hand, from a checkpoint."""
    right = assemble(x.format, x.shape, x.weight, False, allocator("meta"))
    for part in ("data", "scale", "tensor_scale"):
        given, wanted = (
            None if each is None else (each.dtype, tuple(each.shape)) for each in (vars(x)[part], vars(right)[part])
        )
        if given != wanted:
            raise ValueError(f"{name}.{part} is {given}, and {x.format} of shape {x.shape} has {wanted}")
