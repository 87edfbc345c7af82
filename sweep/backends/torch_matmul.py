"""PyTorch's own products: cuBLAS on a GPU."""

import torch

from sweep.backends.protocol import Backend, Call, Config, Operands, Unsupported
from sweep.formats import FORMATS
from sweep.problem import Problem


class TorchBackend(Backend):
    bias = True

    def check(self, problem: Problem, device: torch.device) -> None:
        super().check(problem, device)
        if problem.out_dtype == FORMATS[problem.dtype].storage:
            return
        if device.type != "cuda" or problem.out_dtype != "fp32":
            raise Unsupported(f"torch cannot write {problem.out_dtype} from {problem.dtype} inputs on {device.type}")

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        _, b, bias, out = operands
        widen: dict = {} if out.dtype == b.dtype else {"out_dtype": out.dtype}
        if bias is None:
            multiply = torch.bmm if problem.op == "bmm" else torch.mm
            return lambda a, out: multiply(a, b, out=out, **widen)
        multiply_add = torch.baddbmm if problem.op == "bmm" else torch.addmm
        # The widening overloads do not broadcast.
        addend = bias.expand_as(out) if widen else bias
        return lambda a, out: multiply_add(addend, a, b, out=out, **widen)
