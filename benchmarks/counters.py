"""Nsight Compute's counters for our default kernels and cuBLAS's, on one shape of each kind.

python -m benchmarks.counters
"""

import csv
import itertools
import subprocess
import sys

import torch

from sweep.kernels import grouped_matmul, matmul, preshuffle, quantize
from sweep.routing import expert_rows

SHAPES = [(16, 4096, 4096), (16, 28672, 4096), (64, 4096, 14336), (200, 28672, 4096), (256, 4096, 14336), (4096,) * 3]
GROUPED = [(8, 512, 7168), (512, 512, 7168), (8, 7168, 256), (512, 7168, 256)]  # DeepSeek-V3's 256 experts at tp=8
METRICS = {
    "gpu__time_duration.sum": "ns",
    "dram__throughput.avg.pct_of_peak_sustained_elapsed": "% DRAM",
    "lts__throughput.avg.pct_of_peak_sustained_elapsed": "% L2",
    "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed": "% matrix units",
    "sm__inst_issued.avg.pct_of_peak_sustained_elapsed": "% issue slots",
    "lts__t_sectors_srcunit_tex_op_read.sum": "sectors from L2",
}


def products() -> None:
    for m, n, k in SHAPES:
        a, weight = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (m, n))
        with torch.cuda.profiler.profile():
            torch.mm(a, weight.T)
            matmul(a, weight.T)
    for m, n, k in GROUPED:
        a, weights = (torch.randn(size, device="cuda", dtype=torch.bfloat16) for size in ((m, k), (256, n, k)))
        b = preshuffle(quantize(weights.mT, "mxfp4", weight=True))
        offsets = torch.tensor([*itertools.accumulate(expert_rows(256, m, 8, "even"))], device="cuda").int()
        with torch.cuda.profiler.profile():
            grouped_matmul(a, b, offsets)


def main() -> None:
    # The profiler would otherwise lock the card's clocks.
    ncu = ["ncu", "--clock-control=none", "--profile-from-start=off", "--csv", "--page=raw", "--print-units=base"]
    command = [*ncu, f"--metrics={','.join(METRICS)}", sys.executable, "-m", "benchmarks.counters", "products"]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    _units, *kernels = csv.DictReader(line for line in lines if line.startswith('"'))
    print(f"cuBLAS, then ours, for each of {SHAPES}; then our grouped MXFP4 for each of {GROUPED}")
    for kernel in kernels:
        print(f"{kernel['Kernel Name'][:52]:52}", *(f"{kernel[name]} {unit};" for name, unit in METRICS.items()))


if __name__ == "__main__":
    products() if sys.argv[1:] else main()
