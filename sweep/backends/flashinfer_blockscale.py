"""FlashInfer's fp8_blockscale_gemm_sm90, which builds a DeepGEMM kernel for each shape."""

import torch
from flashinfer.gemm import fp8_blockscale_gemm_sm90

from sweep.backends.protocol import Backend, Call, Config, Operand, Operands, Unsupported, without_batch
from sweep.problem import Problem


class BlockScaleBackend(Backend):
    devices = ("cuda",)
    formats = ("fp8_block", "bf16")

    def quantizes(self, problem: Problem) -> bool:
        return True

    def check(self, problem: Problem, device: torch.device) -> None:
        super().check(problem, device)
        if torch.cuda.get_device_capability(device) != (9, 0):
            raise Unsupported("needs sm_90")
        if (problem.dtype, problem.out_dtype, problem.layout, problem.batch) != ("fp8_block", "bf16", "nt", 1):
            raise Unsupported("takes one fp8_block product in layout nt, and writes bf16")
        if problem.k % 128 or problem.n % 64:
            raise Unsupported("needs K to be a multiple of 128, and N of 64")

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        weight, weight_scale = (without_batch(part).T for part in (operands.b.data, operands.b.scale))

        def call(a: Operand, out: torch.Tensor) -> None:
            # It reads the tokens' scales as [K/128, M rounded up to 4], which is how they are stored.
            data, scale = (a, None) if problem.quantize_act else (a.data, without_batch(a.scale).T)
            fp8_blockscale_gemm_sm90(without_batch(data), weight, scale, weight_scale, without_batch(out))

        return call
