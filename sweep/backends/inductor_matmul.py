"""torch.compile: its default mode untuned, and max-autotune as the other candidate."""

import functools
import re
import types
from collections.abc import Callable
from unittest import mock

import torch
from torch._inductor.graph import GraphLowering

from sweep.backends.protocol import Call, Config, Operands, Unsupported
from sweep.backends.torch_matmul import TorchBackend, product
from sweep.formats import WIDE
from sweep.problem import Problem

MODES = ("default", "max-autotune-no-cudagraphs")  # the timer makes the graph


def _traced(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor:
    if bias is not None and dtype != a.dtype:  # Dynamo cannot trace addmm with an out_dtype
        return product(a, b, None, dtype) + bias
    return product(a, b, bias, dtype)


class Compiled:
    def __init__(self, problem: Problem, mode: str) -> None:
        # Dynamo keeps a few compilations for each code object and then runs it eagerly, so each gets its own.
        own = types.FunctionType(_traced.__code__.replace(), globals())
        self.function: Callable = torch.compile(own, mode=mode, fullgraph=True, dynamic=False)
        self.sources: list[str] = []


class InductorBackend(TorchBackend):
    ops = ("mm", "bmm")
    formats = WIDE

    def __init__(self) -> None:
        self._compiled = functools.lru_cache(len(MODES))(Compiled)

    def configs(self, problem: Problem, operands: Operands) -> list[Config]:
        return [{"mode": mode} for mode in MODES]

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        if config["mode"] not in MODES:
            raise Unsupported(f"mode must be {' or '.join(MODES)}, not '{config['mode']}'")
        compiled, b, bias = self._compiled(problem, config["mode"]), operands.b, operands.bias

        def call(a: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
            return compiled.function(a, b, bias, out.dtype)

        if not compiled.sources:
            with mock.patch.object(GraphLowering, "save_output_code", compiled.sources.append):
                call(operands.a, operands.out)
        return call

    def kernel(self, problem: Problem, config: Config) -> str:
        """What the generated module calls: ATen's `mm`, a template such as `triton_tem_fused_mm_0`, and so on."""
        source = "".join(self._compiled(problem, config["mode"]).sources)
        names = re.findall(r"^ +(?:\w+ = )?(?:extern_kernels\.(\w+)|((?:triton|cpp)_\w+?)(?:\.run)?)\(", source, re.M)
        return " + ".join(dict.fromkeys(f"aten.{aten}" if aten else generated for aten, generated in names))
