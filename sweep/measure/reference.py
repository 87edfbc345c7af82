"""The right answer, in higher precision and in chunks."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from sweep.backends.protocol import Operand, Operands
from sweep.formats.codec import Quantized, column_pieces
from sweep.problem import Problem


def spans(length: int, step: int) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, length, step))


def precise_product(a: Tensor, b: Tensor, chunk: int) -> Tensor:
    """a @ b, summed in fp64 and stored in fp32, through temporaries of about `chunk` elements."""
    (batch, m, k), n = a.shape, b.shape[2]
    depth = min(k, 8192)
    width = min(n, max(1, chunk // depth))
    height = min(m, max(1, chunk // max(depth, width)))
    entries = max(1, chunk // max(height * depth, depth * width, height * width))
    product = a.new_empty((batch, m, n), dtype=torch.float32)
    for some, rows, columns in itertools.product(spans(batch, entries), spans(m, height), spans(n, width)):
        parts = (a[some, rows, terms].double() @ b[some, terms, columns].double() for terms in spans(k, depth))
        total = next(parts)
        for part in parts:
            total += part
        product[some, rows, columns] = total
    return product


def _batched(x: Operand) -> Tensor:
    dense = x.decode() if isinstance(x, Quantized) else x
    return dense if dense.ndim == 3 else dense[None]


def right_answer(operands: Operands, problem: Problem, chunk: int, bounded: bool) -> tuple[Tensor, Tensor | None]:
    """[rows, N]. For a quantised product's bounds, also each sum's root mean square term, which scales make differ."""
    a = _batched(operands.a)
    if not problem.quantized and not problem.routing:
        return precise_product(a, _batched(operands.b), chunk).view(-1, problem.n), None
    product = a.new_empty((problem.entries, problem.m, problem.n), dtype=torch.float32)
    typical = torch.empty_like(product) if bounded and problem.quantized else None
    weights = (
        [(rows, operands.b[each]) for each, rows in problem.groups] if problem.routing else [(slice(None), operands.b)]
    )
    for rows, b in weights:
        for columns, stored in column_pieces(b, chunk):
            piece = _batched(stored)
            product[:, rows, columns] = precise_product(a[:, rows], piece, chunk)
            if typical is not None:
                typical[:, rows, columns] = (a[:, rows].float().square() / problem.k @ piece.float().square()).sqrt_()
    return product.view(-1, problem.n), None if typical is None else typical.view(-1, problem.n)
