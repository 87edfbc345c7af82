"""Two ways to take one timing sample of back-to-back calls that rotate over a workspace's copies."""

import contextlib
import math
import statistics
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from sweep.backends import Call, Operands
from sweep.job import Method
from sweep.measure.device import Device, Gpu
from sweep.measure.operands import Workspace, blank, is_blank
from sweep.problem import Problem

MAX_CALLS = 256  # in one sample
LAUNCH_S = 3e-6
HOLD_US = 100  # about what the host needs to launch a graph
WALL_SAMPLE_S = 4e-3  # longer than a graph's, so that waiting for the last call is a small part of it


def calls_per_sample(problem: Problem, device: Device, one_call_s: float = 0, share: float = 1) -> int:
    """In a graph. The same for all contenders, unless one call has shown that this one is far slower."""
    call_s = max(device.floor_s(problem) + LAUNCH_S, one_call_s / 32)
    return min(MAX_CALLS, math.ceil(share * device.sample_s / call_s))


def copies_needed(problem: Problem, device: Device, method: Method, share: float = 1) -> int:
    if method.cache == "warm":
        return 1
    if isinstance(device, Gpu) and method.launch == "graph":
        calls = calls_per_sample(problem, device, share=share)
        # Idle experts take room too, so there are only as many copies as push each other out of the cache.
        return (
            min(calls, math.ceil(6 * device.cache_bytes / problem.bytes)) if problem.active < problem.batch else calls
        )
    return min(math.ceil(3 * device.cache_bytes / problem.bytes), MAX_CALLS)


def invoke(call: Call, operands: Operands) -> Tensor:
    returned = call(operands.a, operands.out)
    return returned if isinstance(returned, Tensor) else operands.out


class Timer(ABC):
    """Each takes a first sample as it is made."""

    name: str

    def __init__(self, calls: Sequence[Call], workspace: Workspace, count: int, cache: str) -> None:
        self._calls, self._workspace, self.count = calls, workspace, count
        self._cold, self.cache = cache == "cold", cache  # as asked for, and as achieved
        # By copy. Holding them also keeps a function that allocates its result from writing to one warm address.
        self.outputs: dict[int, Tensor] = {}
        self.latest_us = math.nan

    def _run(self, first: int, count: int) -> None:
        calls, operands = self._calls, self._workspace.operands
        for turn in range(first, first + count):
            copy = turn % len(calls)
            self.outputs[copy] = invoke(calls[copy], operands[copy])

    def blank_outputs(self) -> None:
        self._workspace.blank_outputs()
        for copy, output in self.outputs.items():
            if output is not self._workspace.operands[copy].out:
                blank(output)

    def host_us(self) -> float | None:
        """The host's part of one call, where that is in the samples."""
        return None

    @abstractmethod
    def sample(self) -> float:
        """Microseconds per call. `outputs` then holds what those calls wrote."""

    @abstractmethod
    def run_for(self, seconds: float) -> None:
        """The same calls, untimed and without a gap."""


class WallTimer(Timer):
    """The host's clock, launch costs included."""

    def __init__(self, calls: Sequence[Call], workspace: Workspace, device: Device, cache: str) -> None:
        super().__init__(calls, workspace, 1, cache)
        self._device, self._host_us = device, list[float]()
        on_gpu = isinstance(device, Gpu)
        self.name = "eager" if on_gpu else "wall"
        if on_gpu:
            self._run(0, len(calls))  # libraries set up each operand on first use
        target_s = WALL_SAMPLE_S if on_gpu else device.sample_s
        self.count = max(1, min(MAX_CALLS, round(target_s * 1e6 / self.sample())))
        self._host_us.clear()
        if len(calls) * workspace.problem.bytes < 2 * device.cache_bytes and not (on_gpu and self.count <= len(calls)):
            self.cache = "warm"

    def host_us(self) -> float | None:
        return statistics.median(self._host_us) if self.name == "eager" and self._host_us else None

    def sample(self) -> float:
        self.outputs.clear()
        first = self._workspace.turn
        self._workspace.turn += self.count
        if self._cold:
            self._device.evict()
        else:
            self._run(0, 1)
        self._device.synchronize()
        start = time.perf_counter()
        self._run(first, self.count)
        self._host_us.append((time.perf_counter() - start) * 1e6 / self.count)
        self._device.synchronize()
        self.latest_us = (time.perf_counter() - start) * 1e6 / self.count
        return self.latest_us

    def run_for(self, seconds: float) -> None:
        self._run(0, math.ceil(seconds * 1e6 / self.latest_us))


class NotCapturable(Exception):
    pass


class GraphTimer(Timer):
    """A CUDA graph with its two events inside it, so that launching the graph is not counted."""

    name = "graph"

    def __init__(self, calls: Sequence[Call], workspace: Workspace, count: int, device: Gpu, cache: str) -> None:
        super().__init__(calls, workspace, count, cache)
        self._device = device
        self._start, self._end = (torch.cuda.Event(enable_timing=True, external=True) for _ in range(2))
        self.graph = torch.cuda.CUDAGraph()
        device.synchronize()
        with torch.cuda.stream(device.capture_stream):
            self._run(0, min(count, len(calls)))  # libraries set up each stream and operand on first use
            self._capture()
        device.synchronize()
        first_row = blank(self.outputs[0][..., :1, :])
        self.sample()
        if is_blank(first_row):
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
            if self._cold:
                # Rotation alone is not enough: loads marked evict-first never displace the previous contender's lines,
                # and would hit them on every pass.
                self._device.evict()
            else:
                self.graph.replay()
            # If the GPU reached the first event while the host was still queueing the graph, that wait would count.
            released = self._device.hold(hold_us)
            self.graph.replay()
            late = released.query()
            self._device.synchronize()
            if not late:
                break
        self.latest_us = self._start.elapsed_time(self._end) * 1e3 / self.count
        return self.latest_us

    def run_for(self, seconds: float) -> None:
        for _ in range(math.ceil(seconds * 1e6 / (self.latest_us * self.count))):
            self.graph.replay()


def make_timer(calls: Sequence[Call], workspace: Workspace, device: Device, method: Method, count: int) -> Timer:
    if isinstance(device, Gpu) and method.launch == "graph":
        with contextlib.suppress(NotCapturable):
            return GraphTimer(calls, workspace, count, device, method.cache)
    return WallTimer(calls, workspace, device, method.cache)
