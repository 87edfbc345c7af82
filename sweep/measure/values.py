"""What the inputs hold: random values, or for the probe ones whose every partial sum is exact."""

import functools
import math

import torch
from torch import Tensor

from sweep.formats import FORMATS, Format, torch_dtype
from sweep.formats.codec import LARGEST, encode, quantize, round_e2m1
from sweep.problem import Problem

SPREAD = {8: 64.0, 4: 2.5}  # of random elements, by their bits: about what quantising a normal block gives
BINADES = 8  # that random scales range over


class Values:
    def __init__(self, problem: Problem, device: torch.device, seed: int, exact: bool) -> None:
        self._problem, self._device, self._exact = problem, device, exact
        self._generator = torch.Generator(device).manual_seed((seed + int(problem.id, 16) + exact) % 2**63)

    def wide(self, dtype: str, count: int) -> Tensor:
        form = FORMATS[dtype]
        if self._exact:
            return self._integers(min(_largest_probe_value(self._problem), 2**form.precision), count).to(
                torch_dtype(dtype)
            )
        values = self._normal(count)
        if dtype == "tf32":
            # Libraries cut fp32 down to tf32 in different ways; on these values they all agree.
            values.view(torch.int32).bitwise_and_(-1 << (24 - form.precision))
        return values.to(torch_dtype(dtype))

    def part(self, dtype: str, part: str, count: int, weight: bool) -> Tensor:
        """Of a quantised input."""
        form = FORMATS[dtype]
        if part == "data":
            return encode(self._elements(form, count * 8 // form.bits, weight), form)
        if part == "scale":
            return self._scales(form, (count,))
        # It brings the values back to about 1. With blocks of its own, those have the spread.
        return self._powers(1, (1,)) / (64 if form.scale else SPREAD[form.bits])

    def quantizable(self, dtype: str, shape: tuple[int, ...]) -> Tensor:
        """bf16 activations that every correct quantiser leaves as they are, given a tensor's scale of 1."""
        form, k = FORMATS[dtype], shape[-1]
        values = self._elements(form, math.prod(shape), weight=False).view(shape)
        if not form.scale:
            return encode(values / SPREAD[8], form).bfloat16() if form.bits == 8 else round_e2m1(values).bfloat16()
        values = encode(values, form).float() if form.bits == 8 else round_e2m1(values)
        depth = form.depth or k
        # A block's largest value decides its scale. 7 is 448 over a power of two.
        values[..., ::depth] = 7 if self._exact and form.bits == 8 else LARGEST[form.bits]
        scales = self._scales(form, (*shape[:-1], -(-k // depth))).float()
        if form.scale == "float32":
            scales = scales.log2().round().exp2()
        return (values * scales.repeat_interleave(depth, -1)[..., :k]).bfloat16()

    def _normal(self, count: int) -> Tensor:
        return torch.randn(count, generator=self._generator, device=self._device)

    def _integers(self, top: int, count: int) -> Tensor:
        """No zeros, so that every dropped term shows."""
        values = torch.randint(-top, top, (count,), generator=self._generator, device=self._device)
        return values.add_(values >= 0)

    def _elements(self, form: Format, count: int, weight: bool) -> Tensor:
        if not self._exact:
            return self._normal(count) * SPREAD[form.bits]
        # Small enough for FP8's matrix units to be exact over several times the 128 terms that they may sum.
        values = self._integers(4, count).float() if form.bits == 8 else self._integers(12, count) / 2
        if self._problem.dtype in ("fp8", "fp8_row") and not self._problem.fast_accum:
            # Some sums get terms of one sign, and so outgrow those units unless they are promoted to fp32.
            values[: count // 4 if weight else count].abs_()
        return values

    def _powers(self, binades: int, shape: tuple[int, ...]) -> Tensor:
        """From 2^-binades to 1; for the probe, whole powers of two."""
        exponents = torch.rand(shape, generator=self._generator, device=self._device) * -binades
        return (exponents.round() if self._exact else exponents).exp2()

    def _scales(self, form: Format, shape: tuple[int, ...]) -> Tensor:
        scales = self._powers(2 if self._exact else BINADES, shape)
        if form.scale == "float32":
            return scales / (16 if self._exact else SPREAD[8] / 2)
        if form.tensor_scale:
            scales = scales * self._integers(3, scales.numel()).abs().view(shape) * (1 if self._exact else 4)
        return scales.to(getattr(torch, form.scale or ""))


def _largest_probe_value(problem: Problem) -> int:
    """As large as stays exact, so that a partial sum kept in a narrow type loses bits."""
    largest = math.isqrt(2**23 // problem.k)  # no sum of terms leaves fp32's exact integers
    if problem.out_dtype == "fp16":  # nor does a result at eight standard deviations overflow
        largest = min(largest, math.isqrt(int(3 * 65504 / 8 / math.sqrt(problem.k + 16))) - 1)
    return max(1, largest)


@functools.cache
def quantization_error(dtype: str, act_dtype: str) -> float:
    """The product's relative error on normal values from rounding both inputs to their formats, and nothing else."""
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randn(size, generator=generator) for size in ((32, 1024), (1024, 128)))

    def rounded(x: Tensor, name: str, weight: bool) -> Tensor:
        if FORMATS[name].quantized:
            return quantize(x, name, weight=weight).decode().double()
        mantissa, exponent = x.double().frexp()
        return torch.ldexp((mantissa * 2 ** FORMATS[name].precision).round(), exponent - FORMATS[name].precision)

    exact = a.double() @ b.double()
    return float((rounded(a, act_dtype, False) @ rounded(b, dtype, True) - exact).norm() / exact.norm())
