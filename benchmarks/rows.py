"""The cost of an untuned, verified row beside FlashInfer's timer; and the time and memory of ten times as many.

python -m benchmarks.rows FOLDER
"""

import contextlib
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pynvml

from benchmarks.common import LLAMA, Timed, timed_peer, timed_sweep

BACKENDS = ["torch", "triton", "cublaslt"]
SHAPES = [(p.m, p.n, p.k) for tokens in (1, 4, 16, 64, 256, 1024, 4096) for p in LLAMA.projections(tokens, 1)[:4]]
TENFOLD = [(m, n + 128 * step, k) for m, n, k in SHAPES for step in range(-5, 5)]


def largest_process_bytes() -> int:
    sizes = [0]
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            sizes.append(process.memory_info().rss)
    return max(sizes)


def watched_sweep(shapes: list[tuple[int, int, int]], out: Path, cache: Path) -> Timed:
    keys = f"mnk=[{','.join('{}x{}x{}'.format(*shape) for shape in shapes)}]", f"backend=[{','.join(BACKENDS)}]"
    gpu, host_bytes, gpu_bytes = pynvml.nvmlDeviceGetHandleByIndex(0), 0, 0
    with ThreadPoolExecutor() as thread:
        running = thread.submit(timed_sweep, "routine=mm_bf16", *keys, "autotune=false", out=out, cache=cache)
        while not running.done():
            host_bytes = max(host_bytes, largest_process_bytes())
            gpu_bytes = max(gpu_bytes, pynvml.nvmlDeviceGetMemoryInfo(gpu).used)
            time.sleep(0.25)
    print(f"{len(shapes)} shapes: {running.result()}; host {host_bytes / 1e9:.2f} GB, GPU {gpu_bytes / 1e9:.2f} GB")
    return running.result()


def main(folder: Path, cache: Path) -> None:
    pynvml.nvmlInit()
    large = watched_sweep(TENFOLD, folder / "large", cache)  # first, so that it pays for the compiling
    small = watched_sweep(SHAPES, folder / "small", cache)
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
