"""The main job's wall time, and our kernels against cuBLAS in it and on models that they were not tuned on.

python -m benchmarks.kernels FOLDER
"""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.common import PROJECTIONS, Row, by_problem, statuses, timed_sweep

MAIN_JOB = ("routine=bmm_bf16", "shapes=llama8b")
OTHERS = ("routine=bmm_bf16", "shapes=[llama1b,llama70b]", "tp=2", "tokens=[1,3,8,16,48,300,1024,2500]")
BANDS = {
    "projections, M ≤ 16": lambda row: row["label"] in PROJECTIONS and row["m"] <= 16,
    "projections, M 17 to 512": lambda row: row["label"] in PROJECTIONS and 16 < row["m"] <= 512,
    "projections, M ≥ 1024": lambda row: row["label"] in PROJECTIONS and row["m"] >= 1024,
    "lm_head": lambda row: row["label"] == "lm_head",
    "attention, up to 16 tokens": lambda row: row["label"].startswith("attn") and row["tokens"] <= 16,
    "attention, more tokens": lambda row: row["label"].startswith("attn") and row["tokens"] > 16,
}


def print_bands(rows: list[Row]) -> None:
    for band, holds in BANDS.items():
        races = [race for race in by_problem(rows) if ("torch", False) in race and holds(race["torch", False])]
        figures = []
        for tuned in (False, True):
            gains = [race["torch", False]["time_us"] / race["triton", tuned]["time_us"] for race in races]
            figures.append(f"{statistics.geometric_mean(gains):.3f}× (worst {min(gains):.2f}×)")
        print(f"  {band:28} {len(races):3} shapes  untuned {figures[0]}  tuned {figures[1]}")


def main(folder: Path, cache: Path) -> None:
    for name, arguments in {"cold": MAIN_JOB, "warm": MAIN_JOB, "others": OTHERS}.items():
        seconds, rows = timed_sweep(*arguments, out=folder / name, cache=cache)
        highest = max(row["roofline"] or 0 for row in rows)
        print(
            f"{name}: {seconds:.1f} s on {rows[0]['device']}; {statuses(rows)}; at most {highest:.1%} of the roofline"
        )
        print_bands(rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
