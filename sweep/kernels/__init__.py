"""Triton matrix products. They work alone, and import nothing from the rest of sweep."""

from sweep.kernels.call import matmul
from sweep.kernels.config import KernelConfig

__all__ = ["KernelConfig", "matmul"]
