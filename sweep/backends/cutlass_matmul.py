"""CUTLASS 3 kernels for sm_90, built by its Python interface."""

import contextlib
import functools
import shutil
from typing import Any

import cutlass_library as library
import torch
from cuda.bindings.driver import CUdeviceptr, CUstream

from sweep.backends.cutlass_import import cppgen
from sweep.backends.protocol import Backend, Call, Config, Operands, Unsupported
from sweep.backends.threads import compile_threads
from sweep.formats import FORMATS
from sweep.problem import Problem

TYPES = {"bf16": library.DataType.bf16, "fp16": library.DataType.f16, "fp32": library.DataType.f32}
SCHEDULES = {  # the main loop's and the epilogue's
    "cooperative": ("TmaWarpSpecializedCooperative", "TmaWarpSpecializedCooperative"),
    "pingpong": ("TmaWarpSpecializedPingpong", "TmaWarpSpecialized"),
}
KEYS = ("tile_m", "tile_n", "tile_k", "cluster_m", "cluster_n", "schedule", "transposed")
# A tile has 64 rows or more, so few tokens go in its columns: `transposed`.
KERNELS = (
    UP_TO_16 := (64, 16, 256, 1, 1, "pingpong", True),
    UP_TO_64 := (64, 64, 128, 1, 1, "pingpong", True),
    SQUARE := (128, 128, 64, 2, 1, "cooperative", False),
    WIDE := (128, 256, 64, 2, 1, "cooperative", False),
    (64, 128, 128, 1, 1, "pingpong", False),
    (64, 256, 64, 2, 1, "pingpong", False),
)
ENOUGH_TILES = 100  # to occupy most of an sm_90 card
NVCC_BYTES = 3 << 30


@functools.cache
def _operation(dtype: str, out_dtype: str, layout: str, *kernel: Any) -> Any:
    *tile, cluster_m, cluster_n, schedule, transposed = kernel
    if schedule not in SCHEDULES:
        raise Unsupported(f"schedule must be {' or '.join(SCHEDULES)}, not '{schedule}'")
    if tile[0] % (128 if schedule == "cooperative" else 64) or tile[1] % 8 or tile[2] % 16:
        raise Unsupported("a tile must be a multiple of 64×8×16, and of 128×8×16 when cooperative")
    fp32, inputs, output = TYPES["fp32"], TYPES[dtype], TYPES[out_dtype]
    main_loop, epilogue = SCHEDULES[schedule]
    description = cppgen.TileDescription(
        [tile[0] * cluster_m, tile[1] * cluster_n, tile[2]],  # it takes the whole cluster's tile
        stages=0,  # as many as fit
        warp_count=[4, 1, 1],
        math_instruction=cppgen.MathInstruction([64, tile[1], 16], inputs, inputs, fp32, library.OpcodeClass.TensorOp),
        cluster_shape=[cluster_m, cluster_n, 1],
        kernel_schedule=library.KernelScheduleType[main_loop],
        epilogue_schedule=library.EpilogueScheduleType[epilogue],
        tile_scheduler=library.TileSchedulerType.Persistent,
    )
    letters = layout[::-1] + "n" if transposed else layout + "n"
    orders = (library.LayoutType["RowMajor" if (letter == "n") != transposed else "ColumnMajor"] for letter in letters)
    a, b, c = map(cppgen.TensorDescription, (inputs, inputs, output), orders, (8, 8, 8))
    return cppgen.GemmOperationUniversal(
        90, description, a, b, c, cppgen.LinearCombination(output, c.alignment, fp32, fp32)
    )


def _default(problem: Problem) -> tuple:
    if problem.m <= 64:
        return UP_TO_16 if problem.m <= 16 else UP_TO_64
    wide_tiles = problem.batch * -(-problem.m // WIDE[0]) * -(-problem.n // WIDE[1])
    return WIDE if problem.n >= WIDE[1] and wide_tiles >= ENOUGH_TILES else SQUARE


def operation_of(problem: Problem, config: Config) -> Any:
    return _operation(problem.dtype, problem.out_dtype, problem.layout, *(config[key] for key in KEYS))


@functools.cache
def built(operation: Any) -> Any:
    torch.cuda.synchronize()  # gives this thread the CUDA context, which loading the kernel needs
    cppgen.compiler.add_module([operation])
    return operation


class Arguments(cppgen.GemmArguments3x):  # type: ignore[name-defined]
    """With two things that the interface has no keyword for."""

    def __init__(self, problem: Problem, config: Config, operands: Operands) -> None:
        self._swizzle, self._broadcast = config["swizzle"], problem.bias
        operation = built(operation_of(problem, config))
        a, b, bias, out = (x if x is None else CUdeviceptr(x.data_ptr()) for x in operands[:4])
        m, n = problem.m, problem.n
        if config["transposed"]:
            a, b, m, n = b, a, n, m
        super().__init__(
            operation,
            cppgen.GemmCoord(m, n, problem.k),
            *(a, b, out if bias is None else bias, out),
            gemm_mode=library.GemmUniversalMode.Batched,
            batch=problem.batch,
            output_op=operation.epilogue_type(1.0, float(problem.bias)),
        )

    def get_arguments(self) -> Any:
        if self._broadcast:
            self.ldc = self.batched_stride_C = 0
        arguments = super().get_arguments()
        arguments.scheduler.max_swizzle_size = self._swizzle
        return arguments


class CutlassBackend(Backend):
    devices = ("cuda",)
    bias = True

    def check(self, problem: Problem, device: torch.device) -> None:
        super().check(problem, device)
        if torch.cuda.get_device_capability(device) != (9, 0):
            raise Unsupported("has kernels for sm_90 only")
        if FORMATS[problem.dtype].bits != 16:
            raise Unsupported("has kernels for bf16 and fp16 only")
        a_row = problem.m if problem.layout[0] == "t" else problem.k
        b_row = problem.k if problem.layout[1] == "t" else problem.n
        if a_row % 8 or b_row % 8 or problem.n * FORMATS[problem.out_dtype].bits % 128:
            raise Unsupported("TMA needs the rows of A, B and C to start on 16 bytes")
        if not shutil.which("nvcc"):
            raise Unsupported("needs nvcc on the PATH")

    def configs(self, problem: Problem, operands: Operands) -> list[Config]:
        # Swizzling the order of the tiles helps L2, once there are enough of them in both directions.
        swizzles = (8, 1) if min(problem.m, problem.n) >= 2048 else (1,)
        return [
            dict(zip(KEYS, kernel, strict=True), swizzle=swizzle)
            for kernel in (_default(problem), *KERNELS)
            for swizzle in swizzles
            if problem.m <= 16 * kernel[1] or not kernel[-1]
        ]

    def compile(self, problem: Problem, configs: list[Config], operands: Operands) -> None:
        operations = set()
        for config in configs:
            with contextlib.suppress(Unsupported):
                operations.add(operation_of(problem, config))
        # One that does not compile fails again in prepare, where the error is its alone.
        with compile_threads(NVCC_BYTES) as threads:
            for operation in operations:
                threads.submit(built, operation)

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        operation = built(operation_of(problem, config))
        known: dict[tuple[int, int], Arguments] = {}  # TMA's descriptors hold the addresses, and are slow to make

        def call(a: torch.Tensor, out: torch.Tensor) -> None:
            addresses = a.data_ptr(), out.data_ptr()
            if addresses not in known:
                known[addresses] = Arguments(problem, config, operands._replace(a=a, out=out))
            known[addresses].stream = CUstream(torch.cuda.current_stream().cuda_stream)
            operation.run(known[addresses])

        return call

    def kernel(self, problem: Problem, config: Config) -> str:
        return operation_of(problem, config).procedural_name()
