"""Operands on the device: rotating copies, each between guard bands."""

import math

import torch
from torch import Tensor

from sweep.backends import Operands
from sweep.formats import FORMATS, torch_dtype
from sweep.measure.device import Device
from sweep.problem import Problem

GUARD = 4096  # bytes
# A slab's first tensor starts on a GPU page, as new weights do. The allocator promises only 512 bytes, and what it
# gives beyond that depends on the problems that came before.
PAGE = 2 << 20
# All ones is NaN in every format: a value read from beyond an input spoils the result even when multiplied by zero.
NAN_BYTE = 0xFF
OUTPUT_GUARD_BYTE = 0xA5
# An input repeats one random pattern, which is quick to make and is its own pristine copy. The periods are 64 times two
# different primes, so rows do not line up with them and an offset that wraps at 2^31 reads other values.
PERIOD_A, PERIOD_B = 64 * 16381, 64 * 16411


class Slab:
    """Copies of one tensor in one allocation."""

    def __init__(self, shape: tuple[int, ...], dtype: str, copies: int, guard_byte: int, device: Device) -> None:
        self.dtype, self._guard_byte = dtype, guard_byte
        size = math.prod(shape) * FORMATS[dtype].size
        stride = GUARD + -(-size // GUARD) * GUARD + GUARD
        block = torch.empty(PAGE + copies * stride, dtype=torch.uint8, device=device.torch)
        raw = block[-(block.data_ptr() + GUARD) % PAGE :][: copies * stride].view(copies, stride)
        self._guards = raw[:, :GUARD].fill_(guard_byte), raw[:, GUARD + size :].fill_(guard_byte)
        self.flat = raw[:, GUARD : GUARD + size].view(torch_dtype(dtype))
        self.tensors = self.flat.view(copies, *shape)
        self._chunk = 8 * device.chunk
        self._pieces: list[tuple[Tensor, Tensor]] = []

    def load(self, pattern: Tensor) -> None:
        """Repeat `pattern` through every copy."""
        # Integers compare bit for bit, and the widest move fastest.
        flat, pattern = self.flat.view(torch.uint8), pattern.view(torch.uint8)
        periods, rest = divmod(flat.shape[1], len(pattern))
        whole = flat[:, : periods * len(pattern)].unflatten(1, (periods, -1))
        pieces = [(part, pattern) for part in whole.split(max(1, 8 * self._chunk // len(pattern)), dim=1)]
        if rest:
            pieces.append((flat[:, -rest:], pattern[:rest]))
        self._pieces = []
        for part, values in pieces:
            word = torch.int64 if len(values) % 8 == 0 else torch.uint8
            part, values = part.view(word), values.view(word)
            self._pieces.append((part.copy_(values), values.expand_as(part)))

    def overrun(self) -> Tensor:
        return torch.cat(self._guards, dim=1).ne(self._guard_byte).any()

    def changed(self) -> Tensor:
        return torch.stack([part.ne(values).any() for part, values in self._pieces]).any()


class Workspace:
    """A, B, the bias and C for one problem. With `exact`, they hold integers whose every partial sum is exact."""

    def __init__(self, problem: Problem, device: Device, copies: int, seed: int, exact: bool = False) -> None:
        self.problem, self.copies, self.exact = problem, copies, exact
        self.turn = 0  # the next copy in the rotation, shared by all contenders
        self._generator = torch.Generator(device.torch).manual_seed((seed + int(problem.id, 16) + exact) % 2**63)
        batch, m, n, k = problem.batch, problem.m, problem.n, problem.k
        a_turned, b_turned = (letter == "t" for letter in problem.layout)

        a = Slab((batch, k, m) if a_turned else (batch, m, k), problem.act_dtype, copies, NAN_BYTE, device)
        b = Slab((batch, n, k) if b_turned else (batch, k, n), problem.dtype, copies, NAN_BYTE, device)
        self._out = Slab((batch, m, n), problem.out_dtype, copies, OUTPUT_GUARD_BYTE, device)
        self._inputs = {"A": (a, PERIOD_A), "B": (b, PERIOD_B)}
        self.a = a.tensors.mT if a_turned else a.tensors
        self.b = b.tensors.mT if b_turned else b.tensors
        self.bias: Tensor | None = None
        if problem.bias:
            bias = Slab((n,), problem.out_dtype, copies, NAN_BYTE, device)
            self._inputs["the bias"] = bias, PERIOD_A
            self.bias = bias.tensors
        for name in self._inputs:
            self.renew(name)

        entry = slice(None) if problem.op == "bmm" else 0
        biases = [None] * copies if self.bias is None else self.bias.unbind()
        matrices = (x[:, entry].unbind() for x in (self.a, self.b, self._out.tensors))
        self.operands = [Operands(a, b, bias, out) for a, b, out, bias in zip(*matrices, biases, strict=True)]

    def renew(self, name: str) -> None:
        """Give one input new values, in place."""
        slab, period = self._inputs[name]
        count, form, device = min(period, slab.flat.shape[1]), FORMATS[slab.dtype], slab.flat.device
        if self.exact:
            top = min(_largest_probe_value(self.problem), 2**form.precision)
            # No zeros, so that every dropped term shows.
            values = torch.randint(-top, top, (count,), generator=self._generator, device=device)
            values += values >= 0
        else:
            values = torch.randn(count, generator=self._generator, device=device)
            if slab.dtype == "tf32":
                # Libraries cut fp32 down to tf32 in different ways; on these values they all agree.
                values.view(torch.int32).bitwise_and_(-1 << (24 - form.precision))
        slab.load(values.to(slab.flat.dtype))

    def blank_outputs(self) -> None:
        self._out.flat.fill_(math.nan)

    def damage(self) -> tuple[str, bool] | None:
        """What was written that should not have been, and whether it lies outside every tensor."""
        inputs = {name: slab for name, (slab, _) in self._inputs.items()}
        tests = [(f"wrote outside {name}", True, slab.overrun()) for name, slab in {"C": self._out, **inputs}.items()]
        tests += [(f"changed its input {name}", False, slab.changed()) for name, slab in inputs.items()]
        found = torch.stack([flag for _, _, flag in tests]).tolist()
        return next(((what, outside) for (what, outside, _), hit in zip(tests, found, strict=True) if hit), None)


def _largest_probe_value(problem: Problem) -> int:
    """As large as stays exact, so that a partial sum kept in a narrow type loses bits."""
    largest = math.isqrt(2**23 // problem.k)  # no sum of terms leaves fp32's exact integers
    if problem.out_dtype == "fp16":  # nor does a result at eight standard deviations overflow
        largest = min(largest, math.isqrt(int(3 * 65504 / 8 / math.sqrt(problem.k + 16))) - 1)
    return max(1, largest)
