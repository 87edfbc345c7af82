"""Whether the times can be trusted: against the profiler, one kernel under two names, and a planted 3% slowdown.

python -m benchmarks.timer
"""

import re
from collections.abc import Iterator
from statistics import median

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.common import LLAMA
from benchmarks.racing import own_gpu, standing
from benchmarks.slowed import Slowed
from sweep.backends import Backend
from sweep.backends.torch_matmul import TorchBackend
from sweep.backends.triton_matmul import TritonBackend
from sweep.job import Method, Suspect
from sweep.measure.arena import Arena, Entry
from sweep.measure.blame import Blame
from sweep.measure.device import Gpu
from sweep.problem import Problem

EVICTION = re.compile("at::native::reduce_kernel|Memset")
PROBLEMS = [
    Problem("bmm", "bf16", "bf16", "bf16", "nt", p.batch, p.m, p.n, p.k, bias=False, pdl=False)
    for tokens in (1, 4, 16, 64, 200, 512, 1024, 4096)
    for p in LLAMA.projections(tokens, 1)[:4] + LLAMA.attention(tokens, 1, 4096)
]


class Subject:
    """One backend's graph for one problem, and what the timer reads."""

    def __init__(self, arena: Arena, problem: Problem, backend: Backend) -> None:
        self.name, self._arena = f"{type(backend).__name__} {problem[5:9]}", arena
        config = next(iter(backend.configs(problem, arena.workspace.operands[0])))
        self.entry = Entry(Suspect(self.name), backend, config)
        arena.admit(self.entry)

    def timed_us(self) -> float:
        return median(self._arena.sample(self.entry) for _ in range(9))

    def traced_us(self) -> tuple[float, float]:
        """The span of the graph's kernels in a trace, and the timer's reading of those same replays."""
        with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as trace:
            meanwhile = self.timed_us()
        replays: list[list] = [[]]
        for event in sorted(trace.events(), key=lambda event: event.time_range.start):
            if "spin_kernel" in event.name:  # the hold before each replay
                replays.append([])
            elif event.device_type.name == "CUDA" and not EVICTION.search(event.name):
                replays[-1].append(event.time_range)
        spans = [max(r.end for r in ranges) - ranges[0].start for ranges in replays[1:] if ranges]
        return median(spans) / self.entry.timer.count, meanwhile


def subjects(gpu: Gpu) -> Iterator[Subject]:
    """One problem at a time: together, their rotating copies would not fit in 80 GB."""
    for problem in PROBLEMS:
        arena = Arena(problem, gpu, Blame(gpu, lambda *_: None, {}), Method())
        for backend in (TorchBackend, TritonBackend):
            subject = Subject(arena, problem, backend())
            gpu.settle()
            yield subject
        gpu.release()


def against_the_profiler(gpu: Gpu) -> None:
    # All of these come first: once started, the profiler leaves hooks in every launch.
    timed = {subject.name: subject.timed_us() for subject in subjects(gpu)}
    traced = {subject.name: subject.traced_us() for subject in subjects(gpu)}
    for title, readings in (("profiler off", timed), ("same replays", {each: us for each, (_, us) in traced.items()})):
        ratios = {name: us / traced[name][0] for name, us in readings.items()}
        apart = {name: ratio for name, ratio in ratios.items() if abs(ratio - 1) > 0.03}
        spread = f"{min(ratios.values()):.3f} to {max(ratios.values()):.3f}, median {median(ratios.values()):.3f}"
        print(f"timer over trace, {title}: {spread}; {len(ratios) - len(apart)} of {len(ratios)} within 3%")
        for name, ratio in apart.items():
            print(f"  {name}: {ratio:.3f}")


def verdicts(gpu: Gpu) -> None:
    ties, found, planted = 0, 0, []
    for problem in PROBLEMS:
        for backend in (TritonBackend, TorchBackend):
            twins = standing(gpu, problem, first=backend(), second=backend())
            ties += len(twins.top) == 2
        slowed = Slowed({problem.id: 0.03 * twins.times_us[0]})
        pair = standing(gpu, problem, honest=TorchBackend(), slowed=slowed)
        found += pair.top == ["honest"]
        planted.append(pair.times_us[1] / pair.times_us[0] - 1)
    print(f"{gpu.name}: one kernel under two names ties in {ties} of {2 * len(PROBLEMS)} races")
    print(f"a 3% slowdown is found on {found} of {len(PROBLEMS)} shapes, and reads {median(planted):.1%}")


if __name__ == "__main__":
    with torch.no_grad():
        card = own_gpu()
        verdicts(card)
        against_the_profiler(card)
