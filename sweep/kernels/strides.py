"""How a tensor lies in memory, as the kernels and TMA want to be told."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor as GluonDescriptor
from triton.tools.tensor_descriptor import TensorDescriptor


def strides_of(x: Tensor | None) -> tuple[int, int, int]:
    """(batch, row, column). An unused batch stride is 0, so that it never causes another compile."""
    if x is None:
        return 0, 0, 0
    return x.stride(0) if x.ndim == 3 and x.shape[0] > 1 else 0, x.stride(-2), x.stride(-1)


def rows_aligned(x: Tensor, elements: int) -> bool:
    """Whether one of the matrix's dimensions is contiguous, and its other strides are multiples of `elements`."""
    batch, row, column = strides_of(x)
    outer = [row if column == 1 else column, *[batch] * (x.ndim == 3 and x.shape[0] > 1)]
    return 1 in (row, column) and x.data_ptr() % 16 == 0 and all(stride and stride % elements == 0 for stride in outer)


def dense_rows(x: Tensor) -> bool:
    """Whether TMA can take it as one run of rows, batch and all."""
    follows = x.ndim == 2 or len(x) == 1 or x.stride(0) == x.shape[1] * x.stride(1)
    return x.stride(-1) == 1 and follows and rows_aligned(x, 16 // x.element_size())


def tma_stores(out: Tensor) -> bool:
    """It writes whole pieces of 16 bytes, so a row must end on one, even if the next starts further on."""
    piece = 16 // out.element_size()
    return out.stride(-1) == 1 and out.shape[-1] % piece == 0 and rows_aligned(out, piece)


def describer(x: Tensor, rows: int, columns: int, gluon: bool = False) -> Callable[[Tensor], Any]:
    if x.stride(-1) != 1:
        x, rows, columns = x.mT, columns, rows
    batch, row, _ = strides_of(x)
    geometry = [1, *x.shape][-3:], [batch or row * x.shape[-2], row, 1], [1, rows, columns]
    return boxes_of(x.dtype, *geometry) if gluon else lambda base: TensorDescriptor(base, *geometry)


def boxes_of(
    dtype: torch.dtype, shape: list[int], strides: list[int], box: list[int], swizzled: bool = True
) -> Callable[[Tensor], Any]:
    """Makes Gluon's TMA descriptors."""
    if swizzled:
        element = gl.float8e4nv if dtype == torch.float8_e4m3fn else getattr(gl, str(dtype).removeprefix("torch."))
        layout = gl.NVMMASharedLayout.get_default_for(box, element)
    else:
        layout = gl.NVMMASharedLayout(0, 8 * dtype.itemsize, len(box))
    return lambda base: GluonDescriptor(base, shape, strides, box, layout)
