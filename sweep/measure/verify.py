"""The reference, and how far from it a right answer may lie. docs/measuring.md derives the bounds."""

import itertools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from sweep.formats import FORMATS, torch_dtype
from sweep.measure.operands import Workspace
from sweep.outcome import Verdict
from sweep.problem import Problem

SIGMAS = 8


def summation_noise(problem: Problem) -> float:
    """A bound on the standard deviation of fp32 summation error, for K terms of unit variance in any order."""
    # Rounding to nearest is a random walk. Matrix units truncate, so their errors share a sign and grow faster.
    drift = math.sqrt(problem.k) / 8 if FORMATS[problem.dtype].tensor_core else 0
    return 2**-24 * (problem.k + 16) * (1 + drift)


def _spans(length: int, step: int) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, length, step))


def precise_product(a: Tensor, b: Tensor, chunk: int) -> Tensor:
    """a @ b, summed in fp64 and stored in fp32, through temporaries of about `chunk` elements."""
    (batch, m, k), n = a.shape, b.shape[2]
    depth = min(k, 8192)
    width = min(n, max(1, chunk // depth))
    height = min(m, max(1, chunk // max(depth, width)))
    entries = max(1, chunk // max(height * depth, depth * width, height * width))
    product = a.new_empty((batch, m, n), dtype=torch.float32)
    for some, rows, columns in itertools.product(_spans(batch, entries), _spans(m, height), _spans(n, width)):
        parts = (a[some, rows, terms].double() @ b[some, terms, columns].double() for terms in _spans(k, depth))
        total = next(parts)
        for part in parts:
            total += part
        product[some, rows, columns] = total
    return product


class Reference:
    """The right answer for the values that a workspace holds now."""

    def __init__(self, workspace: Workspace, chunk: int) -> None:
        self._problem, self._exact, self._chunk = workspace.problem, workspace.exact, chunk
        self._shape = workspace.operands[0].out.shape
        self._dtype = torch_dtype(self._problem.out_dtype)
        self._product = precise_product(workspace.a[0], workspace.b[0], chunk).view(-1, self._problem.n)
        self._bias = None if workspace.bias is None else workspace.bias[0].float().clone()
        if self._exact and self._bias is None:  # rounded once here, rather than for every candidate
            self._product = self._product.to(self._dtype)

    def judge(self, outputs: Sequence[Tensor]) -> Verdict | float:
        """Why these answers to the same problem are wrong; or else their worst error over its bound."""
        for out in outputs:
            if out.shape != self._shape or out.dtype != self._dtype or out.device != self._product.device:
                expected = f"{self._dtype} {tuple(self._shape)} on {self._product.device}"
                return Verdict("wrong", f"returned {out.dtype} {tuple(out.shape)} on {out.device}, not {expected}")
        answers = torch.stack(list(outputs)) if len(outputs) > 1 else outputs[0].unsqueeze(0)
        answers = answers.detach().reshape(len(outputs), *self._product.shape)
        return self._judge_exact(answers) if self._exact else self._judge_bounded(answers)

    def _chunks(self, answers: Tensor) -> Iterator[tuple[int, Tensor, Tensor, Tensor]]:
        """(first row, the answers, the product, the product with the bias)."""
        copies, rows, n = answers.shape
        for span in _spans(rows, max(1, self._chunk // (copies * n))):
            product = self._product[span]
            yield span.start, answers[:, span], product, product if self._bias is None else product + self._bias

    def _mismatch(self, got: Tensor, product: Tensor, right: Tensor) -> Tensor:
        bad = got != right.to(self._dtype)
        if self._bias is not None:  # an unfused bias is added to the rounded product, which is right too
            bad &= got != (product.to(self._dtype) + self._bias).to(self._dtype)
        return bad

    def _size(self, product: Tensor, right: Tensor) -> Tensor:
        """The magnitude that gets rounded to the output's type."""
        return right.abs() if self._bias is None else right.abs().add_(product.abs())

    def _element_ratio(self, error: Tensor, size: Tensor) -> Tensor:
        info = torch.finfo(self._dtype)
        slack = SIGMAS * summation_noise(self._problem) + info.smallest_normal * info.eps
        return error.div_(size.mul_(info.eps).add_(slack))

    def _judge_exact(self, answers: Tensor) -> Verdict | float:
        if not torch.stack([self._mismatch(*parts).any() for _, *parts in self._chunks(answers)]).any():
            return 0.0
        return Verdict("wrong", f"not exact on small integers: {self._point_at(answers)}", math.inf)

    def _judge_bounded(self, answers: Tensor) -> Verdict | float:
        measures = []
        for _, got, product, right in self._chunks(answers):
            error, size = got - right, self._size(product, right)
            norms = torch.linalg.vector_norm(error), torch.linalg.vector_norm(size)
            measures.append(torch.stack([*norms, self._element_ratio(error, size).abs_().amax()]))
        errors, sizes, ratios = torch.stack(measures).double().cpu().unbind(1)
        element = ratios.amax().nan_to_num(math.inf, math.inf).item()
        if element > 1:
            return Verdict("wrong", f"beyond the error bound: {self._point_at(answers)}", element)

        count, info = self._product.numel(), torch.finfo(self._dtype)
        # Few elements average out less, so the allowance widens towards the per-element one.
        noise = (summation_noise(self._problem) + info.smallest_normal * info.eps) * (math.sqrt(count) + SIGMAS - 1)
        norm = errors.norm().item() / math.sqrt(len(answers)) / (info.eps / 2 * sizes.norm().item() + noise)
        if norm > 1:
            return Verdict("wrong", f"the error's norm is {norm:.3g}× its bound: too little precision", norm)
        return max(element, norm)

    def _point_at(self, answers: Tensor) -> str:
        """Count the bad elements and show the first."""
        count = blank = 0
        example = ""
        for first_row, got, product, right in self._chunks(answers):
            if self._exact:
                bad = self._mismatch(got, product, right)
            else:
                bad = ~(self._element_ratio(got - right, self._size(product, right)).abs_() <= 1)
            if not example and bad.any():
                copy, row, column = map(int, torch.unravel_index(bad.view(torch.uint8).argmax(), bad.shape))
                entry, line = divmod(first_row + row, self._problem.m)
                index = f"{entry},{line},{column}" if self._problem.op == "bmm" else f"{line},{column}"
                example = f"C[{index}] is {got[copy, row, column]:.7g}, not {right[row, column].to(self._dtype):.7g}"
            count += int(bad.any(0).sum())
            blank += int(got.isnan().any(0).sum())
        note = f" ({blank:,} NaN or unwritten)" if blank else ""
        return f"{count:,} of {self._product.numel():,} elements{note}; {example}"
