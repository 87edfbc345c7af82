import torch
import triton
import triton.language as tl


@triton.jit
def _stray(out):
    tl.store(out + (1 << 45), 0.0)


@triton.jit
def _uncompilable(out):
    tl.store(out + tl.arange(0, 3), 0.0)


def illegal(a, b, out):
    _stray[(1,)](out)


def uncompilable(a, b, out):
    _uncompilable[(1,)](out)


def overruns(a, b):
    torch.cuda._sleep(12 * 10**9)  # cycles: six seconds or more, then it ends by itself
    return a @ b
