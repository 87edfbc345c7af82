"""An outcome as table rows."""

import dataclasses
import functools
import json
import statistics
from datetime import datetime, timezone
from typing import Any

from sweep.job import Method, WorkerInfo
from sweep.outcome import Outcome, Result
from sweep.problem import Problem, Task, case_id
from sweep.stats import median_interval

Row = dict[str, Any]


@functools.cache
def method_text(method: Method) -> str:
    return json.dumps(dataclasses.asdict(method), sort_keys=True)


def to_rows(task: Task, outcome: Outcome, worker: WorkerInfo, method: Method) -> tuple[list[Row], list[Row]]:
    """(results, trials). The rows of one race share `measured_at`, which is how their samples are known to pair up."""
    problem, problem_id = task.problem, task.problem.id
    shared = problem._asdict() | task.usage._asdict()
    shared |= {"problem_id": problem_id, "device": worker.device, "measured_at": datetime.now(timezone.utc)}
    conditions = {
        "peak_tflops": outcome.peak_tflops,
        "peak_gbps": worker.peak_gbps,
        "sm_clock_mhz": outcome.sm_clock_mhz,
        "gpu_shared": outcome.gpu_shared,
        "device_uuid": worker.device_uuid,
        "host": worker.host,
        "driver": worker.driver,
        "method": method_text(method),
        "seed": method.seed,
    }
    results, trials = [], []
    for contender, result in outcome.results.items():
        backend, autotune = contender
        case = dict(shared, backend=backend, autotune=autotune, case_id=case_id(problem_id, contender, worker.device))
        row = {**case, **conditions, **_verdict(result), "versions": worker.backends[backend].versions}
        if not result.verdict:
            assert outcome.peak_tflops
            row |= _timing(problem, result, outcome.peak_tflops, worker.peak_gbps)
        results.append(row)
        for trial in outcome.trials.get(contender, ()):
            time_us = statistics.median(trial.samples_us) if trial.samples_us else None
            trials.append({**case, **_verdict(trial), "time_us": time_us, "chosen": trial.config == result.config})
    return results, trials


def _verdict(result: Result) -> Row:
    reason = result.verdict and result.verdict.reason
    what_ran = {"config": result.config, "kernel": result.kernel}
    return what_ran | {"status": result.status, "reason": reason, "error_ratio": result.error_ratio}


def _timing(problem: Problem, result: Result, peak_tflops: float, peak_gbps: float) -> Row:
    low, time_us, high = median_interval(result.samples_us)
    tflops, gbps = problem.flops / time_us / 1e6, problem.bytes / time_us / 1e3
    return {
        "time_us": time_us,
        "time_lo_us": low,
        "time_hi_us": high,
        "samples_us": result.samples_us,
        "tflops": tflops,
        "gbps": gbps,
        "roofline": max(tflops / peak_tflops, gbps / peak_gbps),
        "timer": result.timer,
        "cache": result.cache,
    }
