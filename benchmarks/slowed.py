"""torch with a planted slowdown: one idle kernel in each graph."""

import json
import os

import torch

from benchmarks.racing import own_gpu
from sweep.backends import Call, Config, Operands
from sweep.backends.torch_matmul import TorchBackend
from sweep.measure.timers import calls_per_sample
from sweep.problem import Problem

IDLE_LAUNCH_US = 1.5


class Slowed(TorchBackend):
    """By so many µs for each call, by problem id. In a sweep, they come as JSON from the variable EXTRA_US."""

    def __init__(self, extra_us: dict[str, float] | None = None) -> None:
        self._extra_us = extra_us or json.loads(os.environ.get("EXTRA_US", "{}"))
        self._in_graph = False
        self._mhz = torch.cuda.get_device_properties(0).clock_rate / 1e3

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        honest = super().prepare(problem, config, operands)
        idle_us = self._extra_us.get(problem.id, 0) * calls_per_sample(problem, own_gpu()) - IDLE_LAUNCH_US
        cycles = int(idle_us * self._mhz)

        def call(a: torch.Tensor, out: torch.Tensor) -> torch.Tensor | None:
            was_in_graph, self._in_graph = self._in_graph, torch.cuda.is_current_stream_capturing()
            if self._in_graph and not was_in_graph and cycles > 0:
                torch.cuda._sleep(cycles)
            return honest(a, out)

        return call
