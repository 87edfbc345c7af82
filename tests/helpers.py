import contextlib
import dataclasses
import functools
import os
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq

from sweep.formats import FORMATS, usual_activation
from sweep.job import BackendInfo, Job, Method, WorkerInfo
from sweep.outcome import Outcome, Result
from sweep.problem import Contender, Problem, Task, Usage

ROOT = Path(__file__).parents[1]
USAGE = Usage("mm", None, "mnk", 1, None, None)
QUICK = Method(budget_s=0.01)


def problem(
    m=24, n=40, k=256, dtype="bf16", out=None, layout="nt", batch=None, bias=False, pdl=False, act=None, **more
):
    op = "grouped_mm" if "routing" in more else "bmm" if batch else "mm"
    act = act or usual_activation(dtype)
    more = {"preshuffle": FORMATS[dtype].quantized, "top_k": 1 if "routing" in more else None} | more
    return Problem(op, dtype, act, out or FORMATS[act].result, layout, batch or 1, m, n, k, bias, pdl, **more)


@functools.cache
def opened(kind):
    from sweep.measure.device import open_device

    device = open_device(kind)
    if kind == "cpu":  # few copies and short samples: these tests are about verdicts, not times
        device.cache_bytes, device.sample_s = 1 << 16, 1e-4
    return device


def race(device, what, tuned=(), max_call_s=10, memory=None, method=None, **backends):
    """Runs the real measuring loop in this process, starting again after a spoiled race as a worker does."""
    from sweep.backends import Backend
    from sweep.backends.function import FunctionBackend
    from sweep.measure.blame import Blame, Spoiled
    from sweep.measure.race import Race

    loaded = {name: b if isinstance(b, Backend) else FunctionBackend(b) for name, b in backends.items()}
    task = Task(what, USAGE, (*(Contender(name, False) for name in loaded), *(Contender(name, True) for name in tuned)))
    job, verdicts = Job(device.torch.type, (), dataclasses.replace(QUICK, **method or {}), 60, 600, max_call_s), {}
    while True:
        try:
            return Race(task, job, device, loaded, Blame(device, lambda *_: None, dict(verdicts)), memory).run()
        except Spoiled as spoiled:
            assert spoiled.suspect not in verdicts
            verdicts[spoiled.suspect] = spoiled.verdict


def untuned(outcome):
    return {contender.backend: result for contender, result in outcome.results.items() if not contender.autotune}


def worker_info(device="Card", backends=("torch", "triton"), versions='{"torch": "1"}'):
    return WorkerInfo(device, None, "host", None, 3000.0, {name: BackendInfo(False, versions) for name in backends})


def made_up(what, results, worker=None, usage=USAGE, method=QUICK, timer="graph"):
    """Rows as a worker would give them. `results` maps a backend or a Contender to its samples or its Verdict."""
    from sweep.store.rows import to_rows

    outcome = Outcome({}, peak_tflops=1000.0)
    for who, what_became in results.items():
        timed = isinstance(what_became, list)
        if timed:
            result = Result("{}", None, 0.5, what_became, timer, "cold")
        else:
            result = Result(None, what_became, what_became.error_ratio)
        outcome.results[who if isinstance(who, Contender) else Contender(who, False)] = result
    worker = worker or worker_info(backends=[contender.backend for contender in outcome.results])
    return to_rows(Task(what, usage, tuple(outcome.results)), outcome, worker, method)[0]


def environment(**changes):
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": paths, "COLUMNS": "120"} | changes


def start(*arguments, cwd, env=None, prefix=()):
    return subprocess.Popen(
        [*prefix, sys.executable, "-m", "sweep", *map(str, arguments)],
        cwd=cwd,
        env=environment(**env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process, timeout=300):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def sweep(*arguments, cwd, **options):
    return finish(start(*arguments, cwd=cwd, **options))


def rows(folder, table="results"):
    return pq.read_table(Path(folder, f"{table}.parquet")).to_pylist()


def shapes(count, first=1):
    return "mnk=[" + ",".join(f"{m}x16x32" for m in range(first, first + count)) + "]"


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return found


def faulty(*names, file="faulty.py"):
    """The backend axis, from built-in names and those in tests/tasks/faulty.py."""
    paths = (name if name in ("torch", "triton") else f"{ROOT}/tests/tasks/{file}:{name}" for name in names)
    return f"backend=[{','.join(paths)}]"


def stored(folder):
    """The rows of a run that may still be going."""
    from sweep.store.read import read_results

    exists = Path(folder, "results.parquet").exists()
    return read_results(folder, ["case_id", "measured_at", "device"]).to_pylist() if exists else []


def processes_in(folder):
    """Command lines, by process id, of whatever was started in this folder."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink() == folder:
                found[int(process.name)] = (process / "cmdline").read_text()
    return found


def saved(folder, *races):
    """A run folder with these rows."""
    import pyarrow as pa

    from sweep.store.schema import RESULTS

    Path(folder).mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist([row for race in races for row in race], RESULTS), f"{folder}/results.parquet")
    return str(folder)
