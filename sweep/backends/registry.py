"""Which backends exist, known without importing any of them."""

import dataclasses
import functools
import importlib.metadata
import importlib.util
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sweep.backends.protocol import Config
from sweep.backends.user_code import UserCode, find_user_code
from sweep.errors import SweepError, unknown
from sweep.formats import FORMATS, FP4, FP8, WIDE
from sweep.problem import OPS

ENTRY_POINTS = "sweep.backends"
CUDA, CPU = ("cuda",), ("cpu",)


class Library(NamedTuple):
    """An optional package."""

    module: str
    package: str

    @property
    def installed(self) -> bool:
        found = importlib.util.find_spec(self.module)
        return bool(found and found.origin)  # a mere folder of that name is not the library

    @property
    def advice(self) -> str:
        return f"pip install {self.package}"


@dataclass(frozen=True)
class BackendSpec:
    name: str  # as typed
    target: str  # module:attribute
    tunable: bool | None = None  # None when only loading it can tell
    devices: tuple[str, ...] = CUDA + CPU  # where backend=auto and backend=all include it
    dtypes: tuple[str, ...] = tuple(FORMATS)  # likewise
    ops: tuple[str, ...] = ("mm", "bmm")  # likewise
    packages: tuple[str, ...] = ()  # other distributions whose versions its results depend on
    library: Library | None = None
    slow: bool = False  # it compiles for too long for backend=auto
    keys: tuple[str, ...] | None = None  # of its configs; None when only running it can tell
    arguments: tuple[str, ...] = ()  # for its class
    code: UserCode | None = None
    named: bool = True  # not brought in by auto or all, so it is an error if it is missing
    grid: tuple[Config, ...] = ()  # the user's own configs, in place of its candidates

    @property
    def installed(self) -> bool:
        return not self.library or self.library.installed

    def races(self, op: str, dtype: str) -> bool:
        return self.named or (op in self.ops and dtype in self.dtypes)

    def missing(self, where: str = "") -> SweepError:
        assert self.library
        return SweepError(f"backend {self.name} is not installed{where}: {self.library.advice}")


def _ours(name: str, target: str, tunable: bool, keys: str = "", **others: object) -> BackendSpec:
    return BackendSpec(name, f"sweep.backends.{target}", tunable, keys=tuple(keys.split()), **others)  # type: ignore[arg-type]


def _flashinfer(kernel: str, tunable: bool) -> BackendSpec:
    return _ours(
        f"flashinfer_{kernel.replace('-', '_')}",
        "flashinfer_matmul:FlashInferBackend",
        tunable,
        "autotuner" * tunable,
        devices=CUDA,
        dtypes=(*WIDE, *["fp8"] * (kernel in ("cublaslt", "cudnn", "cutlass", "cute-dsl"))),
        packages=CUDNN if kernel == "cudnn" else (),
        library=FLASHINFER,
        slow=True,
        arguments=(kernel,),
    )


CUDNN = ("nvidia-cudnn-frontend", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13")
FLASHINFER = Library("flashinfer", "flashinfer-python")
BUILT_IN = (
    _ours("torch", "torch_matmul:TorchBackend", False, ops=OPS),
    _ours(
        "triton",
        "triton_matmul:TritonBackend",
        True,
        "kernel block_m block_n block_k warps stages split_k slices",
        devices=CUDA,
        ops=OPS,
        packages=("triton",),
    ),
    _ours(
        "cublaslt",
        "cublaslt_matmul:CublasLtBackend",
        True,
        "algorithm",
        devices=CUDA,
        dtypes=WIDE,
        library=Library("nvmath", "nvmath-python"),
    ),
    _ours(
        "cudnn",
        "cudnn_matmul:CudnnBackend",
        True,
        "plan",
        devices=CUDA,
        dtypes=(*WIDE, "fp8", "fp8_row"),
        packages=CUDNN,
        library=Library("cudnn", "nvidia-cudnn-frontend"),
        slow=True,
    ),
    _ours(
        "cutlass",
        "cutlass_matmul:CutlassBackend",
        True,
        "tile_m tile_n tile_k cluster_m cluster_n schedule transposed swizzle",
        devices=CUDA,
        dtypes=WIDE,
        library=Library("cutlass_cppgen", "nvidia-cutlass"),
        slow=True,
    ),
    *(_flashinfer(kernel, tunable=True) for kernel in ("cublaslt", "cudnn", "cutlass", "tgv", "cute-dsl")),
    *(_flashinfer(kernel, tunable=False) for kernel in ("tinygemm", "cutile")),
    _ours(
        "flashinfer_blockscale",
        "flashinfer_blockscale:BlockScaleBackend",
        False,
        devices=CUDA,
        dtypes=("fp8_block",),
        library=FLASHINFER,
        slow=True,
    ),
    _ours(
        "humming",
        "humming_matmul:HummingBackend",
        False,
        devices=CUDA,
        dtypes=FP4,
        library=Library("humming", "humming-kernels"),
        slow=True,
    ),
    _ours("inductor", "inductor_matmul:InductorBackend", True, "mode", dtypes=WIDE, packages=("triton",), slow=True),
    _ours("onednn", "onednn_matmul:OneDnnBackend", False, devices=CPU, dtypes=WIDE),
    _ours("decode", "decode_matmul:DecodeBackend", False, dtypes=FP8 + FP4),
    _ours("loop", "expert_loop:LoopBackend", False, ops=("grouped_mm",)),
)


@functools.cache
def known() -> dict[str, BackendSpec]:
    """Ours, then those that installed packages register."""
    specs = {spec.name: spec for spec in BUILT_IN}
    for point in importlib.metadata.entry_points(group=ENTRY_POINTS):
        packages = ("triton", *([point.dist.name] if point.dist else []))
        specs.setdefault(point.name, BackendSpec(point.name, f"{point.module}:{point.attr}", packages=packages))
    return specs


def resolve(name: str, remote: bool) -> list[BackendSpec]:
    """With `remote`, what is missing here may still be installed on the workers."""
    if name in ("auto", "all"):
        return [dataclasses.replace(spec, named=False) for spec in known().values() if name == "all" or not spec.slow]
    if name == "flashinfer":
        specs = [spec for spec in BUILT_IN if spec.name.startswith("flashinfer_")]
    else:
        specs = [known().get(name) or _users(name, remote)]
    if not remote and not specs[0].installed:
        raise dataclasses.replace(specs[0], name=name).missing()
    return specs


def install_advice(absent: Iterable[BackendSpec]) -> str:
    names = {spec.library: spec.name.partition("_")[0] for spec in absent if spec.library}
    return ", ".join(f"{name} ({library.advice})" for library, name in names.items())


def _users(name: str, remote: bool) -> BackendSpec:
    where, colon, attribute = name.rpartition(":")
    if name.endswith(".py") or (colon and not (where and attribute.isidentifier())):
        raise SweepError(f"backend '{name}' must be written FILE.py:NAME or package.module:NAME.")
    if not colon:
        choices = [*known(), "flashinfer", "auto", "all"]
        raise unknown("backend", name, choices, "Your own is written FILE.py:NAME or package.module:NAME.")
    if code := find_user_code(where):
        tunable = False if code.defines_function(attribute) else None
        return BackendSpec(name, f"{code.module}:{attribute}", tunable, packages=("triton",), code=code)
    if not remote and not importlib.util.find_spec(where.partition(".")[0]):
        raise SweepError(f"backend '{name}': there is no module '{where}'. A file's name must end in .py.")
    return BackendSpec(name, name, packages=("triton",))
