"""Nsight Compute's counters for our default kernels and cuBLAS's, on one shape of each kind.

python -m benchmarks.counters
"""

import csv
import itertools
import subprocess
import sys
from collections.abc import Callable

import torch

from sweep.kernels import grouped_matmul, matmul, preshuffle, quantize, scaled_matmul
from sweep.routing import expert_rows

SHAPES = [(16, 4096, 4096), (16, 28672, 4096), (64, 4096, 14336), (200, 28672, 4096), (400, 4096, 4096), (4096,) * 3]
ATTENTION = [(m, n, k) for n, k in ((4096, 128), (128, 4096)) for m in (4, 64)]  # with a batch of 8
DECODE = [(4, 4096, 4096), (16, 4096, 4096), (16, 28672, 4096)]
GROUPED = [(8, 512, 7168), (512, 512, 7168), (8, 7168, 256), (512, 7168, 256)]  # DeepSeek-V3's 256 experts at tp=8
MARK = "spin_kernel"
METRICS = {
    "gpu__time_duration.sum": "ns",
    "dram__throughput.avg.pct_of_peak_sustained_elapsed": "% DRAM",
    "lts__throughput.avg.pct_of_peak_sustained_elapsed": "% L2",
    "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed": "% matrix units",
    "sm__inst_issued.avg.pct_of_peak_sustained_elapsed": "% issue slots",
    "lts__t_sectors_srcunit_tex_op_read.sum": "sectors from L2",
}


def normal(*size: int) -> torch.Tensor:
    return torch.randn(size, device="cuda", dtype=torch.bfloat16)


def profiled(label: str, function: Callable, *operands: object) -> None:
    with torch.cuda.profiler.profile():
        function(*operands)
        torch.cuda._sleep(1)  # a kernel that marks the end of the call's
    print(f"# {label}")


def products() -> None:
    for *batch, m, n, k in SHAPES + [(8, *shape) for shape in ATTENTION]:
        operands = normal(*batch, m, k), normal(*batch, n, k).mT
        for name, function in (("cuBLAS", torch.matmul), ("ours", matmul)):
            profiled(f"{name} {(*batch, m, n, k)}", function, *operands)
    for m, n, k in DECODE:
        a, b = normal(m, k), normal(n, k).T
        profiled(f"fp32 activations {m, n, k}", matmul, a.float(), b)
        for name, left in (("fp8_block", quantize(a, "fp8_block")), ("mxfp4", a)):
            profiled(f"{name} {m, n, k}", scaled_matmul, left, preshuffle(quantize(b, name, weight=True)))
    for m, n, k in GROUPED:
        b = preshuffle(quantize(normal(256, n, k).mT, "mxfp4", weight=True))
        offsets = torch.tensor([*itertools.accumulate(expert_rows(256, m, 8, "even"))], device="cuda").int()
        profiled(f"grouped mxfp4 {m, n, k}", grouped_matmul, normal(m, k), b, offsets)


def main() -> None:
    # The profiler would otherwise lock the card's clocks.
    ncu = ["ncu", "--clock-control=none", "--profile-from-start=off", "--csv", "--page=raw", "--print-units=base"]
    command = [*ncu, f"--metrics={','.join(METRICS)}", sys.executable, "-m", "benchmarks.counters", "products"]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    _units, *kernels = csv.DictReader(line for line in lines if line.startswith('"'))
    calls = (
        list(run) for mark, run in itertools.groupby(kernels, lambda each: MARK in each["Kernel Name"]) if not mark
    )
    for label, call in zip((line[2:] for line in lines if line.startswith("# ")), calls, strict=True):
        for kernel in call:
            figures = (f"{kernel[name]} {unit};" for name, unit in METRICS.items())
            print(f"{label:36} {kernel['Kernel Name'][:24]:24}", *figures)


if __name__ == "__main__":
    products() if sys.argv[1:] else main()
