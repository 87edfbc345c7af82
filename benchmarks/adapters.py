"""Each adapter's time over that of its library, called as its own manual shows, in the same race.

python -m benchmarks.adapters [BACKEND ...]
"""

import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.common import LLAMA
from benchmarks.racing import standing
from sweep.backends import Backend, Call, Config, Operands
from sweep.backends.load import load
from sweep.backends.registry import known
from sweep.measure.device import Gpu
from sweep.problem import Problem

PROBLEMS = [
    Problem("mm", "bf16", "bf16", "bf16", "nt", 1, p.m, p.n, p.k, bias=False, pdl=False)
    for tokens in (1, 16, 512, 4096)
    for p in LLAMA.projections(tokens, 1)[:4]
]
Bound = Callable[[], Tensor | None]


def stream() -> int:
    return torch.cuda.current_stream().cuda_stream


def with_torch(problem: Problem, a: Tensor, b: Tensor, out: Tensor) -> Bound:
    return lambda: torch.nn.functional.linear(a, b.T)


def with_nvmath(problem: Problem, a: Tensor, b: Tensor, out: Tensor) -> Bound:
    from nvmath.linalg.advanced import Matmul

    product = Matmul(b.T, a.T)  # its result is column-major, so this order gives a row-major C
    product.plan()
    return lambda: product.execute(stream=torch.cuda.current_stream()).T


def with_cudnn(problem: Problem, a: Tensor, b: Tensor, out: Tensor) -> Bound:
    import cudnn

    handle, a, b, out = cudnn.create_handle(), a[None], b[None], out[None]
    graph = cudnn.pygraph(handle=handle, compute_data_type=cudnn.data_type.FLOAT)
    left, right = graph.tensor_like(a), graph.tensor_like(b)
    result = graph.matmul(left, right).set_output(True).set_data_type(cudnn.data_type.BFLOAT16)
    graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    workspace = torch.empty(graph.get_workspace_size(), dtype=torch.uint8, device="cuda")

    def call() -> None:
        cudnn.set_stream(handle, stream())
        graph.execute({left: a, right: b, result: out}, workspace, handle=handle)

    return call


def with_cutlass(problem: Problem, a: Tensor, b: Tensor, out: Tensor) -> Bound:
    """The adapter's kernel, with the interface's own arguments."""
    from cuda.bindings.driver import CUdeviceptr, CUstream

    from sweep.backends.cutlass_matmul import CutlassBackend, built, cppgen, operation_of

    config = CutlassBackend().configs(problem, Operands(a, b, None, out))[0]
    operation, (m, n) = built(operation_of(problem, config)), out.shape
    if config["transposed"]:
        a, b, m, n = b, a, n, m
    sizes, scales = cppgen.GemmCoord(m, n, problem.k), operation.epilogue_type(1.0, 0.0)
    addresses = [CUdeviceptr(x.data_ptr()) for x in (a, b, out, out)]
    arguments = cppgen.GemmArguments(operation, sizes, *addresses, output_op=scales)

    def call() -> None:
        arguments.stream = CUstream(stream())
        operation.run(arguments)

    return call


def with_flashinfer(name: str) -> Callable[..., Bound]:
    def bind(problem: Problem, a: Tensor, b: Tensor, out: Tensor) -> Bound:
        import flashinfer

        return lambda: flashinfer.mm_bf16(a, b, out=out, backend=name)

    return bind


def with_inductor(problem: Problem, a: Tensor, b: Tensor, out: Tensor) -> Bound:
    torch._dynamo.config.recompile_limit = 4 * len(PROBLEMS)
    compiled = torch.compile(torch.mm, dynamic=False)
    return lambda: compiled(a, b)


DIRECT = {
    "torch": with_torch,
    "cublaslt": with_nvmath,
    "cudnn": with_cudnn,
    "cutlass": with_cutlass,
    **{f"flashinfer_{name}": with_flashinfer(name) for name in ("cublaslt", "cudnn", "tinygemm")},
    "inductor": with_inductor,
}


class Direct(Backend):
    def __init__(self, name: str) -> None:
        self._bind = DIRECT[name]

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        bound = self._bind(problem, operands.a, operands.b, operands.out)
        return lambda a, out: bound()


def main(names: list[str]) -> None:
    gpu = Gpu()
    for name in names:
        adapter, ratios = load(known()[name], Path()), []
        for problem in PROBLEMS:
            if problem.m <= 16 or name != "flashinfer_tinygemm":
                race = standing(gpu, problem, adapter=adapter, direct=Direct(name))
                times = dict(zip(race.backends, race.times_us, strict=True))
                ratios.append(times["adapter"] / times["direct"])
        spread = f"{min(ratios):.3f} to {max(ratios):.3f}, geometric mean {statistics.geometric_mean(ratios):.3f}"
        print(f"{gpu.name}: {name:20} {len(ratios)} shapes  {spread}")


if __name__ == "__main__":
    with torch.no_grad():
        main(sys.argv[1:] or [name for name in DIRECT if known()[name].installed])
