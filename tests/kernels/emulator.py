"""Runs our kernels' own source on the CPU, Gluon's included, which Triton's interpreter cannot.

Each partition of a program is a thread, and barriers count arrivals and bytes as the card's do. Copies and products
finish at once. So it checks addresses, bit tricks and the hand-over of stages; not fences, layouts or the compiler.
"""

import functools
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.runtime.jit import ConstexprFunction, JITFunction

from tests.kernels.emulated_tensors import TYPES, Descriptor, Pointer, Shared, Value, raw

PATIENCE_S = 20
here = threading.local()  # program, programs and warps


def nothing(*_, **__):
    pass


def first(x, *_, **__):
    return x


def lifted(function):
    return lambda *values, **options: Value(function(*map(raw, values), **options))


class Barriers:
    """A slot's word is (arrivals to a phase, those still missing, bytes still missing, phases done)."""

    changed = threading.Condition()

    @staticmethod
    def init(slot, count):
        slot.array[0] = count, count, 0, 0

    @classmethod
    def note(cls, slot, arrivals=0, more_bytes=0):
        with cls.changed:
            count, missing, size, phases = slot.array[0]
            missing, size = missing - arrivals, size + more_bytes
            assert missing >= 0, "more arrivals than the barrier counts"
            slot.array[0] = (count, count, 0, phases + 1) if missing == size == 0 else (count, missing, size, phases)
            cls.changed.notify_all()

    @classmethod
    def expect(cls, slot, size):
        cls.note(slot, 1, size)

    @classmethod
    def arrive(cls, slot, pred=True):
        cls.note(slot, int(bool(pred)))

    @classmethod
    def wait(cls, slot, phase):
        with cls.changed:
            assert cls.changed.wait_for(lambda: slot.array[0][3] % 2 != raw(phase), PATIENCE_S), "it hangs"

    MBarrierLayout = staticmethod(lambda: "barriers")


def allocate(kind, shape, layout):
    if layout == "barriers":
        return Shared(np.empty(shape, object))
    return Shared(np.full([*shape[:-1], shape[-1] * kind.numpy.itemsize], 0xFF, np.uint8).view(kind.numpy))


def copy_in(source, corner, barrier, slot):
    pointers, inside = source.box(corner)
    slot.store(pointers.load(inside))
    Barriers.note(barrier, more_bytes=-source.block_type.nbytes)


def copy_out(target, corner, slot):
    pointers, inside = target.box(corner)
    pointers.store(slot, inside)


def product(a, b, start=None, *_, use_acc=True, **__):
    result = (a.array.astype(np.float64) @ b.array.astype(np.float64)).astype(np.float32)
    return Value(result + start.array if use_acc and start is not None else result)


def multiply_pairs(code, _, words, kinds, *__):
    assert f"mul.{'f16' if kinds[0] == TYPES['float16'] else 'bf16'}x2" in code
    x, y = (np.ascontiguousarray(each.array)[..., None].view(kinds[0].numpy) for each in words)
    return Value((x.astype(np.float64) * y.astype(np.float64)).astype(x.dtype)).split()


def specialize(partitions, warps, _):
    def run(partition, own_warps, outer):
        vars(here).update(outer, warps=own_warps)
        with np.errstate(all="ignore"):
            partition[0](*partition[1])

    with ThreadPoolExecutor(len(partitions)) as threads:
        running = [
            threads.submit(run, *each, dict(vars(here))) for each in zip(partitions, [here.warps, *warps], strict=True)
        ]
    failures = [each.exception() for each in running if each.exception()]
    if failures:
        raise min(failures, key=lambda error: "it hangs" in str(error))


def reduction(function):
    return lambda x, axis, keep_dims=False: Value(function(x.array, axis, keepdims=keep_dims).astype(x.array.dtype))


LAYOUTS = ("BlockedLayout", "SliceLayout", "DotOperandLayout", "NVMMADistributedLayout", "SwizzledSharedLayout")
LANGUAGE = SimpleNamespace(
    **TYPES,
    **dict.fromkeys(LAYOUTS, nothing),
    **dict.fromkeys(("convert_layout", "multiple_of", "max_contiguous", "max_constancy"), first),
    **{name: lifted(getattr(np, name)) for name in ("minimum", "maximum", "abs")},
    **dict.fromkeys(("dot", "dot_fma", "warpgroup_mma", "mma_v2"), product),
    allocate_shared_memory=allocate,
    arange=lambda start, end, _=None: Value(np.arange(start, end, dtype=np.int32)),
    cast=lambda x, kind: Value(np.asarray(raw(x))).to(kind),
    cdiv=triton.cdiv,
    cumsum=lambda x, axis: Value(np.cumsum(x.array, axis, np.int32)),
    div_rn=lifted(np.divide),
    fma=lambda x, y, z: x * y + z,
    inline_asm_elementwise=multiply_pairs,
    join=lambda x, y: Value(np.stack([x.array, y.array], -1)),
    load=Pointer.load,
    max=reduction(np.max),
    num_programs=lambda _: Value(here.programs),
    num_warps=lambda: here.warps,
    program_id=lambda _: Value(here.program),
    static_range=range,
    store=Pointer.store,
    sum=reduction(np.sum),
    to_tensor=Value,
    warp_specialize=specialize,
    where=lambda chosen, x, y: Value(
        np.where(raw(chosen), *(np.int32(each) if type(each) is int else raw(each) for each in (x, y)))
    ),
    zeros=lambda shape, kind, _=None: Value(np.zeros(shape, kind.numpy)),
    zeros_like=lifted(np.zeros_like),
)
STAND_INS = {
    **dict.fromkeys(("gl", "tl"), LANGUAGE),
    **dict.fromkeys(("fence_async_shared", "gdc_wait", "gdc_launch_dependents"), nothing),
    **dict.fromkeys(("warpgroup_mma", "mma_v2"), product),
    "async_copy": SimpleNamespace(
        mbarrier_arrive=lambda slot, increment_count: Barriers.note(slot, 32 * here.warps),
        commit_group=nothing,
        wait_group=nothing,
    ),
    "copy_in": copy_in,
    "copy_out": copy_out,
    "copy_words": lambda slot, pointers, *mask: slot.store(pointers.load(*mask)),
    "mbarrier": Barriers,
    "range": lambda *bounds: map(Value, range(*bounds)),
    "tma": SimpleNamespace(store_wait=nothing),
    "warpgroup_mma_wait": lambda _, values: values if len(values) > 1 else values[0],
}


class Constant(int):
    value = property(int)


class Globals(dict):
    def __init__(self, real):
        self._real = real

    def __missing__(self, name):
        found = STAND_INS.get(name) or self._real[name]
        if isinstance(found, triton.language.constexpr):
            return Constant(found.value) if isinstance(found.value, int) else found.value
        return (
            emulated(found)
            if isinstance(found, JITFunction)
            else found.fn
            if isinstance(found, ConstexprFunction)
            else found
        )


@functools.cache
def _rebound(function):
    return types.FunctionType(function.__code__, Globals(function.__globals__), argdefs=function.__defaults__)


def emulated(kernel):
    return _rebound(kernel.fn)


def _argument(x):
    if isinstance(x, tuple):
        return tuple(map(_argument, x))
    if isinstance(x, int):
        return Value(x if x < 2**31 else np.int64(x))
    return Pointer(x) if isinstance(x, torch.Tensor) else x and Descriptor(x)


class Kernel:
    """In place of a jitted one."""

    def __init__(self, kernel, **options):
        self._kernel, self._options = kernel, options

    def __getitem__(self, grid):
        return functools.partial(self._launch, grid[0], **self._options)

    def _launch(self, programs, *arguments, num_warps=4, **options):
        given = [
            x if name.isupper() else _argument(x) for name, x in zip(self._kernel.arg_names, arguments, strict=False)
        ]
        constants = {name: value for name, value in options.items() if name in self._kernel.arg_names}
        for program in range(programs):
            vars(here).update(program=program, programs=programs, warps=num_warps)
            with np.errstate(all="ignore"):
                emulated(self._kernel)(*given, **constants)
