"""Our kernels at up to 16 tokens with `pdl`, and with fp32 activations, against cuBLAS.

python -m benchmarks.decode
"""

import statistics

import torch

from benchmarks.common import LLAMA, model
from benchmarks.racing import standing
from sweep.backends import Backend, Call, Config, Operands
from sweep.backends.torch_matmul import TorchBackend
from sweep.backends.triton_matmul import TritonBackend
from sweep.measure.device import Gpu
from sweep.problem import Problem

OTHERS = model("llama1b"), model("llama70b")
SHAPES = {
    "llama8b": [p for tokens in (1, 4, 12, 16) for p in LLAMA.projections(tokens, 1)[:4]],
    "others": [p for each in OTHERS for tokens in (1, 3, 8, 16) for p in each.projections(tokens, 2)[:4]],
}


class CastFirst(TorchBackend):
    """One elementwise kernel stands in for narrowing fp32 activations, which would not pass the check."""

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        product = super().prepare(problem, config, operands)
        return lambda a, out: product(a * 1, out)


def main() -> None:
    gpu = Gpu()

    def time_us(problem: Problem, backend: Backend) -> float:
        return standing(gpu, problem, tuned=backend.tunable, it=backend).times_us[0]

    for title, ours, theirs, peer in (
        ("pdl, over cuBLAS", {"pdl": True}, {}, TorchBackend()),
        (
            "fp32 activations, over a cast and cuBLAS",
            {"act_dtype": "fp32", "out_dtype": "fp32"},
            {"out_dtype": "fp32"},
            CastFirst(),
        ),
    ):
        for name, shapes in SHAPES.items():
            plain = [Problem("mm", "bf16", "bf16", "bf16", "nt", 1, p.m, p.n, p.k, False, False) for p in shapes]
            gains = [time_us(p._replace(**theirs), peer) / time_us(p._replace(**ours), TritonBackend()) for p in plain]
            spread = f"{min(gains):.2f}× to {max(gains):.2f}×"
            print(f"{gpu.name}: {name}: {title}: {statistics.geometric_mean(gains):.3f}× ({spread})", flush=True)


if __name__ == "__main__":
    with torch.no_grad():
        main()
