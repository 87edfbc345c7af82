"""A process that fills Triton's disk cache with the kernels that a sweep will need, while the GPU measures others.

It is only a head start: whatever it has not built, the measuring process builds for itself.
"""

import fcntl
import os
import pickle
import sys
from collections.abc import Iterator, Sequence

import torch
import triton
from triton.backends.compiler import GPUTarget

from sweep.backends.protocol import Config, Operands
from sweep.backends.triton_matmul import build, configs_for
from sweep.cache import node_cache
from sweep.formats import torch_dtype
from sweep.kernels.config import Card
from sweep.problem import Problem


class NoGpu:
    """All that Triton asks of a driver in order to compile."""

    def __init__(self, arch: int) -> None:
        self.get_current_device = self.get_current_stream = lambda *_: 0
        self.get_current_target = lambda: GPUTarget("cuda", arch, 32)


def placeholders(problem: Problem) -> Operands:
    """The types and strides of the real operands, with no memory behind them."""
    batch = [problem.batch] * (problem.op == "bmm")

    def tensor(dtype: str, *shape: int) -> torch.Tensor:
        return torch.empty(shape, dtype=torch_dtype(dtype), device="meta")

    def matrix(dtype: str, rows: int, columns: int, letter: str) -> torch.Tensor:
        return tensor(dtype, *batch, columns, rows).mT if letter == "t" else tensor(dtype, *batch, rows, columns)

    return Operands(
        matrix(problem.act_dtype, problem.m, problem.k, problem.layout[0]),
        matrix(problem.dtype, problem.k, problem.n, problem.layout[1]),
        tensor(problem.out_dtype, problem.n) if problem.bias else None,
        matrix(problem.out_dtype, problem.m, problem.n, "n"),
    )


def _wanted(problems: Sequence[Problem], tuned: bool, card: Card) -> Iterator[tuple[Problem, Config, Operands]]:
    for problem in problems:
        operands = placeholders(problem)
        for config in configs_for(problem, operands, card)[: None if tuned else 1]:
            yield problem, config, operands


def main() -> None:
    problems, tuned, card = pickle.load(sys.stdin.buffer)
    os.nice(19)
    # One at a time on a node, with all of its cores. Those that come later find their kernels built.
    with (node_cache() / "ahead.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        torch.set_num_threads(len(os.sched_getaffinity(0)))
        triton.runtime.driver.set_active(NoGpu(card.arch))
        build(_wanted(problems, tuned, card), card)
