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
Times = dict[tuple, dict[str, float]]  # by shape and config


def trial_times(run: Path) -> Times:
    times: Times = {}
    for trial in pq.read_table(run / "trials.parquet").to_pylist():
        times.setdefault((trial["m"], trial["n"], trial["k"]), {})[trial["config"]] = trial["time_us"]
    return times


def print_regret(title: str, choices: dict[tuple, str], times: Times) -> None:
    ratios = [each[choices[shape]] / min(each.values()) for shape, each in times.items()]
    print(f"{title}: {statistics.geometric_mean(ratios):.4f} of the best, worst {max(ratios):.3f}", flush=True)


def main(folder: Path, caches: Path) -> None:
    ours = timed_sweep(*JOB, out=folder / "raced", cache=caches / "ours")
    print(f"sweep: {ours}", flush=True)
    choices = {(row["m"], row["n"], row["k"]): row["config"] for row in ours.rows}
    configs = list(next(iter(trial_times(folder / "raced").values())))

    seconds, found = timed_peer("autotune", list(choices), list(map(json.loads, configs)), cache=caches / "peer")
    print(f"triton.autotune: {seconds:.1f} s for {len(choices)} shapes × {len(configs)} configs")
    print(f"sweep takes {seconds / ours.seconds:.1f}× less time")
    peer_times = {shape: dict(zip(configs, each, strict=True)) for shape, each in zip(choices, found, strict=True)}
    peer_choices = {shape: min(each, key=each.get) for shape, each in peer_times.items()}
    print_regret("sweep's choices, by do_bench's times", choices, peer_times)

    full = timed_sweep(*JOB, "tuning.exhaustive=true", out=folder / "exhaustive", cache=caches / "ours")
    print(f"sweep, exhaustive: {full}")
    for name, chosen in (("sweep", choices), ("triton.autotune", peer_choices)):
        print_regret(f"{name}'s choices, by the exhaustive search", chosen, trial_times(folder / "exhaustive"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
