"""The baseline for grouped products: a plain product for each expert that has rows.

It is told the routing beforehand, which spares it the wait for the GPU that a real loop has.
"""

import torch

from sweep.backends.decode_matmul import DecodeBackend
from sweep.backends.protocol import Backend, Call, Config, Operand, Operands
from sweep.backends.torch_matmul import TorchBackend
from sweep.formats import FORMATS
from sweep.problem import Problem


def _inner(problem: Problem) -> tuple[Backend, Problem]:
    return DecodeBackend() if problem.quantized else TorchBackend(), problem._replace(
        op="mm", batch=1, routing=None, top_k=None
    )


def _rows(a: Operand, span: slice) -> Operand:
    return a[span] if isinstance(a, torch.Tensor) else a.rows(span)


class LoopBackend(Backend):
    ops = ("grouped_mm",)
    formats = tuple(FORMATS)
    mixed_inputs = True

    def check(self, problem: Problem, device: torch.device) -> None:
        super().check(problem, device)
        backend, plain = _inner(problem)
        backend.check(plain, device)

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        (backend, plain), calls = _inner(problem), []
        for expert, span in problem.groups:
            own = Operands(_rows(operands.a, span), operands.b[expert], None, operands.out[span])
            calls.append((span, backend.prepare(plain._replace(m=len(own.out)), config, own)))

        def call(a: Operand, out: torch.Tensor) -> None:
            for span, each in calls:
                each(_rows(a, span), out[span])

        return call
