"""PyTorch's own products: cuBLAS on a GPU."""

from typing import Any

import torch
from torch import Tensor

from sweep.backends.protocol import Backend, Call, Config, Operands, Unsupported
from sweep.backends.torch_scaled import check_scaled, prepare_scaled
from sweep.formats import FORMATS
from sweep.problem import OPS, Problem


def product(a: Tensor, b: Tensor, bias: Tensor | None, dtype: torch.dtype, out: Tensor | None = None) -> Tensor:
    options: dict[str, Any] = {} if out is None else {"out": out}
    if a.dtype != b.dtype:  # narrowing A instead would be quicker, and lose its precision
        b = b.to(a.dtype)
    if dtype != b.dtype:
        options["out_dtype"] = dtype
        if bias is not None:  # the widening overloads do not broadcast
            bias = bias.expand(*a.shape[:-1], -1)
    if bias is None:
        return (torch.bmm if a.ndim == 3 else torch.mm)(a, b, **options)
    return (torch.baddbmm if a.ndim == 3 else torch.addmm)(bias, a, b, **options)


class TorchBackend(Backend):
    ops = OPS
    formats = tuple(FORMATS)
    bias = True
    fp32_activations = True

    def check(self, problem: Problem, device: torch.device) -> None:
        super().check(problem, device)
        if problem.routing:
            if {problem.dtype, problem.act_dtype, problem.out_dtype} != {"bf16"}:
                raise Unsupported("its grouped product takes bf16 only")
            if problem.k % 8 or problem.n % 8 or problem.layout[0] != "n" or problem.batch >= 1024:
                raise Unsupported("its grouped product needs a row-major A, N and K in 8s, and under 1,024 experts")
        elif FORMATS[problem.dtype].quantized:
            check_scaled(problem, device)
        elif problem.out_dtype != FORMATS[problem.act_dtype].storage and (
            device.type != "cuda" or problem.out_dtype != "fp32"
        ):
            raise Unsupported(f"torch cannot write {problem.out_dtype} from {problem.act_dtype} on {device.type}")

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        _, b, bias, _, offsets = operands
        if problem.routing:
            return lambda a, out: torch.nn.functional.grouped_mm(a, b, offs=offsets)
        if FORMATS[problem.dtype].quantized:
            return prepare_scaled(problem, operands)
        return lambda a, out: product(a, b, bias, out.dtype, out)
