"""Turning a spec into a backend, on a worker."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import inspect
import json
import re
import sys
from pathlib import Path

import torch

import sweep
from sweep.backends.function import FunctionBackend
from sweep.backends.protocol import Backend
from sweep.backends.registry import BackendSpec
from sweep.problem import digest

PACKAGE = Path(sweep.__file__).parent


def load(spec: BackendSpec, scratch: Path) -> Backend:
    module_name, attribute = spec.target.split(":")
    if spec.code:
        root = spec.code.materialize(scratch)
        sys.path.append(str(root))
        if spec.code.is_file and module_name not in sys.modules:
            _import_file(module_name, root / spec.code.main)
    found = getattr(importlib.import_module(module_name), attribute)
    if inspect.isclass(found):
        if not issubclass(found, Backend):
            raise TypeError(f"class {attribute} must derive from sweep.backends.Backend")
        return found(*spec.arguments)
    if not callable(found):
        raise TypeError(f"{attribute} is neither a function nor a backend class")
    return FunctionBackend(found)


def _import_file(name: str, path: Path) -> None:
    module_spec = importlib.util.spec_from_file_location(name, path)
    assert module_spec
    module = sys.modules[name] = importlib.util.module_from_spec(module_spec)
    try:
        # Compiled here: a cached .pyc would hide an edit that kept the file's size and second.
        exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    except BaseException:
        del sys.modules[name]
        raise


def versions(spec: BackendSpec) -> str:
    """Everything that this backend's rows depend on, as JSON. A stored row is reused only if this is unchanged."""
    found = {"sweep": sweep.__version__, "torch": str(torch.__version__), "source": _source_fingerprint(spec)}
    top_level = spec.target.partition(":")[0].partition(".")[0]
    own = [] if spec.code or top_level == "sweep" else importlib.metadata.packages_distributions().get(top_level, [])
    if spec.grid:
        found["configs"] = digest(json.dumps(spec.grid, sort_keys=True))
    for package in (
        *spec.packages,
        *own,
        *([spec.library.package] if spec.library else []),
        "nvidia-cublas",
        "nvidia-cublas-cu12",
    ):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return json.dumps(found, sort_keys=True)


def _source_fingerprint(spec: BackendSpec) -> str:
    if spec.code:
        uses_ours = any(b"sweep.kernels" in text for text in spec.code.files.values())
        return digest(spec.code.fingerprint + _our_kernels()) if uses_ours else spec.code.fingerprint
    # Looked up by path: importing the module would run it.
    top_level, *rest = spec.target.partition(":")[0].split(".")
    package = importlib.util.find_spec(top_level)
    if not package or not package.has_location or not package.origin:
        return ""
    stem = Path(package.origin).parent.joinpath(*rest)
    files = [stem.with_suffix(".py"), stem / "__init__.py"] if rest else [Path(package.origin)]
    text = b"".join(path.read_bytes() for path in files if path.is_file())
    if top_level == "sweep":  # an adapter of ours, with the helpers that it imports
        helpers = sorted(set(re.findall(rb"from sweep\.backends\.(\w+) import", text)) - {b"protocol"})
        text += b"".join((PACKAGE / "backends" / f"{name.decode()}.py").read_bytes() for name in helpers)
        text += (PACKAGE / "formats" / "codec.py").read_bytes() * (b"sweep.formats.codec" in text)
    return digest(text + _our_kernels().encode() if b"sweep.kernels" in text else text)


def _our_kernels() -> str:
    return digest(b"".join(path.read_bytes() for path in sorted((PACKAGE / "kernels").rglob("*.py"))))
