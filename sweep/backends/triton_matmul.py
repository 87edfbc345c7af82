"""Our own kernels."""

import contextlib
import dataclasses
import pickle
import subprocess
import tempfile
from collections.abc import Iterable, Sequence

import torch
import triton

from sweep.backends.protocol import Backend, Call, Config, Operands, Unsupported
from sweep.backends.threads import compile_threads
from sweep.kernels import KernelConfig, matmul
from sweep.kernels.choose import candidates
from sweep.kernels.config import Card, Gemm
from sweep.kernels.launch import card_of, describe, launches
from sweep.problem import Problem
from sweep.subprocesses import python_command

COMPILE_BYTES = 512 << 20


def _gemm(problem: Problem, operands: Operands) -> Gemm:
    return describe(operands.a, operands.b, operands.out, problem.dtype == "tf32")


def _checked(problem: Problem, config: Config, operands: Operands, card: Card) -> KernelConfig:
    chosen = KernelConfig(**config)
    if rule := chosen.broken_rule(_gemm(problem, operands), card):
        raise Unsupported(rule)
    return chosen


def configs_for(problem: Problem, operands: Operands, card: Card) -> list[Config]:
    return [dataclasses.asdict(config) for config in candidates(_gemm(problem, operands), card)]


def build(wanted: Iterable[tuple[Problem, Config, Operands]], card: Card) -> None:
    # A config that does not compile fails again in its own first call, where the error is its alone.
    with compile_threads(COMPILE_BYTES) as threads, triton.AsyncCompileMode(threads, ignore_errors=True):
        for problem, config, operands in wanted:
            with contextlib.suppress(Unsupported):
                chosen = _checked(problem, config, operands, card)
                for launch in launches(*operands, problem.dtype == "tf32", problem.pdl, chosen, card):
                    launch.kernel.warmup(*launch.arguments, grid=(1,), **launch.options)


def start_building(problems: Sequence[Problem], tuned: bool, card: Card) -> subprocess.Popen:
    with tempfile.TemporaryFile() as request:  # a pipe could fill, and keep us waiting for its imports
        pickle.dump((problems, tuned, card), request)
        request.seek(0)
        return subprocess.Popen(python_command("sweep.backends.triton_ahead"), stdin=request)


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

    def foresee(self, problems: Sequence[Problem], tuned: bool, device: torch.device) -> None:
        self._builder = start_building(problems, tuned, card_of(device))

    def configs(self, problem: Problem, operands: Operands) -> list[Config]:
        return configs_for(problem, operands, card_of(operands.a.device))

    def compile(self, problem: Problem, configs: list[Config], operands: Operands) -> None:
        build(((problem, config, operands) for config in configs), card_of(operands.a.device))

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        chosen, tf32 = _checked(problem, config, operands, card_of(operands.a.device)), problem.dtype == "tf32"
        return lambda a, out: matmul(a, operands.b, operands.bias, out=out, tf32=tf32, pdl=problem.pdl, config=chosen)
