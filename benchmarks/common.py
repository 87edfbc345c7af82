"""Running the real command, and reading what it stored."""

import collections
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from omegaconf import OmegaConf

from sweep.config import Settings, read_settings

PROJECTIONS = ("qkv", "o", "gate_up", "down")
Row = dict[str, Any]


def settings(**keys: Any) -> Settings:
    return read_settings(OmegaConf.create({"routine": {"mm": {"op": "mm"}}} | keys))


def timed_sweep(*arguments: str, out: Path, cache: Path) -> tuple[float, list[Row]]:
    """The whole process's wall time, and its rows. A new `cache` folder means that every kernel is compiled."""
    environment = os.environ | {"SWEEP_CACHE_DIR": str(cache), "TRITON_CACHE_DIR": str(cache / "triton")}
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "sweep", *arguments, f"out={out}"], env=environment, capture_output=True, text=True
    )
    seconds = time.perf_counter() - start
    if done.returncode not in (0, 3):
        sys.exit(done.stderr)
    (out / "terminal.txt").write_text(done.stderr + done.stdout)
    return seconds, pq.read_table(out / "results.parquet").to_pylist()


def statuses(rows: list[Row]) -> str:
    return ", ".join(f"{n} {status}" for status, n in collections.Counter(row["status"] for row in rows).items())


def by_problem(rows: list[Row]) -> list[dict[tuple[str, bool], Row]]:
    """For each problem, its `ok` rows by (backend, autotune)."""
    races: dict[str, dict] = collections.defaultdict(dict)
    for row in rows:
        if row["status"] == "ok":
            races[row["problem_id"]][row["backend"], row["autotune"]] = row
    return list(races.values())
