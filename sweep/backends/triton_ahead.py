"""Processes that fill Triton's disk cache with the kernels that a sweep will need, while the GPU measures others.

It is only a head start: whatever they have not built, the measuring process builds for itself.
"""

import fcntl
import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
import triton
from triton.backends.compiler import GPUTarget

from sweep.backends.grid import contending
from sweep.backends.protocol import Config
from sweep.backends.threads import most_jobs
from sweep.backends.triton_build import COMPILE_BYTES, build
from sweep.backends.triton_matmul import configs_for
from sweep.backends.triton_products import why_not
from sweep.cache import node_cache
from sweep.forks import die_with
from sweep.kernels.config import Card
from sweep.kernels.launch import card_of
from sweep.problem import Problem

SPARE_CORES = 2  # for the measuring process and Ray


class NoGpu:
    """All that Triton asks of a driver in order to compile."""

    def __init__(self, arch: int) -> None:
        self.get_current_device = self.get_current_stream = lambda *_: 0
        self.get_current_target = lambda: GPUTarget("cuda", arch, 32)


def build_for_this_gpu(problems: Sequence[Problem], grid: Sequence[Config], tuned: bool) -> None:
    build_ahead(problems, grid, tuned, card_of(torch.device("cuda", 0)))  # asking makes no CUDA context


def build_ahead(problems: Sequence[Problem], grid: Sequence[Config], tuned: bool, card: Card) -> None:
    def wanted() -> Iterator[tuple[Problem, Config, Card]]:
        for problem in problems:
            if why_not(problem, card):
                continue
            for config in contending(configs_for(problem, card), grid, tuned):
                yield problem, config, card

    os.nice(19)
    triton.runtime.driver.set_active(NoGpu(card.arch))
    # One at a time on a node, with all of its cores. Those that come later find their kernels built.
    with (node_cache() / "ahead.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        jobs = most_jobs(len(os.sched_getaffinity(0)) - SPARE_CORES, COMPILE_BYTES)
        # Processes, because Triton's front end holds the GIL.
        with multiprocessing.get_context("fork").Pool(jobs, die_with, (os.getpid(),)) as pool:
            for _ in pool.imap_unordered(_build_one, wanted()):
                pass


def _build_one(wanted: tuple[Problem, Config, Card]) -> None:
    problem, config, card = wanted
    build(problem, [config], card, ThreadPoolExecutor(1), wait=False)
