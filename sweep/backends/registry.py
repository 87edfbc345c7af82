"""Which backends exist, known without importing any of them."""

import importlib.util
from dataclasses import dataclass

from sweep.backends.user_code import UserCode, find_user_code
from sweep.errors import SweepError, unknown


@dataclass(frozen=True)
class BackendSpec:
    name: str  # as typed
    target: str  # module:attribute
    tunable: bool | None = None  # None when only loading it can tell
    packages: tuple[str, ...] = ()  # distributions besides torch whose versions its results depend on
    auto: tuple[str, ...] = ()  # the devices on which backend=auto includes it
    code: UserCode | None = None


BUILT_IN = {
    spec.name: spec
    for spec in (
        BackendSpec("torch", "sweep.backends.torch_matmul:TorchBackend", False, auto=("cuda", "cpu")),
        BackendSpec("triton", "sweep.backends.triton_matmul:TritonBackend", True, ("triton",), auto=("cuda",)),
    )
}


def resolve(name: str, remote: bool) -> BackendSpec:
    """With `remote`, a module that is missing here may still be installed on the workers."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    where, colon, attribute = name.rpartition(":")
    if name.endswith(".py") or (colon and not (where and attribute.isidentifier())):
        raise SweepError(f"backend '{name}' must be written FILE.py:NAME or package.module:NAME.")
    if not colon:
        raise unknown("backend", name, [*BUILT_IN, "auto"], "Your own is written FILE.py:NAME or package.module:NAME.")
    if code := find_user_code(where):
        tunable = False if code.defines_function(attribute) else None
        return BackendSpec(name, f"{code.module}:{attribute}", tunable, ("triton",), code=code)
    if not remote and not importlib.util.find_spec(where.partition(".")[0]):
        raise SweepError(f"backend '{name}': there is no module '{where}'. A file's name must end in .py.")
    return BackendSpec(name, name, packages=("triton",))
