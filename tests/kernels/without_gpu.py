"""Run by test_without_gpu.py in a process of its own: Triton chooses its mode and its driver once."""

import itertools
import random
import sys

import torch
import triton

from sweep.backends.triton_ahead import NoGpu, placeholders
from sweep.kernels import KernelConfig, matmul
from sweep.kernels.choose import WIDE_TILES, ranked_tiles
from sweep.kernels.config import Card
from sweep.kernels.launch import describe, schedule
from tests.helpers import problem

CARDS = {
    80: Card(80, 108, 163 << 10),
    89: Card(89, 128, 99 << 10),
    90: Card(90, 132, 227 << 10),
    100: Card(100, 148, 227 << 10),
}


def laid_out(x, letter):
    return x.mT.contiguous().mT if letter == "t" else x


def interpret():
    """The interpreter has no bf16 arithmetic, so that type is left to the GPU tests."""
    configs = [
        None,
        KernelConfig("vector", 2, 8, 32, 4, 1),
        KernelConfig("few", 16, 32, 32, 4, 3),
        KernelConfig("few", 8, 16, 64, 4, 3, slices=4),
        KernelConfig("few", 16, 16, 16, 4, 3, split_k=3),
        KernelConfig("many", 64, 32, 32, 4, 3),
        KernelConfig("many", 16, 32, 16, 4, 3, split_k=3),
    ]
    chance, checked = random.Random(0), 0
    torch.manual_seed(0)
    for config, layout, dtype in itertools.product(configs, ("nt", "nn", "tn", "tt"), (torch.float16, torch.float32)):
        step = 8 if config and config.kernel == "many" else 1
        m, n = (step * chance.randint(1, top // step) for top in (12 if config == configs[1] else 150, 70))
        k = step * chance.randint(40 // step, 130 // step) if config else chance.choice([1, 2, 48])
        batch = chance.choice([(), (1,), (3,)])
        a, b, bias = (torch.randint(-9, 9, shape).to(dtype) for shape in ((*batch, m, k), (*batch, k, n), (n,)))
        bias = chance.choice([bias, None])
        expected = (a.double() @ b.double() + (0 if bias is None else bias)).to(chance.choice([dtype, torch.float32]))
        out = torch.full_like(expected, torch.nan)
        matmul(laid_out(a, layout[0]), laid_out(b, layout[1]), bias, out=out, config=config)
        assert torch.equal(out, expected), (config, layout, dtype, batch, m, n, k)
        checked += 1

    # More tile rows than one band holds, and a last band of three.
    a, b = (torch.randint(-9, 9, shape).half() for shape in ((2, 11 * 16 - 3, 40), (2, 40, 45)))
    assert torch.equal(matmul(a, b, config=configs[4]), (a.double() @ b.double()).half())
    checked += 1

    # fp32 activations, with more bits than fp16 or tf32 hold; and weights that several entries share.
    for config, shared in itertools.product(configs[:4], ("grouped", "expanded", "with gaps")):
        a, b = torch.randint(-(2**14), 2**14, (6, 5, 40)).float(), torch.randint(-9, 9, (2, 40, 24)).half()
        a, b = a[:, :4] if shared == "with gaps" else a, b[:1].expand(6, -1, -1) if shared == "expanded" else b
        expected = a.double() @ b.double().repeat_interleave(6 // len(b), 0)
        assert torch.equal(matmul(a, b, config=config), expected.float()), (config, shared)
        checked += 1
    return checked


def check_compiles(what, config, card):
    operands = placeholders(what)
    plan = schedule(*operands, what.dtype == "tf32", what.pdl, config, card)
    for launch in plan.launches:
        assert launch.compile(plan.tensors(*operands)).metadata.shared <= card.shared_bytes, (what, config)


def build(arch):
    """Default configs must compile, and fit the card's shared memory."""
    triton.runtime.driver.set_active(NoGpu(arch))
    card, checked = CARDS[arch], 0
    sizes = [(1, 4096, 4096), (4, 4096, 4096), (16, 128, 8192), (96, 4096, 4096), (2048, 4096, 2048), (33, 517, 129)]
    kinds = [("bf16", "nt"), ("fp16", "tn"), ("tf32", "nt"), ("fp32", "nn"), ("bf16", "nt", "fp32")]
    for size, (dtype, layout, *act) in itertools.product(sizes, kinds):
        check_compiles(problem(*size, dtype, layout=layout, bias=True, pdl=arch >= 90, act=act and act[0]), None, card)
        checked += 1
    return checked


def build_wide():
    """Every tile that can be a candidate, by turns with each option."""
    triton.runtime.driver.set_active(NoGpu(90))
    options = itertools.cycle([{}, {"bias": True, "out": "fp32"}, {"dtype": "fp16", "pdl": True, "batch": 2}])
    for tile, option in zip(WIDE_TILES, options, strict=False):
        what = problem(tile[0], 4096, 4096, **option)
        a, b, _, out = placeholders(what)
        menu = ranked_tiles(describe(a, b, out, False), CARDS[90])
        config = next(each for each in menu if (each.kernel, each.block_m, each.block_n) == ("wide", *tile))
        check_compiles(what, config, CARDS[90])
    return len(WIDE_TILES)


if __name__ == "__main__":
    print({"interpret": interpret, "wide": build_wide}.get(sys.argv[1], lambda: build(int(sys.argv[1])))())
