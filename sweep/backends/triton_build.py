"""Compiling our kernels side by side, and each only once on a node."""

import contextlib
import fcntl
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import Any

import triton
from triton.backends.nvidia.driver import CudaLauncher

from sweep.backends.triton_products import product_of
from sweep.cache import node_cache
from sweep.kernels.config import Card, KernelConfig
from sweep.problem import Problem, digest

COMPILE_BYTES = 512 << 20


class _Once(triton.AsyncCompileMode):
    """Triton hands over each kernel that this process lacks. Under its lock, one builds it and others load it."""

    def __init__(self, threads: Executor, wait: bool) -> None:
        super().__init__(threads)
        self._lock_mode = fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB)
        self._seen: set[str] = set()

    def submit(self, key: str, build: Callable[[], Any], keep: Callable[[Any], None], *_: Any) -> None:
        """Triton 3.9 also passes a way to drop a failed kernel's placeholder; we give it none to drop."""
        if key not in self._seen:
            self._seen.add(key)
            # Nobody reads the result: a config that does not compile fails again alone, where the error is its own.
            self.executor.submit(self._build, key, build, keep)

    def _build(self, key: str, build: Callable[[], Any], keep: Callable[[Any], None]) -> None:
        locks = node_cache() / "locks"
        locks.mkdir(exist_ok=True)
        with (locks / digest(key)).open("a") as lock:
            fcntl.flock(lock, self._lock_mode)
            keep(kernel := build())
            CudaLauncher(kernel.src, kernel.metadata)  # up to Triton 3.6, this runs the C compiler


def build(problem: Problem, configs: Iterable[dict], card: Card, threads: Executor, wait: bool = True) -> None:
    """Without `wait`, a kernel that another process is building is left to it."""
    product = product_of(problem, card)
    with threads, _Once(threads, wait):
        for config in configs:
            with contextlib.suppress(ValueError):  # it breaks a rule
                plan = product.schedule(KernelConfig(**config))
                for launch in plan.launches:
                    launch.compile(plan.tensors(*product.operands))
