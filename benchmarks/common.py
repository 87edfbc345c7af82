"""Running the real command, and reading what it stored."""

import collections
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq
from omegaconf import OmegaConf

from sweep.config import CONF, Settings, read_settings
from sweep.shapes.transformer import Transformer

PROJECTIONS = ("qkv", "o", "gate_up", "down")
Row = dict[str, Any]


class Timed(NamedTuple):
    """From the start of the process."""

    seconds: float
    first_s: float
    last_s: float
    rows: list[Row]

    def __str__(self) -> str:
        statuses = collections.Counter(row["status"] for row in self.rows)
        tally = ", ".join(f"{count} {status}" for status, count in statuses.items())
        return f"{self.seconds:.1f} s on {self.rows[0]['device']}, first result at {self.first_s:.1f} s; {tally}"


def settings(**keys: Any) -> Settings:
    return read_settings(OmegaConf.create({"routine": {"mm": {"op": "mm"}}} | keys))


def model(name: str) -> Transformer:
    return settings(shapes=OmegaConf.load(CONF / "shapes" / f"{name}.yaml")).models[0]


LLAMA = model("llama8b")


def _run(module: str, *arguments: str, cache: Path) -> tuple[float, float, subprocess.CompletedProcess]:
    """A new `cache` folder means that every kernel is compiled, and every search made."""
    environment = os.environ | {"SWEEP_CACHE_DIR": str(cache), "TRITON_CACHE_DIR": str(cache / "triton")}
    start = time.time()
    done = subprocess.run([sys.executable, "-m", module, *arguments], env=environment, capture_output=True, text=True)
    if done.returncode not in (0, 3):
        sys.exit(done.stderr)
    return start, time.time() - start, done


def timed_sweep(*arguments: str, out: Path, cache: Path) -> Timed:
    start, seconds, done = _run("sweep", *arguments, f"out={out}", cache=cache)
    (out / "terminal.txt").write_text(done.stderr + done.stdout)
    rows = pq.read_table(out / "results.parquet").to_pylist()
    arrivals = [row["measured_at"].timestamp() - start for row in rows]
    return Timed(seconds, min(arrivals), max(arrivals), rows)


def timed_peer(name: str, *inputs: Any, cache: Path) -> tuple[float, Any]:
    """The whole process's seconds, and its last line."""
    _, seconds, done = _run(f"benchmarks.peers.{name}", json.dumps(inputs), cache=cache)
    print(done.stderr, end="", file=sys.stderr)
    return seconds, json.loads(done.stdout.splitlines()[-1])


def by_problem(rows: list[Row]) -> list[dict[tuple[str, bool], Row]]:
    """For each problem, its `ok` rows by (backend, autotune)."""
    races: dict[str, dict] = collections.defaultdict(dict)
    for row in rows:
        if row["status"] == "ok":
            races[row["problem_id"]][row["backend"], row["autotune"]] = row
    return list(races.values())
