"""FlashInfer's mm_bf16, bmm_bf16 and bmm_fp8, with one of its backends."""

import contextlib
import functools
import importlib.util
from collections.abc import Callable

import flashinfer
import torch
from flashinfer.utils import BackendSupportedError, LibraryError

from sweep.backends.protocol import Backend, Call, Config, Operand, Operands, Unsupported, without_batch
from sweep.formats import WIDE
from sweep.problem import Problem

WITH_PDL = ("tgv", "tinygemm", "cute-dsl")  # cudnn accepts the flag, and drops it
WITHOUT_BIAS = ("cublaslt", "cutlass", "cutile")
BF16_OUTPUT_ONLY = ("tgv", "tinygemm", "cute-dsl")
TUNED_OPS = {"bf16": "bf16_gemm", "fp8": "fp8_gemm"}


def _function(problem: Problem) -> Callable:
    if problem.dtype == "fp8":
        return flashinfer.bmm_fp8
    # A batch of one is a plain product, for which FlashInfer has more backends and a bias.
    return flashinfer.mm_bf16 if problem.batch == 1 else flashinfer.bmm_bf16


class FlashInferBackend(Backend):
    devices = ("cuda",)
    formats = (*WIDE, "fp8")

    def __init__(self, name: str) -> None:
        self._name, self.bias, self.pdl = name, name not in WITHOUT_BIAS, name in WITH_PDL
        self._tried: set[tuple[Problem, bool]] = set()

    def check(self, problem: Problem, device: torch.device) -> None:
        major, minor = torch.cuda.get_device_capability(device)
        function = _function(problem)
        if not function.is_backend_supported(self._own_name(problem), 10 * major + minor):  # type: ignore[attr-defined]
            raise Unsupported(f"FlashInfer's {function.__name__} has no {self._name} on sm_{major}{minor}")
        super().check(problem, device)
        if problem.dtype not in TUNED_OPS or problem.layout != "nt":
            raise Unsupported("takes bf16 or fp8, in layout nt only")
        if function is not flashinfer.mm_bf16 and (problem.bias or problem.pdl):
            raise Unsupported(f"FlashInfer's {function.__name__} takes neither bias nor pdl")
        if problem.dtype == "fp8" and (problem.n % 16 or problem.k % 16):
            raise Unsupported("needs N and K to be multiples of 16")
        if problem.dtype == "fp8" and self._name == "cublaslt" and not problem.fast_accum:
            raise Unsupported("always uses FP8's fast accumulation, so it needs fast_accum=true")
        if problem.out_dtype != "bf16" and self._name in BF16_OUTPUT_ONLY:
            raise Unsupported("writes bf16 only")
        if self._name == "cutile" and not importlib.util.find_spec("cuda.tile"):
            raise Unsupported("needs cuTile: pip install cuda-tile")

    def _own_name(self, problem: Problem) -> str:
        return "cublas" if (problem.dtype, self._name) == ("fp8", "cublaslt") else self._name

    def _bound(self, problem: Problem, operands: Operands) -> Call:
        function = functools.partial(_function(problem), backend=self._own_name(problem))
        b, dtype = operands.b, operands.out.dtype
        if problem.dtype == "fp8":
            batch = (None,) if problem.op == "mm" else ()
            return lambda a, out: function(
                a.data[batch], b.data[batch], a.tensor_scale, b.tensor_scale, dtype, out[batch]
            )
        b, extras = without_batch(b), {"bias": operands.bias, "pdl": problem.pdl} if problem.batch == 1 else {}
        return lambda a, out: function(without_batch(a), b, out=without_batch(out), out_dtype=dtype, **extras)

    def configs(self, problem: Problem, operands: Operands) -> list[Config]:
        return [{"autotuner": False}, {"autotuner": True}]

    def compile(self, problem: Problem, configs: list[Config], operands: Operands) -> None:
        # FlashInfer's backends share a workspace, which cuDNN may move: let it, before a graph holds the address.
        for config in configs:
            with contextlib.suppress(Unsupported):
                self.prepare(problem, config, operands)
        self._tried.clear()  # the workspace's size is part of the autotuner's key, so each must look again

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        tuned, multiply = config["autotuner"], self._bound(problem, operands)
        # The autotuner's results are global. Skipping the op is what keeps them from an untuned call.
        scope = {"tuning_buckets": (problem.m,)} if tuned else {"skip_ops": TUNED_OPS[problem.dtype]}

        def call(a: Operand, out: torch.Tensor, search: bool = False) -> None:
            with flashinfer.autotune(search, **scope):
                multiply(a, out)

        if (problem, tuned) not in self._tried:
            try:
                call(operands.a, operands.out, search=tuned)
            except (ValueError, BackendSupportedError, LibraryError) as error:  # how it refuses a problem
                raise Unsupported(str(error)) from error
            self._tried.add((problem, tuned))
        return call
