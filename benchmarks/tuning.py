"""Tuning 40 configs over llama8b with empty caches: sweep against `triton.autotune`, and both against a full search.

python -m benchmarks.tuning FOLDER
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.common import timed_peer, timed_sweep

TILES = "kernel:few,warps:4,split_k:1,slices:1,block_m:[16,32,64,128],block_n:[64,128]"
GRID = f"+configs.triton=[{{{TILES},block_k:64,stages:[3,4,5]}},{{{TILES},block_k:128,stages:[2,3]}}]"
JOB = ("routine=mm_bf16", "shapes=llama8b", "backend=triton", GRID)


def main(folder: Path, caches: Path) -> None:
    ours = timed_sweep(*JOB, out=folder / "raced", cache=caches / "ours")
    print(f"sweep: {ours}", flush=True)
    full = timed_sweep(*JOB, "tuning.exhaustive=true", out=folder / "exhaustive", cache=caches / "ours")
    print(f"sweep, exhaustive: {full}", flush=True)
    times: dict[tuple, dict[str, float]] = {}
    for trial in pq.read_table(folder / "exhaustive" / "trials.parquet").to_pylist():
        times.setdefault((trial["m"], trial["n"], trial["k"]), {})[trial["config"]] = trial["time_us"]

    def print_regret(name: str, choices: dict[tuple, str]) -> None:
        ratios = [times[shape][config] / min(times[shape].values()) for shape, config in choices.items()]
        print(f"{name} over the best: {statistics.geometric_mean(ratios):.4f}, worst {max(ratios):.3f}", flush=True)

    print_regret("sweep's choices", {(row["m"], row["n"], row["k"]): row["config"] for row in ours.rows})
    configs = [json.loads(config) for config in next(iter(times.values()))]
    seconds, choices = timed_peer("autotune", list(times), configs, cache=caches / "peer")
    print(f"triton.autotune: {seconds:.1f} s for {len(times)} shapes × {len(configs)} configs")
    print_regret("its choices", {shape: json.dumps(config) for shape, config in zip(times, choices, strict=True)})
    print(f"sweep takes {seconds / ours.seconds:.1f}× less time")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
