"""For `quantize_act`: the same quantiser in front of every backend that has none of its own."""

import functools
from collections.abc import Iterable

import torch
from torch import Tensor

from sweep.backends.protocol import Backend, Call, Config, Operands
from sweep.formats.codec import Quantized, allocator, assemble, quantize
from sweep.problem import Problem


def for_problem(backend: Backend, problem: Problem) -> Backend:
    return Quantizing(backend) if problem.quantize_act and not backend.quantizes(problem) else backend


@functools.cache
def _one(device: torch.device) -> Tensor:
    """A whole tensor's scale is calibrated ahead of time, as in serving."""
    return torch.ones(1, device=device)


def _quantized(a: Tensor, problem: Problem) -> Quantized:
    if not a.is_cuda or torch.cuda.get_device_capability(a.device) < (8, 9):
        return quantize(a, problem.act_dtype, tensor_scale=_one(a.device))
    from sweep.kernels.scaled.elements import quantize_into

    def make(part: str, *layout: object) -> Tensor:
        return _one(a.device) if part == "tensor_scale" else allocator(a.device)(part, *layout)  # type: ignore[arg-type]

    target = assemble(problem.act_dtype, tuple(a.shape), False, problem.layout[0] == "t", make)
    return quantize_into(a, target, pdl=problem.pdl)


class Quantizing(Backend):
    def __init__(self, inner: Backend) -> None:
        self._inner, self.packs = inner, inner.packs

    def _inside(self, problem: Problem, operands: Operands) -> tuple[Problem, Operands]:
        return problem._replace(quantize_act=False), operands._replace(a=_quantized(operands.a, problem))

    def check(self, problem: Problem, device: torch.device) -> None:
        self._inner.check(problem._replace(quantize_act=False), device)

    def configs(self, problem: Problem, operands: Operands) -> Iterable[Config]:
        return self._inner.configs(*self._inside(problem, operands))

    def compile(self, problem: Problem, configs: list[Config], operands: Operands) -> None:
        plain, operands = self._inside(problem, operands)
        self._inner.compile(plain, configs, operands)

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        plain, operands = self._inside(problem, operands)
        product = self._inner.prepare(plain, config, operands)
        return lambda a, out: product(_quantized(a, problem), out)

    def kernel(self, problem: Problem, config: Config) -> str | None:
        return self._inner.kernel(problem._replace(quantize_act=False), config)
