"""FlashInfer's timer and a cosine check, with the settings of its own benchmark tool, around our adapters.

Reads shapes and backends as JSON, and prints the seconds that all shapes after the first took.
"""

import json
import sys
import time
from pathlib import Path

import torch
from flashinfer.testing import bench_gpu_time

from sweep.backends import Backend, Operands
from sweep.backends.load import load
from sweep.backends.registry import known
from sweep.problem import Problem

SETTINGS = {"dry_run_iters": 5, "repeat_iters": 30}
SETTINGS |= dict.fromkeys(("sleep_after_run", "enable_cupti", "use_cuda_graph", "cold_l2_cache"), True)


def row(backend: Backend, problem: Problem, operands: Operands, reference: torch.Tensor) -> None:
    config = next(iter(backend.configs(problem, operands)))

    def product(a: torch.Tensor, b: torch.Tensor) -> None:
        backend.prepare(problem, config, operands._replace(b=b))(a, operands.out)

    product(operands.a, operands.b)
    assert torch.cosine_similarity(operands.out.flatten(), reference.flatten(), dim=0) >= 0.99
    bench_gpu_time(product, input_args=operands[:2], **SETTINGS)


def main(shapes: list[list[int]], names: list[str]) -> None:
    backends, ends = [load(known()[name], Path()) for name in names], []
    for m, n, k in shapes:
        a, weight, c = (torch.randn(size, device="cuda", dtype=torch.bfloat16) for size in ((m, k), (n, k), (m, n)))
        problem, reference = Problem("mm", "bf16", "bf16", "bf16", "nt", 1, m, n, k, False, False), a @ weight.T
        for backend in backends:
            row(backend, problem, Operands(a, weight.T, None, c), reference)
        ends.append(time.perf_counter())
    print(ends[-1] - ends[0])


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
