"""oneDNN on the CPU, through torch, with the weights packed beforehand."""

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from sweep.backends.protocol import Backend, Call, Config, Operands, Unsupported, without_batch
from sweep.problem import Problem

ONEDNN = torch.ops.mkldnn


class OneDnnBackend(Backend):
    devices = ("cpu",)
    bias = True
    packs = True

    def __init__(self) -> None:
        self._packed = WeakTensorKeyDictionary()  # a dispatch table prepares one weight for many token counts

    def check(self, problem: Problem, device: torch.device) -> None:
        super().check(problem, device)
        if not torch.backends.mkldnn.is_available():
            raise Unsupported("this torch was built without oneDNN")
        if problem.batch > 1:
            raise Unsupported("packs one weight matrix, so it takes no batch")
        if problem.dtype == "tf32" or problem.out_dtype != problem.dtype:
            raise Unsupported("takes bf16, fp16 or fp32, and writes the same")
        if problem.dtype != "fp32" and not getattr(ONEDNN, f"_is_mkldnn_{problem.dtype}_supported")():
            raise Unsupported(f"oneDNN has no {problem.dtype} on this CPU")

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        if (packed := self._packed.get(operands.b)) is None:
            packed = ONEDNN._reorder_linear_weight(without_batch(operands.b).T.contiguous(), problem.m)
            self._packed[operands.b] = packed
        bias = operands.bias
        return lambda a, out: ONEDNN._linear_pointwise(a, packed, bias, "none", [], "")
