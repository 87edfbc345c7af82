"""The function that users call. Checking, choosing and compiling happen once for each kind of call."""

from collections.abc import Callable
from typing import Any

import torch
import triton
from torch import Tensor

from sweep.kernels.config import KernelConfig
from sweep.kernels.dense import schedule
from sweep.kernels.launch import Launch, Schedule, Tensors, card_of

DTYPES = (torch.bfloat16, torch.float16, torch.float32)
MAX_SIZE = 2**31 - 2**11  # indices are 32-bit, with room for a last ragged block; offsets are 64-bit
MOST_PLANS = 4096

plans: dict[tuple, "Plan"] = {}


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

    `a` is [M, K] and `b` is [K, N], or both have a leading batch; any strides will do. A smaller batch of `b` is shared
    by runs of `a`'s entries, as in grouped-query attention. `a` has `b`'s type, or fp32. `bias` is [N]. `out` sets the
    output type, and must not overlap the inputs. fp32 inputs are multiplied in full precision unless `tf32` is set.
    With `pdl`, `b` is read while the previous kernel is still running, so it must not be that kernel's output.
    """
    if out is None:
        out = a.new_empty(result_shape(a, b))
    else:
        check_apart(out, a, b)
    key = kind_of(a), kind_of(b), kind_of(bias), kind_of(out), tf32, pdl, config
    if (plan := plans.get(key)) is None:
        _check(a, b, bias, out)
        if a.shape[-1] == 0 or not out.numel():
            return out.zero_() if bias is None else out.copy_(bias)
        views = _stacked(a, b, out)
        if views[0].data_ptr() != a.data_ptr() or views[2].data_ptr() != out.data_ptr():  # they had to be copied
            return out.copy_(matmul(*views[:2], bias, out=views[2], tf32=tf32, pdl=pdl, config=config).view(out.shape))
        # Only addresses are taken from the tensors of a call, so a plan for these views serves the originals.
        operands = *views[:2], bias, views[2]
        plan = Plan.kept(key, schedule(*operands, tf32, pdl, config, card_of(a.device)), *operands)
    plan.run(a, b, bias, out)
    return out


def check_apart(out: Tensor, a: Tensor, b: Tensor) -> None:
    """Only the starts are compared, since every call pays for it."""
    if out.data_ptr() in (a.data_ptr(), b.data_ptr()) and a.numel() and b.numel():
        raise ValueError("out must not overlap a or b")


def kind_of(x: Tensor | None) -> tuple | None:
    """All that a plan depends on."""
    return None if x is None else (x.shape, x.stride(), x.dtype, x.device, x.data_ptr() % 16 == 0)


def _stacked(a: Tensor, b: Tensor, out: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Entries that share a weight become the rows of one product, which reads it once."""
    if b.ndim == 3 and b.stride(0) == 0:
        b = b[:1]
    if a.shape[:-2] == b.shape[:-2]:
        return a, b, out
    return a.reshape(len(b), -1, a.shape[-1]), b, out.reshape(len(b), -1, out.shape[-1])


def result_shape(a: Any, b: Any) -> tuple[int, ...]:
    left, right = tuple(a.shape), tuple(b.shape)
    ranks_agree = len(left) == len(right) and len(left) in (2, 3)
    if not ranks_agree or left[-1] != right[-2] or (left[:-2] != right[:-2] and (not right[0] or left[0] % right[0])):
        raise ValueError(f"cannot multiply shapes {left} and {right}")
    return (*left[:-1], right[-1])


def _check(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor) -> None:
    shape = result_shape(a, b)
    if b.dtype not in DTYPES or out.dtype not in DTYPES:
        raise ValueError(f"b and out must each have one of {DTYPES}, not {b.dtype} and {out.dtype}")
    if a.dtype not in (b.dtype, torch.float32):
        raise ValueError(f"a must have b's type, {b.dtype}, or be fp32; not {a.dtype}")
    check_ending(shape, a.shape[-1], bias, out, a, b)


def check_ending(shape: tuple[int, ...], k: int, bias: Tensor | None, out: Tensor, *inputs: Tensor | None) -> None:
    if out.shape != shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, and the product {shape}")
    if out.numel() and any(size > 1 and not stride for size, stride in zip(shape, out.stride(), strict=True)):
        raise ValueError("out is expanded, so its elements overlap each other")
    if bias is not None and bias.shape != shape[-1:]:
        raise ValueError(f"bias must have shape {shape[-1:]}, not {tuple(bias.shape)}")
    if bias is not None and not bias.is_contiguous():
        raise ValueError("bias must be contiguous")
    if any(x.device != out.device for x in (*inputs, bias) if x is not None):
        raise ValueError("all tensors must be on one device")
    if max(*shape, k) > MAX_SIZE:
        raise ValueError(f"no dimension may exceed {MAX_SIZE}")


class Plan:
    """Compiled launches, ready for any tensors of the same kind. It keeps none of them alive."""

    def __init__(self, steps: Schedule, tensors: Tensors) -> None:
        self._device, self._schedule = tensors.out.get_device(), steps
        with torch.cuda.device(self._device):
            self._compiled = [(each, _compiled(each, tensors)) for each in steps.launches]

    @classmethod
    def kept(cls, key: tuple, steps: Schedule, *operands: Any) -> "Plan":
        if len(plans) >= MOST_PLANS:
            plans.clear()
        plans[key] = plan = cls(steps, steps.tensors(*operands))
        return plan

    def run(self, a: Any, b: Any, bias: Tensor | None, out: Tensor) -> None:
        if self._device >= 0 and self._device != torch.cuda.current_device():
            with torch.cuda.device(self._device):
                self.run(a, b, bias, out)
            return
        tensors = self._schedule.tensors(a, b, bias, out)
        for launch, start in self._compiled:
            start(*launch.arguments(tensors))


def _compiled(launch: Launch, tensors: Tensors) -> Callable[..., Any]:
    """Going straight to the compiled kernel skips Triton's look-up, which costs more than the launch."""
    grid = (launch.programs, 1, 1)
    if triton.knobs.runtime.interpret:
        return launch.kernel[grid]
    return launch.compile(tensors)[grid]
