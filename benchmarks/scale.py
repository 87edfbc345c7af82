"""Time and peak memory of planning, storing, resuming, reporting, comparing and exporting. Needs no GPU.

python -m benchmarks.scale
"""

import gc
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import settings
from sweep.job import BackendInfo, Method, WorkerInfo
from sweep.outcome import Outcome, Result
from sweep.plan import Plan, make_plan
from sweep.problem import Contender, Task
from sweep.store.folder import RunFolder
from sweep.store.resume import missing_tasks
from sweep.store.rows import to_rows

RIVALS = tuple(Contender(name, tuned) for name in ("torch", "triton") for tuned in (False, True))
WORKER = WorkerInfo("Card", None, "here", None, 3000, {rival.backend: BackendInfo(True, "{}") for rival in RIVALS})
COMMANDS = (
    "report RUN",
    "report RUN --format=markdown",
    "report RUN --format=csv",
    "report RUN --html",
    "report RUN --commands",
    "trials RUN 7x64x64",
    "compare RUN RUN",
    "export RUN",
)


def plan_of(rows: int) -> Plan:
    return make_plan(
        settings(
            routine={"bmm": {"op": "bmm"}},
            mnk=[f"{m}x64x64" for m in range(1, 501)],
            batch=list(range(1, rows // 2000 + 1)),
        )
    )


def store(rows: int, out: Path) -> None:
    noise, batch = random.Random(0), []

    def made_up() -> Result:
        return Result("{}", None, 0.5, [20 + noise.random() for _ in range(12)], "graph", "cold")

    # Made beforehand, as that is the workers' share; too many for Parquet's dictionaries to hold.
    outcomes = [Outcome({rival: made_up() for rival in RIVALS}, peak_tflops=1000) for _ in range(10_000)]
    plan = plan_of(rows)
    gc.freeze()  # as the driver does once it has its plan
    with RunFolder(out) as folder:
        for (problem, usage), outcome in zip(plan.items(), itertools.cycle(outcomes)):
            batch += to_rows(Task(problem, usage, RIVALS), outcome, WORKER, Method())[0]
            if len(batch) >= 1000:
                folder.append(batch, [])
                batch = []


def resume(rows: int, out: Path) -> None:
    with RunFolder(out) as folder:
        assert not missing_tasks(folder.results, plan_of(rows), {("bmm", "bf16"): RIVALS}, WORKER, Method())


def measure(name: str, *arguments: object, status: int = 0) -> None:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, ended, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(ended) == status
    print(f"{name:44} {time.perf_counter() - start:5.1f} s {usage.ru_maxrss / 1e3:6,.0f} MB")


def up_to(count: int) -> str:
    return f"[{','.join(map(str, range(1, count + 1)))}]"


def main() -> None:
    plan = "sweep", "routine=bmm", "dry_run=true", "backend=[torch,triton]", f"tokens={up_to(100)}"
    measure("dry_run, 105,000 cases", *plan, f"batch={up_to(50)}")
    measure("refusing a plan past the limit", *plan, f"context={up_to(300)}", f"batch={up_to(300)}", status=1)
    for arguments in ("--help",), ("backends",), ("shapes", "shapes=deepseek_v3"):
        measure(arguments[0], "sweep", *arguments)
    for rows in (2_000, 250_000, 1_000_000):
        with tempfile.TemporaryDirectory() as out:
            for step in ("store", "resume"):
                measure(f"{step}, {rows:,} rows", "benchmarks.scale", step, rows, out)
            for command in COMMANDS:
                measure(f"{command}, {rows:,} rows", "sweep", *command.replace("RUN", out).split())


if __name__ == "__main__":
    if sys.argv[1:]:
        {"store": store, "resume": resume}[sys.argv[1]](int(sys.argv[2]), Path(sys.argv[3]))
    else:
        main()
