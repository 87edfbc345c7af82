"""FlashInfer's mm_bf16 and bmm_bf16, with one of its backends."""

import contextlib
import functools
import importlib.util
from collections.abc import Callable

import flashinfer
import torch
from flashinfer.utils import BackendSupportedError, LibraryError

from sweep.backends.protocol import Backend, Call, Config, Operands, Unsupported, without_batch
from sweep.problem import Problem

WITH_PDL = ("tgv", "tinygemm", "cute-dsl")  # cudnn accepts the flag, and drops it
WITHOUT_BIAS = ("cublaslt", "cutlass", "cutile")
BF16_OUTPUT_ONLY = ("tgv", "tinygemm", "cute-dsl")
TUNED_OP = "bf16_gemm"


def _function(problem: Problem) -> Callable:
    # A batch of one is a plain product, for which FlashInfer has more backends and a bias.
    return flashinfer.mm_bf16 if problem.batch == 1 else flashinfer.bmm_bf16


class FlashInferBackend(Backend):
    devices = ("cuda",)

    def __init__(self, name: str) -> None:
        self._name, self.bias, self.pdl = name, name not in WITHOUT_BIAS, name in WITH_PDL
        self._tried: set[tuple[Problem, bool]] = set()

    def check(self, problem: Problem, device: torch.device) -> None:
        major, minor = torch.cuda.get_device_capability(device)
        function = _function(problem)
        if not function.is_backend_supported(self._name, 10 * major + minor):  # type: ignore[attr-defined]
            raise Unsupported(f"FlashInfer's {function.__name__} has no {self._name} on sm_{major}{minor}")
        super().check(problem, device)
        if (problem.dtype, problem.layout) != ("bf16", "nt"):
            raise Unsupported("takes bf16 in layout nt only")
        if problem.batch > 1 and (problem.bias or problem.pdl):
            raise Unsupported("FlashInfer's bmm_bf16 takes neither bias nor pdl")
        if problem.out_dtype != "bf16" and self._name in BF16_OUTPUT_ONLY:
            raise Unsupported("writes bf16 only")
        if self._name == "cutile" and not importlib.util.find_spec("cuda.tile"):
            raise Unsupported("needs cuTile: pip install cuda-tile")

    def configs(self, problem: Problem, operands: Operands) -> list[Config]:
        return [{"autotuner": False}, {"autotuner": True}]

    def compile(self, problem: Problem, configs: list[Config], operands: Operands) -> None:
        # FlashInfer's backends share a workspace, which cuDNN may move: let it, before a graph holds the address.
        for config in configs:
            with contextlib.suppress(Unsupported):
                self.prepare(problem, config, operands)
        self._tried.clear()  # the workspace's size is part of the autotuner's key, so each must look again

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        tuned, b = config["autotuner"], without_batch(operands.b)
        extras = {"bias": operands.bias, "pdl": problem.pdl} if problem.batch == 1 else {}
        multiply = functools.partial(_function(problem), backend=self._name, out_dtype=operands.out.dtype, **extras)
        # The autotuner's results are global. Skipping the op is what keeps them from an untuned call.
        scope = {"tuning_buckets": (problem.m,)} if tuned else {"skip_ops": TUNED_OP}

        def call(a: torch.Tensor, out: torch.Tensor, search: bool = False) -> None:
            with flashinfer.autotune(search, **scope):
                multiply(without_batch(a), b, out=without_batch(out))

        if (problem, tuned) not in self._tried:
            try:
                call(operands.a, operands.out, search=tuned)
            except (ValueError, BackendSupportedError, LibraryError) as error:  # how it refuses a problem
                raise Unsupported(str(error)) from error
            self._tried.add((problem, tuned))
        return call
