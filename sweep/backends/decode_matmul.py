"""The baseline for quantised formats, on any device and at any size: decode in every call, then multiply with torch."""

import torch
from torch import Tensor

from sweep.backends.protocol import Backend, Call, Config, Operand, Operands, Unsupported
from sweep.backends.torch_matmul import product
from sweep.formats import FORMATS
from sweep.formats.codec import Quantized, column_pieces, pack_e2m1
from sweep.problem import Problem

# Elements of a weight that are decoded at once: on a CPU they should stay in its cache.
MOST_DECODED = {"cuda": 2**27, "cpu": 2**20}


def _parts(x: Operand, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    """Values that `dtype` holds exactly, and the scale that is left for the product."""
    if not isinstance(x, Quantized):
        return x.to(dtype), None
    return x.blocks(dtype) if x.form.depth else x.elements(dtype), x.factor


class DecodeBackend(Backend):
    formats = tuple(FORMATS)
    bias = True
    mixed_inputs = True

    def check(self, problem: Problem, device: torch.device) -> None:
        super().check(problem, device)
        if not problem.quantized:
            raise Unsupported("has nothing to decode")

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        b, bias, device = operands.b, operands.bias, operands.out.device.type
        inexact = {"fp16", "fp32", "tf32", "fp8_block"} & {problem.dtype, problem.act_dtype}
        dtype = torch.float32 if inexact or device == "cpu" else torch.bfloat16
        pieces = column_pieces(b, MOST_DECODED[device])

        def call(a: Operand, out: Tensor) -> None:
            left, left_scale = _parts(a, dtype)
            for span, piece in pieces:
                right, right_scale = _parts(piece, dtype)
                scales = [each for each in (left_scale, right_scale) if each is not None]
                if out.dtype == dtype and len(pieces) == 1 and not scales:
                    product(left, right, bias, dtype, out)
                    continue
                total = product(left, right, None, torch.float32)
                for each in scales:
                    total *= each
                if bias is not None:
                    total += bias[span]
                if problem.out_dtype == "fp4":
                    out[..., span.start // 2 : span.stop // 2] = pack_e2m1(total)
                else:
                    out[..., span] = total

        return call
