"""Two ways to take one timing sample of back-to-back calls that rotate over a workspace's copies."""

import contextlib
import math
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from sweep.backends import Call, Operands
from sweep.measure.device import Device, Gpu
from sweep.measure.operands import Workspace
from sweep.problem import Problem

MAX_CALLS = 256  # in one sample
LAUNCH_S = 3e-6
HOLD_US = 100  # about what the host needs to launch a graph


def calls_per_sample(problem: Problem, device: Device, one_call_s: float = 0) -> int:
    """The same for all contenders, unless one call by the wall clock shows that this one is far slower."""
    return min(MAX_CALLS, math.ceil(device.sample_s / max(device.floor_s(problem) + LAUNCH_S, one_call_s / 32)))


def copies_needed(problem: Problem, device: Device) -> int:
    """Enough to fill the cache three times. A graph starts from an evicted cache, so one per call is enough too."""
    most = calls_per_sample(problem, device) if isinstance(device, Gpu) else MAX_CALLS
    return min(math.ceil(3 * device.cache_bytes / problem.bytes), most)


def invoke(call: Call, operands: Operands) -> Tensor:
    returned = call(operands.a, operands.out)
    return returned if isinstance(returned, Tensor) else operands.out


class Timer(ABC):
    name: str
    cache = "cold"

    def __init__(self, calls: Sequence[Call], workspace: Workspace, count: int) -> None:
        self._calls, self._workspace, self.count = calls, workspace, count
        # By copy. Holding them also keeps a function that allocates its result from writing to one warm address.
        self.outputs: dict[int, Tensor] = {}

    def _run(self, first: int, count: int) -> None:
        calls, operands = self._calls, self._workspace.operands
        for turn in range(first, first + count):
            copy = turn % len(calls)
            self.outputs[copy] = invoke(calls[copy], operands[copy])

    def blank_outputs(self) -> None:
        self._workspace.blank_outputs()
        for copy, output in self.outputs.items():
            if output is not self._workspace.operands[copy].out:
                output.fill_(math.nan)

    @abstractmethod
    def sample(self) -> float:
        """Microseconds per call. `outputs` then holds what those calls wrote."""


class WallTimer(Timer):
    """The host's clock, launch costs included."""

    def __init__(self, calls: Sequence[Call], workspace: Workspace, count: int, device: Device) -> None:
        super().__init__(calls, workspace, count)
        self._device = device
        self.name = "eager" if isinstance(device, Gpu) else "wall"
        if workspace.copies * workspace.problem.bytes < 2 * device.cache_bytes:
            self.cache = "warm"

    def sample(self) -> float:
        self.outputs.clear()
        first = self._workspace.turn
        self._workspace.turn += self.count
        self._device.synchronize()
        start = time.perf_counter()
        self._run(first, self.count)
        self._device.synchronize()
        return (time.perf_counter() - start) * 1e6 / self.count


class NotCapturable(Exception):
    pass


class GraphTimer(Timer):
    """A CUDA graph with its two events inside it, so that launching the graph is not counted."""

    name = "graph"

    def __init__(self, calls: Sequence[Call], workspace: Workspace, count: int, device: Gpu) -> None:
        super().__init__(calls, workspace, count)
        self._device = device
        self._start, self._end = (torch.cuda.Event(enable_timing=True, external=True) for _ in range(2))
        self.graph = torch.cuda.CUDAGraph()
        device.synchronize()
        with torch.cuda.stream(device.capture_stream):
            self._run(0, min(count, len(calls)))  # libraries set up each stream and operand on first use
            device.synchronize()
            self._capture()
        self.blank_outputs()
        self.sample()
        if self.outputs[0].isnan().all():
            raise NotCapturable("its work is not launched on the current stream")

    def _capture(self) -> None:
        # torch.cuda.graph would empty the allocator's cache each time, which costs more than the measurement.
        pool = torch.cuda.graph_pool_handle()
        self.graph.capture_begin(pool)
        try:
            self._start.record()
            self._run(0, self.count)
            self._end.record()
            self.graph.capture_end()
        except Exception as error:
            self._abandon_capture(pool)
            raise NotCapturable(str(error)) from error

    def _abandon_capture(self, pool: tuple[int, int]) -> None:
        """After a failed capture, torch leaves its allocator and its random generator in capture mode."""
        with contextlib.suppress(RuntimeError):
            self.graph.capture_end()
        with contextlib.suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(0, pool)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the empty graph
            empty = torch.cuda.CUDAGraph()
            empty.capture_begin()
            empty.capture_end()

    def sample(self) -> float:
        for hold_us in (HOLD_US + self.count, 10 * HOLD_US, 50 * HOLD_US):
            # Rotation alone is not enough: loads marked evict-first never displace the previous contender's lines, and
            # would hit them on every pass.
            self._device.evict()
            # If the GPU reached the first event while the host was still queueing the graph, that wait would count.
            released = self._device.hold(hold_us)
            self.graph.replay()
            late = released.query()
            self._device.synchronize()
            if not late:
                break
        return self._start.elapsed_time(self._end) * 1e3 / self.count


def make_timer(calls: Sequence[Call], workspace: Workspace, device: Device, one_call_s: float) -> Timer:
    if isinstance(device, Gpu):
        with contextlib.suppress(NotCapturable):
            return GraphTimer(calls, workspace, calls_per_sample(workspace.problem, device, one_call_s), device)
    count = max(1, min(MAX_CALLS, round(device.sample_s / one_call_s)))
    return WallTimer(calls, workspace, count, device)
