"""Our own kernels."""

import contextlib
import dataclasses
from collections.abc import Iterator

import torch
import triton

from sweep.backends.protocol import Backend, Call, Config, Operands, Unsupported
from sweep.backends.threads import compile_threads
from sweep.kernels import KernelConfig, matmul
from sweep.kernels.choose import candidates
from sweep.kernels.launch import card_of, describe, launches
from sweep.problem import Problem

COMPILE_BYTES = 512 << 20


def _checked(problem: Problem, config: Config, operands: Operands) -> KernelConfig:
    a, b, _, out = operands
    chosen = KernelConfig(**config)
    if rule := chosen.broken_rule(describe(a, b, out, problem.dtype == "tf32"), card_of(a.device)):
        raise Unsupported(rule)
    return chosen


class TritonBackend(Backend):
    devices = ("cuda",)
    bias = True
    pdl = True

    def check(self, problem: Problem, device: torch.device) -> None:
        super().check(problem, device)
        arch = card_of(device).arch
        if arch < 80:
            raise Unsupported("needs sm_80 or later")
        if problem.pdl and arch < 90:
            raise Unsupported("pdl needs sm_90 or later")

    def configs(self, problem: Problem, operands: Operands) -> Iterator[Config]:
        a, b, _, out = operands
        return map(dataclasses.asdict, candidates(describe(a, b, out, problem.dtype == "tf32"), card_of(a.device)))

    def compile(self, problem: Problem, configs: list[Config], operands: Operands) -> None:
        card = card_of(operands.a.device)
        # A config that does not compile fails again in its own first call, where the error is its alone.
        with compile_threads(COMPILE_BYTES) as threads, triton.AsyncCompileMode(threads, ignore_errors=True):
            for config in configs:
                with contextlib.suppress(Unsupported):
                    chosen = _checked(problem, config, operands)
                    for launch in launches(*operands, problem.dtype == "tf32", problem.pdl, chosen, card):
                        launch.kernel.warmup(*launch.arguments, grid=(1,), **launch.options)

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        chosen, tf32 = _checked(problem, config, operands), problem.dtype == "tf32"
        return lambda a, out: matmul(a, operands.b, operands.bias, out=out, tf32=tf32, pdl=problem.pdl, config=chosen)
