"""The plan, its size and an estimate."""

import itertools
from pathlib import Path

from sweep.backends.registry import install_advice
from sweep.config import Settings
from sweep.errors import printable
from sweep.plan import Plan, count_cases, fields, likely_contenders, work_s
from sweep.problem import Contender, Problem, shape_text
from sweep.report.text import console, count, duration, table, variant

SHOWN = 100


def print_plan(settings: Settings, plan: Plan) -> None:
    keys, out = settings.keys, console()
    gpu_likely = keys.cluster.address or Path("/dev/nvidiactl").exists()
    device = keys.device if keys.device != "auto" else "cuda" if gpu_likely else "cpu"
    rivals = likely_contenders(settings, device)

    listing = table(["routine", "model", "layer", "shape"], ["calls", "GFLOP", "MB"], out.width)
    for p, usage in itertools.islice(plan.items(), SHOWN):
        listing.add_row(
            variant(p._asdict()),
            printable(usage.model or ""),
            printable(usage.label),
            shape_text(p.op, p.batch, p.m, p.n, p.k),
            str(usage.calls),
            f"{p.flops / 1e9:,.2f}",
            f"{p.bytes / 1e6:,.1f}",
        )
    out.print(listing)
    if len(plan) > SHOWN:
        out.print(f"… and {len(plan) - SHOWN:,} more")

    names = ", ".join(printable(backend) + " (tuned)" * tuned for backend, tuned in rivals)
    workers, limit = keys.cluster.workers or 1, settings.job_on(device).max_call_s
    racing_in = fields(settings, plan, rivals)
    seconds = 6 + sum(_seconds(problem, racing_in[problem[:2]], device, limit) for problem in plan) / workers
    hardware = count(workers, "H100") if device == "cuda" else count(workers, "small CPU worker")
    cases, some = (
        count(count_cases(plan, racing_in), "case"),
        "up to " * any(each != rivals for each in racing_in.values()),
    )
    out.print(f"\n{count(len(plan), 'problem')} × {some}{count(len(rivals), 'contender')} = {cases}")
    out.print(f"Contenders on {device}: {names}")
    racing = {backend for backend, _ in rivals}
    if absent := [spec for spec in settings.backends_on(device) if spec.name not in racing]:
        out.print(f"Not installed: {install_advice(absent)}")
    out.print(f"Estimate: about {duration(seconds)} on {hardware}, with kernels already compiled. Nothing was started.")


def _seconds(problem: Problem, rivals: tuple[Contender, ...], device: str, max_call_s: float) -> float:
    entries = sum(8 if tuned else 1 for _, tuned in rivals)
    if device == "cuda":
        call_s, fixed_s = work_s(problem), 0.03 + 0.007 * entries
    else:
        call_s, fixed_s = max(problem.flops / 100e9, problem.bytes / 20e9), 0.2 + problem.bytes / 0.4e9
    return 0 if call_s > max_call_s else fixed_s + call_s * (6 * entries + 10 * len(rivals) + 30 * (device == "cuda"))
