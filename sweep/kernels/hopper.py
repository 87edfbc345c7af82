"""What Hopper's Gluon kernels share: stepping round a ring of stages, waiting for products, and storing by TMA."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import async_copy, fence_async_shared, tma, warpgroup_mma_wait

if hasattr(tma, "async_store"):
    copy_in, copy_out = tma.async_load, tma.async_store
else:  # their names up to Triton 3.7
    copy_in, copy_out = tma.async_copy_global_to_shared, tma.async_copy_shared_to_global
copy_words = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared


@gluon.jit
def following(stage: gl.tensor, phase: gl.tensor, STAGES: gl.constexpr) -> gl.tuple:
    wraps = stage == STAGES - 1
    return gl.where(wraps, 0, stage + 1), phase ^ wraps.to(gl.int32)


@gluon.jit
def wait_for(totals: gl.tuple, PENDING: gl.constexpr) -> gl.tuple:
    done = warpgroup_mma_wait(PENDING, totals)
    if len(totals) == 1:
        done = (done,)
    return done


@gluon.jit
def halves(total: gl.tensor) -> gl.tuple:
    return total.reshape(total.shape[0], 2, total.shape[1] // 2).permute(0, 2, 1).split()


@gluon.jit
def store_tile(
    c: gl.tensor, total: gl.tensor, plane: gl.tensor, i: gl.tensor, j: gl.tensor, SWAP: gl.constexpr
) -> None:
    """In pieces as wide as the descriptor's block, which leaves the shared memory to the ring."""
    HALF: gl.constexpr = total.shape[1] // 2
    if c.block_type.shape[1 if SWAP else 2] <= HALF:
        first, second = halves(total)
        store_tile(c, first, plane, i, j, SWAP)
        store_tile(c, second, plane, i, j + HALF, SWAP)
    else:
        piece = total.to(c.dtype)
        if SWAP:
            piece, i, j = piece.permute(1, 0), j, i
        tma.store_wait(0)
        staged = gl.allocate_shared_memory(c.dtype, c.block_type.shape, c.layout)
        staged.reshape(piece.shape).store(piece)
        fence_async_shared()
        copy_out(c, [plane, i, j], staged)
