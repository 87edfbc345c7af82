"""Run by test_on_gpu.py under compute-sanitizer: each kernel, on sizes that end inside a tile.

Its arguments are kernels to leave out.
"""

import sys

import torch

from sweep.kernels import KernelConfig, matmul

ANY_SIZE = [
    KernelConfig("vector", 2, 4, 256, 4, 1),
    KernelConfig("direct", 16, 32, 256, 4, 1),
    KernelConfig("few", 8, 16, 128, 2, 3, slices=2),
    KernelConfig("few", 16, 64, 64, 4, 3, split_k=3),
]
TMA = [
    KernelConfig("many", 64, 64, 64, 4, 3),
    KernelConfig("wide", 16, 64, 64, 4, 3, split_k=3),
    KernelConfig("wide", 128, 160, 64, 8, 3),
]
SCALAR = [KernelConfig("scalar", 64, 128, 32, 4, 3, split_k=2), KernelConfig("scalar", 128, 128, 32, 8, 2)]
CASES = [
    ((21, 67, 517), torch.bfloat16, ANY_SIZE),
    ((131, 200, 336), torch.bfloat16, ANY_SIZE + TMA),
    ((21, 67, 320), torch.bfloat16, [KernelConfig("thin", 16, 48, 256, 4, 3)]),
    ((21, 67, 517), torch.float32, SCALAR),
    ((131, 200, 336), torch.float32, SCALAR),
]

if __name__ == "__main__":
    torch.manual_seed(0)
    for (m, n, k), dtype, configs in CASES:
        a, b, bias = (torch.randint(-4, 4, size).to(dtype) for size in ((2, m, k), (2, n, k), (n,)))
        expected = (a.double() @ b.double().mT + bias).to(dtype)
        for config in (each for each in configs if each.kernel not in sys.argv[1:]):
            assert torch.equal(matmul(a.cuda(), b.cuda().mT, bias.cuda(), config=config).cpu(), expected), config
