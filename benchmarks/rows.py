"""The cost of an untuned, verified row beside FlashInfer's timer; and the time and memory of ten times as many.

python -m benchmarks.rows FOLDER
"""

import contextlib
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import psutil
import pynvml

from benchmarks.common import LLAMA, Timed, timed_peer, timed_sweep

BACKENDS = ["torch", "triton", "cublaslt"]
SHAPES = [(p.m, p.n, p.k) for tokens in (1, 4, 16, 64, 256, 1024, 4096) for p in LLAMA.projections(tokens, 1)[:4]]
TENFOLD = [(m, n + 128 * step, k) for step in range(-5, 5) for m, n, k in SHAPES]


def largest_process_bytes() -> int:
    sizes = [0]
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            sizes.append(process.memory_info().rss)
    return max(sizes)


def watched_sweep(shapes: list[tuple[int, int, int]], *more: str, out: Path, cache: Path) -> Timed:
    """Prints the peak memory in each fifth of the run."""
    keys = f"mnk=[{','.join('{}x{}x{}'.format(*shape) for shape in shapes)}]", f"backend=[{','.join(BACKENDS)}]"
    gpu, host_gb, gpu_gb = pynvml.nvmlDeviceGetHandleByIndex(0), [], []
    with ThreadPoolExecutor() as thread:
        running = thread.submit(timed_sweep, "routine=mm_bf16", *keys, *more, "autotune=false", out=out, cache=cache)
        while not running.done():
            host_gb.append(largest_process_bytes() / 1e9)
            for _ in range(10):
                gpu_gb.append(pynvml.nvmlDeviceGetMemoryInfo(gpu).used / 1e9)
                time.sleep(0.025)
    host, card = (" ".join(f"{part.max():.2f}" for part in numpy.array_split(each, 5)) for each in (host_gb, gpu_gb))
    print(f"{len(shapes)} shapes: {running.result()}; host {host} GB, GPU {card} GB")
    return running.result()


def main(folder: Path, cache: Path) -> None:
    pynvml.nvmlInit()
    # First, so that it pays for the compiling; in order, so that each tenth needs the same memory.
    large = watched_sweep(TENFOLD, "order=given", out=folder / "large", cache=cache)
    small = watched_sweep(SHAPES, out=folder / "small", cache=cache)
    print(f"ten times the shapes take {large.seconds / small.seconds:.1f}× the time", flush=True)
    further = (len(SHAPES) - 1) * len(BACKENDS)
    ours_ms = (small.last_s - small.first_s) * 1e3 / further
    seconds, after_first_s = timed_peer("flashinfer_timer", SHAPES, BACKENDS, cache=cache)
    peer_ms = after_first_s * 1e3 / further
    print(f"each row after the first shape: sweep {ours_ms:.1f} ms, FlashInfer's timer {peer_ms:.1f} ms")
    print(f"that is {ours_ms / peer_ms:.2f} of its time; its whole process takes {seconds:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
