"""The hardware under test."""

import functools
import os
import platform
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pynvml
import torch

from sweep.formats import FORMATS, torch_dtype
from sweep.measure.contract import as_found, impose_contract
from sweep.outcome import ClockState
from sweep.problem import Problem

# Dense FLOP per clock on one SM, from NVIDIA's architecture papers: (16-bit, tf32, fp32, 8-bit, 4-bit).
# A format that a card lacks has the rate of the narrowest one that holds it.
FLOP_PER_CLOCK = {
    (8, 0): (2048, 1024, 128, 2048, 2048),
    (9, 0): (4096, 2048, 256, 8192, 8192),
    (10, 0): (8192, 4096, 256, 16384, 32768),
}
SETTLE_S = 0.3
DECODED_BYTES = 16
THROTTLES = {
    "power": pynvml.nvmlClocksEventReasonSwPowerCap,
    "heat": pynvml.nvmlClocksEventReasonSwThermalSlowdown | pynvml.nvmlClocksEventReasonHwThermalSlowdown,
    "hardware": pynvml.nvmlClocksEventReasonHwSlowdown | pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown,
    "settings": pynvml.nvmlClocksEventReasonApplicationsClocksSetting,
}


class Span(NamedTuple):
    """Bounds on the device's time for one call, which may also have loaded or compiled something."""

    least_s: float
    most_s: float


def device_name(device: torch.device) -> str:
    """Rows are ranked, and dispatch tables used, within one."""
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        model, threads = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()), torch.get_num_threads()
        name = f"{model[1] if model else platform.machine()} CPU, {threads} thread{'s' * (threads > 1)}"
    return f"{name} ({tag})" if (tag := os.environ.get("SWEEP_DEVICE_TAG")) else name


class Device(ABC):
    uuid: str | None = None
    driver: str | None = None
    cache_bytes: int  # the last level
    bandwidth: float  # bytes a second
    chunk: int  # elements that the reference and the checks handle at once
    sample_s: float  # the length of one timing sample

    def __init__(self, kind: str) -> None:
        self.torch = torch.device(kind, 0) if kind == "cuda" else torch.device(kind)
        self.name = device_name(self.torch)
        self._rates: dict[str, float] = {}
        as_found()

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def release(self) -> None:
        """Called between problems."""

    def evict(self) -> None:  # noqa: B027
        """Fill the cache with other data, where that is quick."""

    def worked(self, busy_s: float, arithmetic_s: float) -> None:  # noqa: B027
        """Called after some calls, with their length and the least time that their arithmetic takes."""

    def rest(self) -> None:  # noqa: B027
        """Called before the next ones."""

    def settle(self, ease: float = 1) -> None:  # noqa: B027
        """Called before the timed rounds. This problem's rests are then `ease` times as long."""

    def clock(self) -> ClockState:
        return ClockState(None, None)

    def time_once[T](self, call: Callable[[], T]) -> tuple[T, Span]:
        start = time.perf_counter()
        return call(), Span(0, time.perf_counter() - start)

    def shared(self) -> bool | None:
        """Whether another process is using the device."""
        return None

    def peak_flops(self, dtype: str) -> float:
        """The best rate of a square product, grown until it takes long enough to time."""
        if FORMATS[dtype].quantized:
            return 2 * self.peak_flops("bf16")
        if dtype not in self._rates:
            impose_contract(dtype)
            for size in (128, 256, 512, 1024, 2048, 4096, 8192):
                x = torch.randn(size, size, device=self.torch).to(torch_dtype(dtype))
                seconds = self._best_of_three(functools.partial(torch.mm, x, x.T))
                if seconds > 0.02:
                    break
            self._rates[dtype] = 2 * size**3 / seconds
        return self._rates[dtype]

    def peak_for(self, problem: Problem) -> float:
        return self.peak_flops(problem.math_dtype)

    def floor_s(self, problem: Problem) -> float:
        return max(problem.flops / self.peak_for(problem), problem.bytes / self.bandwidth)

    def slowest_step_s(self, problem: Problem) -> float:
        """What `max_call_s` is held against."""
        return self.floor_s(problem)

    def _best_of_three(self, work: Callable[[], object]) -> float:
        def once() -> float:
            self.synchronize()
            start = time.perf_counter()
            work()
            self.synchronize()
            return time.perf_counter() - start

        return min(once() for _ in range(3))


class Gpu(Device):
    chunk = 2**25
    sample_s = 600e-6

    def __init__(self) -> None:
        if not torch.cuda.is_available():
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            raise RuntimeError(f"torch {torch.__version__} sees no CUDA GPU (CUDA_VISIBLE_DEVICES={visible})")
        super().__init__("cuda")
        self._gpu = gpu = torch.cuda.get_device_properties(0)
        self.uuid = f"GPU-{gpu.uuid}"
        self.cache_bytes = gpu.L2_cache_size
        self.bandwidth = 2 * gpu.memory_clock_rate * 1e3 * gpu.memory_bus_width / 8
        self._hertz = gpu.clock_rate * 1e3  # each read of that attribute takes a millisecond
        self.capture_stream, self._released = torch.cuda.Stream(), torch.cuda.Event()
        self._before, self._after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._rested_at, self._ease = 0.0, 1.0
        self._evictor = torch.ones(2 * self.cache_bytes // 4, device=self.torch)
        try:
            pynvml.nvmlInit()
            self._nvml = pynvml.nvmlDeviceGetHandleByUUID(self.uuid)
            self.driver = pynvml.nvmlSystemGetDriverVersion()
            self.settle()
            self.shared()
        except pynvml.NVMLError:  # MIG slices and some containers hide these; measuring does not need them
            self._nvml = None

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def evict(self) -> None:
        self._evictor.sum()  # reading leaves no dirty lines for the next kernel to write back

    def time_once[T](self, call: Callable[[], T]) -> tuple[T, Span]:
        start = time.perf_counter()
        self._before.record()
        result = call()
        self._after.record()
        host_s = time.perf_counter() - start
        self.synchronize()
        seconds = self._before.elapsed_time(self._after) / 1e3
        return result, Span(max(0, seconds - host_s), seconds)

    def hold(self, microseconds: int) -> torch.cuda.Event:
        """Keep the stream waiting. The event fires when it goes on."""
        torch.cuda._sleep(int(microseconds * self._hertz / 1e6))
        self._released.record()
        return self._released

    def free_bytes(self) -> int:
        reserved, allocated = _allocator_bytes()
        return torch.cuda.mem_get_info()[0] + reserved["current"] - allocated["current"]

    def release(self) -> None:
        self._ease = 1
        # Dead graphs' pools and odd-sized blocks pile up, but freeing them after every problem is slow.
        reserved, allocated = _allocator_bytes()
        if reserved["current"] > min(1.5 * allocated["peak"] + 2**30, self._gpu.total_memory / 4):
            torch.cuda.empty_cache()

    def worked(self, busy_s: float, arithmetic_s: float) -> None:
        # With these pauses a Hopper card stays under its power limit and keeps its clock; flat out it loses a quarter.
        self._rested_at = time.perf_counter() + self._ease * min(busy_s / 2, arithmetic_s)

    def rest(self) -> None:
        if (pause := self._rested_at - time.perf_counter()) > 50e-6:  # no sleep is shorter
            time.sleep(pause)

    def settle(self, ease: float = 1) -> None:
        self._ease, deadline = ease, time.monotonic() + SETTLE_S
        while self.clock().power_capped and time.monotonic() < deadline:
            time.sleep(0.01)

    def clock(self) -> ClockState:
        if not self._nvml:
            return super().clock()
        mhz = pynvml.nvmlDeviceGetClockInfo(self._nvml, pynvml.NVML_CLOCK_SM)
        # The power flag stays up for long after the clock, and the times, are back.
        reasons = pynvml.nvmlDeviceGetCurrentClocksEventReasons(self._nvml) if mhz < 0.98e-6 * self._hertz else 0
        return ClockState(mhz, ",".join(name for name, bits in THROTTLES.items() if reasons & bits) or "none")

    def shared(self) -> bool | None:
        # Counted, not named: in a container NVML's process ids are the host's.
        return self._nvml and len(pynvml.nvmlDeviceGetComputeRunningProcesses(self._nvml)) > 1

    def peak_flops(self, dtype: str) -> float:
        rates = FLOP_PER_CLOCK.get((self._gpu.major, self._gpu.minor))
        if rates is None:
            return super().peak_flops(dtype)
        form = FORMATS[dtype]
        rate = rates[{16: 0, 32: 1 if form.tensor_core else 2, 8: 3, 4: 4}[form.bits]]
        return rate * self._gpu.multi_processor_count * self._hertz


def _allocator_bytes() -> tuple[dict[str, int], dict[str, int]]:
    """Reserved and allocated. The usual getters each flatten and sort every statistic."""
    statistics = torch.cuda.memory_stats_as_nested_dict()
    return statistics["reserved_bytes"]["all"], statistics["allocated_bytes"]["all"]


class Cpu(Device):
    chunk = 2**20
    sample_s = 4e-3

    def __init__(self) -> None:
        super().__init__("cpu")
        sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        self.cache_bytes = max((int(path.read_text().strip("K\n")) << 10 for path in sizes), default=32 << 20)
        matrix = torch.ones(min(3 * self.cache_bytes, 1 << 30) // 4096, 1024)
        self.bandwidth = matrix.nbytes / self._best_of_three(matrix.sum)

    def synchronize(self) -> None:
        pass

    def peak_for(self, problem: Problem) -> float:
        return self.peak_flops("fp32" if problem.quantized else problem.dtype)  # it decodes to fp32

    def slowest_step_s(self, problem: Problem) -> float:
        # With bf16 units, the fp64 reference takes several times as long as the product itself.
        # Decoding moves each weight several times as fp32.
        decoding = DECODED_BYTES * problem.active * problem.n * problem.k / self.bandwidth * problem.quantized
        return max(self.floor_s(problem), 2 * problem.flops / self.peak_flops("fp32")) + decoding

    def free_bytes(self) -> int:
        available = re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())
        limit = Path("/sys/fs/cgroup/memory.max")
        contained = limit.read_text().strip() if limit.exists() else "max"
        return min(int(available[0]) << 10, 2**63 if contained == "max" else int(contained))

    def release(self) -> None:
        pass


def open_device(kind: str) -> Device:
    return Gpu() if kind == "cuda" else Cpu()
