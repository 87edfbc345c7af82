"""Nsight Compute's counters for our default kernels and cuBLAS's, on one shape of each kind.

python -m benchmarks.counters
"""

import csv
import subprocess
import sys

import torch

from sweep.kernels import matmul

SHAPES = [(16, 4096, 4096), (16, 28672, 4096), (64, 4096, 14336), (200, 28672, 4096), (256, 4096, 14336), (4096,) * 3]
METRICS = {
    "gpu__time_duration.sum": "ns",
    "dram__throughput.avg.pct_of_peak_sustained_elapsed": "% DRAM",
    "lts__throughput.avg.pct_of_peak_sustained_elapsed": "% L2",
    "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed": "% matrix units",
    "lts__t_sectors_srcunit_tex_op_read.sum": "sectors from L2",
}


def products() -> None:
    for m, n, k in SHAPES:
        a, weight = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (m, n))
        with torch.cuda.profiler.profile():
            torch.mm(a, weight.T)
            matmul(a, weight.T)


def main() -> None:
    # The profiler would otherwise lock the card's clocks.
    ncu = ["ncu", "--clock-control=none", "--profile-from-start=off", "--csv", "--page=raw", "--print-units=base"]
    command = [*ncu, f"--metrics={','.join(METRICS)}", sys.executable, "-m", "benchmarks.counters", "products"]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    _units, *kernels = csv.DictReader(line for line in lines if line.startswith('"'))
    print(f"cuBLAS, then ours, for each of {SHAPES}")
    for kernel in kernels:
        print(f"{kernel['Kernel Name'][:52]:52}", *(f"{kernel[name]} {unit};" for name, unit in METRICS.items()))


if __name__ == "__main__":
    products() if sys.argv[1:] else main()
