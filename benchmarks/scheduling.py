"""How busy the driver keeps its workers, and how many problems a second it can take. Needs no GPU.

python -m benchmarks.scheduling [WORKERS]

Everything is real but the measuring, which is a sleep: Ray, the scheduler, the store and the progress lines.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import settings
from sweep.job import BackendInfo, Job, WorkerInfo
from sweep.outcome import Outcome, Result
from sweep.plan import make_plan
from sweep.problem import Task
from sweep.recorder import Recorder
from sweep.report.progress import Progress
from sweep.store.folder import RunFolder
from sweep.tasks.cluster import connect

TASK_S = 0.2  # about half of what a tuned problem takes
START_S = 4 + 16 / (os.cpu_count() or 1)  # for every worker to be up


def sleeper(task_s: float, begin: float) -> type:
    class Sleeper:
        def __init__(self, job: Job, sharing: int) -> None:
            self._job = job

        def ping(self) -> None: ...

        def activity(self) -> None: ...

        def start(self) -> WorkerInfo:
            time.sleep(max(0, begin - time.time()))
            backends = {spec.name: BackendInfo(bool(spec.tunable), "{}") for spec in self._job.backends}
            return WorkerInfo("sleeper", None, "here", None, 3000, backends)

        def run(self, task: Task) -> Outcome:
            time.sleep(task_s)
            results = {c: Result("{}", None, 0.5, [20.0] * 12, "graph", "cold") for c in task.contenders}
            trials = {c: [Result(f'{{"i": {i}}}', samples_us=[20.0]) for i in range(8)] for c in results if c.autotune}
            return Outcome(results, trials, ran=True, peak_tflops=1000)

    return Sleeper


def seconds(workers: int, problems: int, task_s: float) -> float:
    """From the moment that all workers are up to the last row being stored."""
    from sweep.tasks.fleet import Fleet
    from sweep.tasks.scheduler import Scheduler

    chosen = settings(mnk=[f"{m + 1}x64x64" for m in range(problems)], backend=["torch", "triton"])
    plan, job, begin = make_plan(chosen), chosen.job_on("cpu"), time.time() + START_S
    with tempfile.TemporaryDirectory() as out, RunFolder(Path(out)) as folder, Progress() as progress:
        fleet = Fleet(job, workers, sleeper(task_s, begin))
        Scheduler(fleet, Recorder(chosen, plan, job, folder, progress), 60).run()
        return time.time() - begin


def main(workers: int = 16) -> None:
    with connect(None, workers):
        efficiency = 50 * TASK_S / seconds(workers, 50 * workers, TASK_S)
        rate = 8000 / seconds(workers, 8000, 0)
    print(f"{workers} workers, tasks of {TASK_S} s: {efficiency:.1%} efficiency")
    print(f"{workers} workers, instant tasks of 3 rows and 8 trials: {rate:,.0f} problems a second")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
