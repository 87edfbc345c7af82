"""What a backend must do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from sweep.formats import FORMATS, WIDE, usual_activation
from sweep.problem import Problem

if TYPE_CHECKING:
    import torch

Config = dict[str, Any]  # plain JSON values
Operand = Any  # a tensor; or in an 8- or 4-bit format, a sweep.formats.codec.Quantized
# Takes A and the output tensor. Fills the output, or returns a tensor of its own.
Call = Callable[[Operand, "torch.Tensor"], "torch.Tensor | None"]


class Unsupported(Exception):
    """Raise this, from any method, with the reason why a problem or a config cannot run."""


class Operands(NamedTuple):
    """Logical shapes, with the strides of the layout. For `bmm`, all but the bias have a leading batch."""

    a: Operand  # M×K
    b: Operand  # K×N
    bias: torch.Tensor | None  # N, in the output's type, or bf16 if that is fp4
    out: torch.Tensor  # M×N, row-major; in fp4, bytes that hold two columns each
    # For `grouped_mm`, where only B has a batch: the row at which each expert's end, in int32.
    offsets: torch.Tensor | None = None


def without_batch(x: torch.Tensor) -> torch.Tensor:
    """A view as a plain matrix, if its batch is one."""
    return x.squeeze(0) if x.ndim == 3 else x


class Backend(ABC):
    """Only `prepare` is required. One instance serves every problem on a worker."""

    # What `check` lets through. An option that a backend does not claim is refused, never dropped.
    devices: tuple[str, ...] = ("cuda", "cpu")
    ops: tuple[str, ...] = ("mm", "bmm")
    formats: tuple[str, ...] = WIDE  # of A, B and C
    bias = False
    pdl = False
    mixed_inputs = False  # any formats of A and B
    fp32_activations = False  # or only these, with 16-bit weights
    packs = False  # `prepare` keeps a copy of B, which counts towards the memory that a problem needs

    def check(self, problem: Problem, device: torch.device) -> None:
        """Raise Unsupported if the problem cannot run. Nothing has been allocated yet."""
        if device.type not in self.devices:
            raise Unsupported(f"runs on {' or '.join(self.devices)} only")
        if problem.op not in self.ops:
            raise Unsupported(f"has no {problem.op}")
        for name in (problem.dtype, problem.act_dtype, problem.out_dtype):
            if name not in self.formats:
                raise Unsupported(f"takes no {name}")
        if self.packs and FORMATS[problem.dtype].quantized and not problem.preshuffle:
            raise Unsupported("always lays the weights out anew, so it needs preshuffle=true")
        if problem.bias and not self.bias:
            raise Unsupported("takes no bias")
        if problem.pdl and not self.pdl:
            raise Unsupported("has no programmatic dependent launch")
        if problem.act_dtype not in (problem.dtype, usual_activation(problem.dtype)) and not self.mixed_inputs:
            if not self.fp32_activations:
                raise Unsupported("needs A and B in the same format")
            if problem.act_dtype != "fp32" or FORMATS[problem.dtype].bits != 16:
                raise Unsupported("needs A in the same format as B, or in fp32 with a 16-bit B")

    def quantizes(self, problem: Problem) -> bool:
        """Whether, under `quantize_act`, it takes A in bf16. If not, sweep's own quantiser runs before each call."""
        return False

    def configs(self, problem: Problem, operands: Operands) -> Iterable[Config]:
        """The default config, then the other tuning candidates. Untuned runs take the first and stop."""
        return [{}]

    def compile(self, problem: Problem, configs: list[Config], operands: Operands) -> None:  # noqa: B027
        """Optionally build these configs side by side. Called before any contender is prepared or captured."""

    @abstractmethod
    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        """Pack and plan, untimed, for this B and bias. A and the output come anew with each call."""

    def kernel(self, problem: Problem, config: Config) -> str | None:
        """The library's own name for what a prepared config runs."""
        return None

    @property
    def tunable(self) -> bool:
        return type(self).configs is not Backend.configs
