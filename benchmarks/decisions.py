"""The regression gate on identical and on slowed runs, and a layer that runs through an exported table.

python -m benchmarks.decisions FOLDER
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pyarrow.compute as pc
import torch

from benchmarks.common import LLAMA, PROJECTIONS, timed_sweep
from sweep import api
from sweep.dispatch import Table

TOKENS = (1, 4, 16)
JOB = ("routine=mm_bf16", "shapes=llama8b", f"tokens={list(TOKENS)}".replace(" ", ""))
SLOWED = "benchmarks.slowed:Slowed"
LAYERS = 8  # with weights of their own, so that none stays in the cache


def sweep(*arguments: object) -> int:
    return subprocess.run([sys.executable, "-m", "sweep", *map(str, arguments)], capture_output=True).returncode


def gate(folder: Path) -> None:
    def measured(name: str) -> Path:
        timed_sweep(*JOB, f"backend=[{SLOWED},triton]", out=folder / name, cache=folder / "cache")
        return folder / name

    runs = [measured(f"same{index}") for index in range(5)]
    alarms = [sweep("compare", *pair) for pair in itertools.combinations(runs, 2)]
    print(f"identical runs: {sum(map(bool, alarms))} alarms in {len(alarms)} pairs", flush=True)

    honest = api.read(runs[0]).filter(pc.field("backend") == SLOWED).to_pylist()
    os.environ["EXTRA_US"] = json.dumps({row["problem_id"]: 0.05 * row["time_us"] for row in honest})
    pairs = list(itertools.product(runs, [measured(f"slowed{index}") for index in range(2)]))
    # One case at a time, which is harder to notice than all of them.
    cases = ([f"--where={name}={row[name]}" for name in ("problem_id", "backend")] for row in honest)
    caught = [sweep("compare", *pair, *case) == 3 for pair, case in zip(itertools.cycle(pairs), cases)]
    print(f"a kernel slowed by 5%: caught on {sum(caught)} of {len(caught)} shapes", flush=True)


def chain(layers: list[dict[str, Callable]], x: torch.Tensor) -> torch.Tensor:
    """The outputs that are too wide are cut, where attention and the gate would be."""
    for layer in layers:
        x = layer["o"](layer["qkv"](x).flatten()[: x.numel()].view_as(x))
        x = layer["down"](layer["gate_up"](x).flatten()[: len(x) * LLAMA.intermediate].view(len(x), -1))
    return x


def layer_us(layers: list[dict[str, Callable]], x: torch.Tensor) -> Callable[[], float]:
    graph, (start, end) = torch.cuda.CUDAGraph(), (torch.cuda.Event(enable_timing=True) for _ in range(2))
    chain(layers, x)
    with torch.cuda.graph(graph):
        chain(layers, x)

    def sample() -> float:
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3 / len(layers)

    return sample


def dispatch(folder: Path) -> None:
    rows = timed_sweep(*JOB, "pdl=[false,true]", out=(run := folder / "exported"), cache=folder / "cache").rows
    sweep("export", run)
    table = Table(run / "dispatch.json")
    weights = [
        {p.label: (torch.randn(p.n, p.k, device="cuda") / p.k**0.5).bfloat16() for p in LLAMA.projections(1, 1)[:4]}
        for _ in range(LAYERS)
    ]
    theirs = [
        {label: lambda x, w=weight: torch.nn.functional.linear(x, w) for label, weight in each.items()}
        for each in weights
    ]
    for pdl, tokens in itertools.product((False, True), TOKENS):
        ours = [{label: table.linear(weight, pdl=pdl) for label, weight in each.items()} for each in weights]
        x = torch.randn(tokens, LLAMA.hidden, device="cuda").bfloat16()
        got, right = (chain(each[:1], x).float() for each in (ours, theirs))
        samplers = layer_us(ours, x), layer_us(theirs, x)
        mine, torchs = map(statistics.median, zip(*([each() for each in samplers] for _ in range(15)), strict=True))
        swept = [row for row in rows if (row["status"], row["m"], row["pdl"]) == ("ok", tokens, pdl)]
        predicted = sum(min(row["time_us"] for row in swept if row["label"] == label) for label in PROJECTIONS)
        print(
            f"M = {tokens}, {pdl=}: {mine:.1f} µs a layer, {torchs / mine:.3f}× F.linear, {mine / predicted:.3f} of "
            f"the report's time; relative difference {(got - right).norm() / right.norm():.1e}"
        )


if __name__ == "__main__":
    gate(Path(sys.argv[1]))
    with torch.no_grad():
        dispatch(Path(sys.argv[1]))
