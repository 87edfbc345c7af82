"""A problem as our kernels will see it, worked out on operands that have types and strides but no memory."""

import functools

import torch

from sweep.backends.protocol import Operand, Operands
from sweep.formats import FORMATS, FP4, torch_dtype
from sweep.formats.codec import allocator, assemble
from sweep.kernels import choose, dense, launch
from sweep.kernels.config import Card, KernelConfig
from sweep.kernels.scaled import choose as scaled_choose
from sweep.kernels.scaled import config as scaled_config
from sweep.kernels.scaled import launch as scaled_launch
from sweep.kernels.scaled.call import refusal
from sweep.kernels.scaled.elements import empty_wide
from sweep.kernels.scaled.experts import MOST_EXPERTS
from sweep.kernels.scaled.shuffle import empty_shuffled
from sweep.problem import Problem


def placeholders(problem: Problem) -> Operands:
    make = allocator("meta")

    def matrix(dtype: str, rows: int, columns: int, letter: str, weight: bool = False) -> Operand:
        batch = [problem.batch] * (problem.op == "bmm" or (weight and bool(problem.routing)))
        if FORMATS[dtype].quantized:
            return assemble(dtype, (*batch, rows, columns), weight, letter == "t", make)
        return make("", (*batch, rows, columns), torch_dtype(dtype), letter == "t")

    result = FORMATS[problem.out_dtype].result  # an FP4 result is packed after the product
    return Operands(
        matrix(problem.act_dtype, problem.m, problem.k, problem.layout[0]),
        matrix(problem.dtype, problem.k, problem.n, problem.layout[1], weight=True),
        make("", (problem.n,), torch_dtype(result), False) if problem.bias else None,
        matrix("fp32" if problem.out_dtype in FP4 else result, problem.m, problem.n, "n"),
        make("", (problem.batch,), torch.int32, False) if problem.routing else None,
    )


class Dense:
    def __init__(self, problem: Problem, card: Card) -> None:
        self.operands, self._card = placeholders(problem)[:4], card
        self._options = problem.dtype == "tf32", problem.pdl
        self._gemm = dense.describe(*self.operands[:2], self.operands[3], *self._options)

    def candidates(self) -> list[KernelConfig]:
        return choose.candidates(self._gemm, self._card)

    def broken_rule(self, config: KernelConfig) -> str | None:
        return dense.broken_rule(config, self._gemm, self._card)

    def schedule(self, config: KernelConfig | None) -> launch.Schedule:
        return dense.schedule(*self.operands, *self._options, config, self._card)


class Scaled:
    def __init__(self, problem: Problem, card: Card) -> None:
        a, b, bias, out, offsets = placeholders(problem)
        shuffled = problem.preshuffle and scaled_config.can_stream(problem.k, b.form.bits, card)
        right = scaled_launch.side_of(empty_shuffled(b) if shuffled else b)
        left, pdl = scaled_launch.as_multiplied(a, right, offsets, problem.pdl, card, lambda a, _: empty_wide(a))
        self.operands, self._card = (left, right, bias, out), card
        self.gemm = scaled_launch.describe(left, right, out, pdl, problem.fast_accum, card)

    def candidates(self) -> list[KernelConfig]:
        return scaled_choose.candidates(self.gemm, self._card)

    def broken_rule(self, config: KernelConfig) -> str | None:
        return scaled_config.broken_rule(config, self.gemm, self._card)

    def schedule(self, config: KernelConfig | None) -> launch.Schedule:
        return scaled_launch.schedule(*self.operands, self.gemm.pdl, self.gemm.fast_accum, config, self._card)


def why_not(problem: Problem, card: Card) -> str | None:
    if problem.routing and problem.batch > MOST_EXPERTS:
        return f"takes up to {MOST_EXPERTS:,} experts"
    if problem.quantized and not FORMATS[problem.dtype].quantized:
        return "takes quantised activations or output only with quantised weights"
    return refusal(problem.act_dtype, problem.dtype, card) if problem.quantized or problem.routing else None


@functools.lru_cache(1)
def product_of(problem: Problem, card: Card) -> Dense | Scaled:
    return Scaled(problem, card) if problem.quantized or problem.routing else Dense(problem, card)
