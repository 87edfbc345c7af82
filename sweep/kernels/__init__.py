"""Triton matrix products. They work alone: of the rest of sweep, they import only the number formats."""

from sweep.formats.codec import Quantized, quantize
from sweep.kernels.call import matmul
from sweep.kernels.config import KernelConfig
from sweep.kernels.scaled.call import grouped_matmul, scaled_matmul
from sweep.kernels.scaled.shuffle import preshuffle

__all__ = ["KernelConfig", "Quantized", "grouped_matmul", "matmul", "preshuffle", "quantize", "scaled_matmul"]
