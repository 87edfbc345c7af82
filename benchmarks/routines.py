"""Every routine through the command, on sizes that no rule was fitted to: what a problem costs, and how ours does.

python -m benchmarks.routines FOLDER
"""

import collections
import sys
import tempfile
from pathlib import Path

from benchmarks.common import by_problem, timed_sweep
from benchmarks.main_job import best_rival_us
from sweep.config import CONF

SIZES = ("3x1280x2560", "5x7680x3584", "1500x3840x3584")
ROUTINES = sorted(path.stem for path in (CONF / "routine").glob("*_*.yaml"))


def main(folder: Path, cache: Path) -> None:
    keys = f"routine=[{','.join(ROUTINES)}]", f"mnk=[{','.join(SIZES)}]", "batch=3"
    run = timed_sweep(*keys, out=folder, cache=cache)
    print(run)
    races = sorted(by_problem(run.rows), key=lambda race: next(iter(race.values()))["measured_at"])
    lines, before = collections.defaultdict(dict), None
    for race in races:
        row = next(iter(race.values()))
        cost = f"{(row['measured_at'] - before).total_seconds():.2f} s" if before else "first"
        gains = [best_rival_us(race) / race[ours]["time_us"] for ours in race if ours[0] == "triton"]
        lines[row["op"], row["dtype"]][row["m"]] = " ".join([cost, *(f"{gain:.2f}×" for gain in gains)])
        before = row["measured_at"]
    print(f"For each of {SIZES}: the problem's time, then ours over the best rival, untuned and tuned")
    for (op, dtype), cells in sorted(lines.items()):
        print(f"{op:10} {dtype:10}", *(f"{cells[m]:24}" for m in sorted(cells)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
