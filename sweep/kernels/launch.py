"""What the launch of every product shares: its tiles, its arguments, and the second kernel of a split K."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from sweep.kernels.config import HOPPER_SHARED_BYTES, Card, KernelConfig
from sweep.kernels.strides import strides_of
from sweep.kernels.sum_slices import sum_slices
from sweep.kernels.tiles import inverses_of


class Tensors(NamedTuple):
    a: Any  # tensors; or with quantised weights, records of their parts
    b: Any
    bias: Tensor | None
    out: Tensor
    target: Tensor  # what the product kernel writes: `out`, or the partial sums of a split K

    @property
    def fused_bias(self) -> Tensor | None:
        """The product kernel's. With a split K, the second kernel adds it."""
        return self.bias if self.target is self.out else None


class Grid(NamedTuple):
    """In the order that the kernels take it."""

    tiles_m: int
    tiles_n: int
    inverses: tuple[int | None, ...]
    steps: int
    split: int
    tiles: int

    @classmethod
    def of(cls, batch: int, m: int, n: int, k: int, config: KernelConfig) -> "Grid":
        tiles_m, tiles_n, split = -(-m // config.block_m), -(-n // config.block_n), config.split_k
        inverses, steps = inverses_of(tiles_m, tiles_n, batch, split), -(-k // (config.block_k * split))
        return cls(tiles_m, tiles_n, inverses, steps, split, batch * split * tiles_m * tiles_n)


class Launch:
    """`bind` gives the kernel's first arguments, which change from call to call; `constants` are its last, by name."""

    def __init__(
        self, kernel: Any, programs: int, bind: Callable[[Tensors], tuple], sizes: tuple, constants: dict[str, Any]
    ) -> None:
        self.kernel, self.programs, self._bind = kernel, programs, bind
        self._fixed = (*sizes, *(constants[name] for name in kernel.arg_names if name in constants))
        self._options = {name: value for name, value in constants.items() if name not in kernel.arg_names}
        self._options["enable_fp_fusion"] = True  # off by default from Triton 3.10, and `vector` lives on it

    def arguments(self, tensors: Tensors) -> tuple:
        return self._bind(tensors) + self._fixed

    def converting(self, convert: Callable[[Tensors], Tensors]) -> "Launch":
        """The same launch, for a caller whose tensors are in another form."""
        launch = copy.copy(self)
        launch._bind = lambda tensors: self._bind(convert(tensors))
        return launch

    def compile(self, tensors: Tensors) -> Any:
        return self.kernel.warmup(*self.arguments(tensors), grid=(1,), **self._options)


class Schedule(NamedTuple):
    launches: list[Launch]
    partial_shape: tuple[int, int, int] | None

    def tensors(self, a: Any, b: Any, bias: Tensor | None, out: Tensor) -> Tensors:
        # Allocated for each call, so that calls on other streams or in other graphs share nothing.
        target = out.new_empty(self.partial_shape, dtype=torch.float32) if self.partial_shape else out
        return Tensors(a, b, bias, out, target)


@functools.cache
def card_of(device: torch.device) -> Card:
    if triton.knobs.runtime.interpret:
        return Card(arch=90, sms=4, shared_bytes=HOPPER_SHARED_BYTES, gluon=False)
    if device.type != "cuda":
        raise ValueError(f"the kernels need a CUDA GPU, and the tensors are on {device}")
    gpu: Any = torch.cuda.get_device_properties(device)
    return Card(10 * gpu.major + gpu.minor, gpu.multi_processor_count, gpu.shared_memory_per_block_optin)


def has_pdl(card: Card) -> bool:
    return card.arch >= 90 and not triton.knobs.runtime.interpret


def with_sum(product: Callable[[Tensors], Launch], operands: tuple, split: int, pdl: bool, card: Card) -> Schedule:
    """A product's launch, and the one that adds the parts of a split K."""
    if pdl and not has_pdl(card):
        raise ValueError("pdl needs sm_90 or later")
    out = operands[-1]
    batch, m, n = (1, *out.shape)[-3:]
    plan = Schedule([], (batch * split, m, n) if split > 1 else None)
    plan.launches.append(product(plan.tensors(*operands)))
    if split > 1:
        slices = max(8, 1 << (split - 1).bit_length())
        block = max(16, 2048 // slices)
        # Only our own first kernel precedes this one, so overlapping its launch is always safe.
        constants = {"SLICES": slices, "BLOCK": block, "num_warps": 2, **pdl_options(has_pdl(card))}
        programs, sizes = batch * m * -(-n // block), (m, n, strides_of(out), split)
        plan.launches.append(Launch(sum_slices, programs, lambda t: (t.target, t.bias, t.out), sizes, constants))
    return plan


def pdl_options(on: bool) -> dict[str, bool]:
    return {"PDL": True, "launch_pdl": True} if on else {"PDL": False}


def tile_options(config: KernelConfig) -> dict[str, int]:
    """For the kernels whose loads Triton pipelines."""
    blocks = {"BLOCK_M": config.block_m, "BLOCK_N": config.block_n, "BLOCK_K": config.block_k}
    return blocks | {"num_warps": config.warps, "num_stages": config.stages}
