"""Triton's values on NumPy, for the emulator. Layouts are ignored: they place elements, and change none."""

import operator
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import torch


class Type:
    def __init__(self, kind):
        self.numpy = np.dtype(kind)
        self.primitive_bitwidth = 8 * self.numpy.itemsize

    def __eq__(self, other):
        return self.numpy == other.numpy


TYPES = {name: Type(name) for name in ("uint8", "int16", "int32", "uint32", "int64", "float16", "float32")}
TYPES |= {"bfloat16": Type(ml_dtypes.bfloat16), "float8e4nv": Type(ml_dtypes.float8_e4m3fn)}


def raw(x):
    return x.array if isinstance(x, Value) else x


class Value:
    type = SimpleNamespace(layout=None)

    def __init__(self, array):
        self.array = np.asarray(
            raw(array), np.int32 if type(array) is int else np.float32 if type(array) is float else None
        )
        self.shape, self.dtype = self.array.shape, Type(self.array.dtype)

    def to(self, kind, bitcast=False):
        if kind == TYPES["float8e4nv"] and not bitcast:  # the card saturates
            return Value(self.array.clip(-448, 448).astype(kind.numpy))
        return Value(self.array.copy().view(kind.numpy) if bitcast else self.array.astype(kind.numpy))

    def reshape(self, *shape):
        return type(self)(self.array.reshape(*shape))

    def permute(self, *order):
        return type(self)(self.array.transpose(*order))

    def expand_dims(self, axis):
        return Value(np.expand_dims(self.array, axis))

    def broadcast_to(self, *shape):
        return Value(np.broadcast_to(self.array, shape))

    def split(self):
        assert self.shape[-1] == 2
        return Value(self.array[..., 0]), Value(self.array[..., 1])

    def __getitem__(self, index):
        return Value(self.array[index])

    def __index__(self):
        return int(self.array)

    def __bool__(self):
        return bool(self.array)


for _name in (
    "add",
    "sub",
    "mul",
    "floordiv",
    "mod",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
):
    _apply = getattr(operator, f"__{_name}__")
    setattr(Value, f"__{_name}__", lambda x, y, f=_apply: Value(f(x.array, raw(y))))
    setattr(Value, f"__r{_name}__", lambda x, y, f=_apply: Value(f(raw(y), x.array)))


class Shared(Value):
    """Its reshapes and slices are views."""

    def index(self, index):
        assert 0 <= operator.index(index) < self.shape[0]
        return Shared(self.array[operator.index(index)])

    def slice(self, start, length, dim=0):
        assert start + length <= self.shape[dim]
        return Shared(self.array[(slice(None),) * dim + (slice(start, start + length),)])

    def load(self, layout):
        return Value(self.array.copy())

    def store(self, value):
        self.array[...] = value.array


class Pointer:
    """An access outside the tensor that it came from is an error."""

    def __init__(self, memory, offsets=0):
        if isinstance(memory, torch.Tensor):
            kind = TYPES[str(memory.dtype).removeprefix("torch.").replace("_e4m3fn", "e4nv")]
            span = 1 + sum((size - 1) * stride for size, stride in zip(memory.shape, memory.stride(), strict=True))
            memory = memory.as_strided([span], [1]).view(torch.uint8).numpy().view(kind.numpy)
        self._memory, self._offsets = memory, np.asarray(offsets, np.int64)
        self.shape, self.dtype = self._offsets.shape, SimpleNamespace(element_ty=Type(memory.dtype))

    def __add__(self, more):
        return Pointer(self._memory, self._offsets + raw(more))

    def __sub__(self, less):
        return self + -less

    def _chosen(self, mask):
        offsets, mask = np.broadcast_arrays(self._offsets, True if mask is None else raw(mask))
        assert ((offsets[mask] >= 0) & (offsets[mask] < len(self._memory))).all(), "out of bounds"
        return offsets, mask

    def load(self, mask=None, other=None):
        offsets, mask = self._chosen(mask)
        return Value(np.where(mask, self._memory[np.where(mask, offsets, 0)], np.array(other or 0, self._memory.dtype)))

    def store(self, value, mask=None):
        offsets, mask = self._chosen(mask)
        self._memory[offsets[mask]] = np.broadcast_to(value.array, offsets.shape)[mask]


class Descriptor:
    def __init__(self, host):
        self._host, self._base = host, Pointer(host.base)
        self.dtype, self.layout = self._base.dtype.element_ty, None
        self.block_type = SimpleNamespace(
            shape=host.block_shape, nbytes=np.prod(host.block_shape) * host.base.element_size()
        )
        assert max(host.block_shape) <= 256

    def box(self, corner):
        """Its pointers, and which of them are inside."""
        places = [
            each + operator.index(start) for each, start in zip(np.indices(self._host.block_shape), corner, strict=True)
        ]
        inside = np.all(
            [(each >= 0) & (each < size) for each, size in zip(places, self._host.shape, strict=True)], axis=0
        )
        return self._base + sum(map(operator.mul, places, self._host.strides)), inside
