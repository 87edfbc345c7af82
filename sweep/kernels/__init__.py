"""Triton matrix products. They work alone, and import nothing from the rest of sweep."""

from sweep.kernels.config import KernelConfig
from sweep.kernels.launch import matmul

__all__ = ["KernelConfig", "matmul"]
