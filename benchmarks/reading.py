"""`sweep shapes` on 100,000 different entries in each format: the whole process, printing included.

python -m benchmarks.reading
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SHAPES = [(1 + each % 1000, 128 * (1 + each // 1000), 4096) for each in range(100_000)]
LINES = {
    "CSV": ("M,N,K,dtype", "{0},{1},{2},bf16"),
    "TunableOp": ("", "GemmTunableOp_Half_TN,tn_{1}_{0}_{2}_ld_{2}_{2}_{1},Default,0.1"),
    "FlashInfer": ("", "--routine mm_bf16 --m {0} --n {1} --k {2} --backends cudnn --refcheck"),
    "benchdnn": ("--dt=bf16", '{0}x{2}:{2}x{1}_n"layer*2"'),
    "test-backend-ops": ("", "MUL_MAT(type_a=f16,type_b=f32,m={1},n={0},k={2},bs=[1,1],nr=[1,1],per=[0,1,2,3]): OK"),
}


def trace() -> str:
    def event(time_us: int, m: int, n: int, k: int) -> dict:
        inputs = {"Input Dims": [[m, k], [k, n]], "Input type": ["c10::Half"] * 2, "Input Strides": [[k, 1], [1, k]]}
        return {"cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": time_us, "dur": 1, "args": inputs}

    return json.dumps({"traceEvents": [event(2 * index, *shape) for index, shape in enumerate(SHAPES)]})


def seconds(path: Path) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "sweep", "shapes", path], capture_output=True, text=True, check=True)
    assert done.stdout.endswith(f"{len(SHAPES):,} problems\n")
    return time.perf_counter() - start


if __name__ == "__main__":
    texts = {name: "\n".join([first, *(line.format(*s) for s in SHAPES)]) for name, (first, line) in LINES.items()}
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (texts | {"trace": trace()}).items():
            (file := Path(folder, "cases")).write_text(text)
            print(f"{name}: {statistics.median(seconds(file) for _ in range(3)):.2f} s", flush=True)
