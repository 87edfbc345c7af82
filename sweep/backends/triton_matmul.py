"""Our own kernels."""

import dataclasses

import torch

from sweep.backends.protocol import Backend, Call, Config, Operands, Unsupported
from sweep.backends.threads import compile_threads
from sweep.backends.triton_build import COMPILE_BYTES, build
from sweep.kernels import KernelConfig, matmul
from sweep.kernels.choose import candidates
from sweep.kernels.config import Card, Gemm
from sweep.kernels.launch import card_of, describe
from sweep.problem import Problem


def _gemm(problem: Problem, operands: Operands) -> Gemm:
    return describe(operands.a, operands.b, operands.out, problem.dtype == "tf32", problem.pdl)


def configs_for(problem: Problem, operands: Operands, card: Card) -> list[Config]:
    return [dataclasses.asdict(config) for config in candidates(_gemm(problem, operands), card)]


class TritonBackend(Backend):
    devices = ("cuda",)
    bias = True
    pdl = True
    fp32_activations = True
    _allowed: tuple[Problem, KernelConfig] | None = None

    def check(self, problem: Problem, device: torch.device) -> None:
        super().check(problem, device)
        arch = card_of(device).arch
        if arch < 80:
            raise Unsupported("needs sm_80 or later")
        if problem.pdl and arch < 90:
            raise Unsupported("pdl needs sm_90 or later")

    def configs(self, problem: Problem, operands: Operands) -> list[Config]:
        return configs_for(problem, operands, card_of(operands.a.device))

    def compile(self, problem: Problem, configs: list[Config], operands: Operands) -> None:
        build(problem, configs, operands, card_of(operands.a.device), compile_threads(COMPILE_BYTES))

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        chosen, tf32 = KernelConfig(**config), problem.dtype == "tf32"
        if self._allowed != (problem, chosen):  # a config is prepared for many copies in a row
            if rule := chosen.broken_rule(_gemm(problem, operands), card_of(operands.a.device)):
                raise Unsupported(rule)
            self._allowed = problem, chosen
        return lambda a, out: matmul(a, operands.b, operands.bias, out=out, tf32=tf32, pdl=problem.pdl, config=chosen)
