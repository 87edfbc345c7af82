"""cuBLASLt, through nvmath's bindings. Its high-level Matmul cannot write to a given output."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from nvmath import CudaDataType
from nvmath.bindings import cublas
from nvmath.bindings import cublasLt as lt

from sweep.backends.protocol import Backend, Call, Config, Operands, Unsupported
from sweep.formats import FORMATS
from sweep.problem import Problem

TYPES = {"bf16": CudaDataType.CUDA_R_16BF, "fp16": CudaDataType.CUDA_R_16F, "fp32": CudaDataType.CUDA_R_32F}
WORKSPACE_BYTES = 32 << 20  # what NVIDIA recommends from Hopper on
MOST_ALGORITHMS = 64
NOT_SUPPORTED = 15  # cublasStatus_t
TILES = {each.value: each.name for each in lt.MatmulTile}
ONE, ZERO = np.ones(1, np.float32), np.zeros(1, np.float32)


def _setter(store: Callable, type_of: Callable, names: Any) -> Callable[..., None]:
    def set_attributes(handle: int, **values: int) -> None:
        for name, value in values.items():
            attribute = names[name.upper()]
            buffer = np.array([value], type_of(attribute))
            store(handle, attribute, buffer.ctypes.data, buffer.nbytes)

    return set_attributes


_set_product = _setter(lt.matmul_desc_set_attribute, lt.get_matmul_desc_attribute_dtype, lt.MatmulDescAttribute)
_set_layout = _setter(lt.matrix_layout_set_attribute, lt.get_matrix_layout_attribute_dtype, lt.MatrixLayoutAttribute)
_set_preference = _setter(
    lt.matmul_preference_set_attribute, lt.get_matmul_preference_attribute_dtype, lt.MatmulPreferenceAttribute
)


class Plan:
    """cuBLASLt is column-major, so it is asked for the transposed product, B first."""

    def __init__(self, handle: int, problem: Problem) -> None:
        compute = cublas.ComputeType["COMPUTE_32F_FAST_TF32" if problem.dtype == "tf32" else "COMPUTE_32F"]
        self.product = lt.matmul_desc_create(compute, TYPES["fp32"])
        weakref.finalize(self, lt.matmul_desc_destroy, self.product)
        a_turned, b_turned = (letter == "t" for letter in problem.layout)
        _set_product(self.product, transa=b_turned, transb=a_turned)
        if problem.bias:
            _set_product(self.product, epilogue=lt.Epilogue.BIAS)
        m, n, k = problem.m, problem.n, problem.k
        self.a = self._layout(problem.act_dtype, problem.batch, *((m, k) if a_turned else (k, m)))
        self.b = self._layout(problem.dtype, problem.batch, *((k, n) if b_turned else (n, k)))
        self.c = self._layout(problem.out_dtype, problem.batch, n, m)

        wishes = lt.matmul_preference_create()
        weakref.finalize(self, lt.matmul_preference_destroy, wishes)
        # The other schemes add the parts of a split K in the output's type.
        scheme = lt.ReductionScheme["MASK" if problem.out_dtype == "fp32" else "COMPUTE_TYPE"]
        _set_preference(wishes, max_workspace_bytes=WORKSPACE_BYTES, reduction_scheme_mask=scheme)
        found, count = np.zeros(MOST_ALGORITHMS, lt.matmul_heuristic_result_dtype), np.zeros(1, np.int32)
        layouts = self.b, self.a, self.c, self.c
        try:
            lt.matmul_algo_get_heuristic(
                handle, self.product, *layouts, wishes, len(found), found.ctypes.data, count.ctypes.data
            )
        except lt.cuBLASLtError as error:
            if error.status != NOT_SUPPORTED:
                raise
        self.algorithms = found[: count[0]]
        if not len(self.algorithms):
            raise Unsupported("cuBLASLt has no algorithm for it")

    def _layout(self, dtype: str, batch: int, rows: int, columns: int) -> int:
        layout = lt.matrix_layout_create(TYPES[FORMATS[dtype].storage], rows, columns, rows)
        weakref.finalize(self, lt.matrix_layout_destroy, layout)
        if batch > 1:
            _set_layout(layout, batch_count=batch, strided_batch_offset=rows * columns)
        return layout

    def algorithm(self, config: Config) -> int:
        index = config["algorithm"]
        if index not in range(len(self.algorithms)):
            raise Unsupported(f"algorithm must be from 0 to {len(self.algorithms) - 1} here, not {index}")
        return self.algorithms[index:].ctypes.data  # the algorithm is the record's first field


class CublasLtBackend(Backend):
    devices = ("cuda",)
    bias = True

    def __init__(self) -> None:
        self._handle = lt.create()
        self._workspace = torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")
        self._plan = functools.lru_cache(1)(functools.partial(Plan, self._handle))

    def check(self, problem: Problem, device: torch.device) -> None:
        super().check(problem, device)
        if problem.out_dtype not in (FORMATS[problem.dtype].storage, "fp32"):
            raise Unsupported(f"cuBLASLt cannot write {problem.out_dtype} from {problem.dtype} inputs")

    def configs(self, problem: Problem, operands: Operands) -> list[Config]:
        return [{"algorithm": index} for index in range(len(self._plan(problem).algorithms))]

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        plan, b, bias = self._plan(problem), operands.b, operands.bias
        algorithm = plan.algorithm(config)

        def call(a: torch.Tensor, out: torch.Tensor) -> None:
            if bias is not None:
                _set_product(plan.product, bias_pointer=bias.data_ptr())
            inputs = ONE.ctypes.data, b.data_ptr(), plan.b, a.data_ptr(), plan.a
            outputs = ZERO.ctypes.data, out.data_ptr(), plan.c, out.data_ptr(), plan.c
            resources = self._workspace.data_ptr(), WORKSPACE_BYTES, torch.cuda.current_stream().cuda_stream
            lt.matmul(self._handle, plan.product, *inputs, *outputs, algorithm, *resources)

        return call

    def kernel(self, problem: Problem, config: Config) -> str:
        algorithm = self._plan(problem).algorithm(config)

        def read(name: str) -> int:
            attribute, written = lt.MatmulAlgoConfigAttribute[name], np.zeros(1, np.uint64)
            value = np.zeros(1, lt.get_matmul_algo_config_attribute_dtype(attribute))
            lt.matmul_algo_config_get_attribute(
                algorithm, attribute, value.ctypes.data, value.nbytes, written.ctypes.data
            )
            return int(value[0])

        tile = TILES.get(read("TILE_ID"), "TILE_UNDEFINED")
        return f"id {read('ID')}, {tile.lower().replace('_', ' ')}, split-K {max(1, read('SPLITK_NUM'))}"
