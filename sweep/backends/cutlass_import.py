"""Importing CUTLASS's Python interface so that it runs on CUDA 13, and writes to the cache folder alone."""

import importlib.metadata
import os
import subprocess
import sys
import tempfile
import types
from pathlib import Path
from typing import Any

import cuda
from cuda import bindings
from cuda.bindings import driver, nvrtc, runtime

from sweep.cache import node_cache


def _run_nvcc(command: list[str], source: str, error_file: str) -> None:
    # -arch also builds two kinds of PTX, and parses all the headers again for it.
    command = ["-gencode=arch=compute_90a,code=sm_90a" if word == "-arch=sm_90a" else word for word in command]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line or "ld:" in line]
        raise RuntimeError(f"nvcc failed: {' '.join(errors[:2]) or done.stderr}")


def _import() -> Any:
    # It imports these under the names that CUDA 13's bindings dropped.
    sys.modules.update({"cuda.cuda": driver, "cuda.cudart": runtime, "cuda.nvrtc": nvrtc})
    cuda.__version__ = bindings.__version__
    folder, before = node_cache() / "cutlass" / importlib.metadata.version("nvidia-cutlass"), Path.cwd()
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)  # it makes its kernel database wherever it is imported
    try:
        backend = importlib.import_module("cutlass_cppgen.backend")
    finally:
        os.chdir(before)
    compiler = vars(sys.modules["cutlass_cppgen.backend.compiler"])
    compiler["CACHE_FILE"] = str(folder / compiler["CACHE_FILE"])
    # These two would move the whole process's temporary files, and nvcc's errors, to the working folder.
    compiler["tempfile"] = types.SimpleNamespace(NamedTemporaryFile=tempfile.NamedTemporaryFile)
    compiler["compile_with_nvcc"] = _run_nvcc
    # With assertions in the main loop, ptxas serialises the matrix instructions.
    backend.compiler.default_compile_options.append("-DNDEBUG")
    return backend


cppgen = _import()
