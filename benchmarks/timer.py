"""Whether the times can be trusted: against the profiler, one kernel under two names, and a planted 3% slowdown.

python -m benchmarks.timer
"""

import statistics

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.racing import LLAMA, standing
from sweep.backends import Backend, Call, Config, Operands
from sweep.backends.torch_matmul import TorchBackend
from sweep.backends.triton_matmul import TritonBackend
from sweep.job import Suspect
from sweep.measure.arena import Arena, Entry
from sweep.measure.blame import Blame
from sweep.measure.device import Gpu
from sweep.measure.timers import calls_per_sample
from sweep.problem import Problem

PROBLEMS = [
    Problem("bmm", "bf16", "bf16", "bf16", "nt", p.batch, p.m, p.n, p.k, bias=False, pdl=False)
    for tokens in (1, 4, 16, 64, 200, 512, 1024, 4096)
    for p in LLAMA.projections(tokens, 1)[:4] + LLAMA.attention(tokens, 1, 4096)
]


class Slowed(TorchBackend):
    """torch, plus one idle kernel in its graph."""

    def __init__(self, idle_cycles: int) -> None:
        self._idle_cycles, self._planted = idle_cycles, False

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        honest = super().prepare(problem, config, operands)

        def call(a: torch.Tensor, out: torch.Tensor) -> torch.Tensor | None:
            if torch.cuda.is_current_stream_capturing() and not self._planted:
                self._planted = True
                torch.cuda._sleep(self._idle_cycles)
            return honest(a, out)

        return call


def timer_over_trace(gpu: Gpu, problem: Problem, backend: Backend) -> float:
    """The timer's reading, profiler off, over the span of the same graph's kernels in a trace."""
    arena = Arena(problem, gpu, Blame(gpu, lambda *_: None, {}), seed=0)
    entry = Entry(Suspect("", ""), backend, next(iter(backend.configs(problem, arena.workspace.operands[0]))))
    arena.admit(entry)
    gpu.settle()
    timed = statistics.median(arena.sample(entry) for _ in range(9))
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        for _ in range(5):
            arena.sample(entry)
    kernels = [e for e in trace.events() if e.device_type.name == "CUDA"]
    replays: list[list] = []
    for event in sorted(kernels, key=lambda e: e.time_range.start):
        if "at::native::reduce_kernel" in event.name:  # the read that evicts the cache before each replay
            replays.append([])
        elif replays and "Memset" not in event.name:
            replays[-1].append(event.time_range)
    spans = [max(r.end for r in ranges) - ranges[0].start for ranges in replays if ranges]
    return timed / (statistics.median(spans) / entry.timer.count)


def main() -> None:
    gpu, ties, found, planted = Gpu(), 0, 0, []
    for problem in PROBLEMS:
        for backend in (TritonBackend, TorchBackend):
            twins = standing(gpu, problem, first=backend(), second=backend())
            ties += len(twins.top) == 2
        idle_us = 0.03 * twins.times_us[0] * calls_per_sample(problem, gpu) - 1.5  # less the idle kernel's launch
        pair = standing(gpu, problem, honest=TorchBackend(), slowed=Slowed(int(idle_us * gpu.clock_mhz())))
        found += pair.top == ["honest"]
        planted.append(pair.times_us[1] / pair.times_us[0] - 1)
    print(f"{gpu.name}: one kernel under two names ties in {ties} of {2 * len(PROBLEMS)} races")
    print(f"a 3% slowdown is found on {found} of {len(PROBLEMS)} shapes, and reads {statistics.median(planted):.1%}")

    ratios = [timer_over_trace(gpu, p, backend()) for p in PROBLEMS for backend in (TorchBackend, TritonBackend)]
    within = sum(abs(ratio - 1) <= 0.03 for ratio in ratios)
    print(f"timer over trace: {min(ratios):.3f} to {max(ratios):.3f}, median {statistics.median(ratios):.3f}; ", end="")
    print(f"{within} of {len(ratios)} within 3%")
    for index, ratio in enumerate(ratios):
        if abs(ratio - 1) > 0.03:
            print(f"  {('torch', 'triton')[index % 2]} {PROBLEMS[index // 2][5:9]}: {ratio:.3f}")


if __name__ == "__main__":
    with torch.no_grad():
        main()
