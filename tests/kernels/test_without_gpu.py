import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import torch
import triton
from hypothesis import given
from hypothesis import strategies as st

from sweep.kernels import KernelConfig, grouped_matmul, matmul, quantize, scaled_matmul
from sweep.kernels.choose import candidates
from sweep.kernels.config import Card, Gemm
from sweep.kernels.dense import broken_rule
from sweep.kernels.tiles import inverse
from tests.helpers import environment

H100 = Card(90, 132, 227 << 10)


def in_own_process(*arguments, **changes):
    script = Path(__file__).with_name("without_gpu.py")
    done = subprocess.run(
        [sys.executable, script, *arguments], env=environment(**changes), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return int(done.stdout)


@pytest.mark.skipif(
    triton.__version__ < "3.7" and numpy.__version__ >= "2.4", reason="this Triton's interpreter needs an older NumPy"
)
@pytest.mark.parametrize(("kernels", "count"), [("interpret", 69), ("interpret_scaled", 12), ("interpret_grouped", 3)])
def test_every_kernel_is_right_in_the_interpreter(kernels, count):
    assert in_own_process(kernels, TRITON_INTERPRET="1") == count


@pytest.mark.parametrize("arch", ["80", "89", "90", "100"])
def test_default_configs_compile_and_fit(arch):
    assert in_own_process("build", arch) == 30


@pytest.mark.parametrize(("arch", "count"), [("80", 5), ("89", 9), ("90", 36), ("100", 9)])
def test_default_configs_for_quantised_and_grouped_products_compile_and_fit(arch, count):
    assert in_own_process("build_scaled", arch) == count


def test_every_wide_tile_compiles_and_fits():
    assert in_own_process("build_wide") > 20


@given(divisor=st.integers(1, 2**31 - 1) | st.integers(0, 30).map(lambda bit: 1 << bit), x=st.integers(0, 2**31 - 1))
def test_an_inverse_divides_exactly_and_never_causes_another_compile(divisor, x):
    word, top = inverse(divisor), 2**31 - 1
    assert word % 2 == 1
    assert 2**32 < word < 2**39
    for each in (x, top, top - top % divisor, top - top % divisor - 1):
        assert each * (word >> 7) >> (word >> 1 & 63) == each // divisor


@given(
    sizes=st.tuples(st.integers(1, 64), *[st.integers(1, 20) | st.integers(1, 200_000) | st.just(4096)] * 3),
    kind=st.sampled_from([(2, 2, False), (2, 4, False), (4, 4, False), (4, 4, True)]),
    strides=st.tuples(*[st.booleans()] * 3),
    mixed=st.booleans(),
    pdl_and_dense_rows=st.tuples(*[st.booleans()] * 2),
    card=st.sampled_from([H100, Card(80, 108, 163 << 10), Card(86, 28, 99 << 10)]),
)
def test_every_product_has_valid_candidates(sizes, kind, strides, mixed, pdl_and_dense_rows, card):
    gemm = Gemm(*sizes, *kind, *strides, mixed and kind[0] == 2, *pdl_and_dense_rows)
    found = candidates(gemm, card)
    assert found
    assert [broken_rule(config, gemm, card) for config in found] == [None] * len(set(found))


@pytest.mark.parametrize(
    ("config", "rule"),
    [
        (KernelConfig("fast", 16, 16, 16, 4, 3), "kernel must be"),
        (KernelConfig("few", 24, 16, 16, 4, 3), "block_m must be a power of two"),
        (KernelConfig("few", 256, 256, 64, 4, 3), "registers"),
        (KernelConfig("many", 128, 256, 64, 8, 9), "shared memory"),
        (KernelConfig("wide", 96, 96, 64, 4, 3), "must be 64, 128 or 256"),
        (KernelConfig("wide", 120, 128, 64, 8, 3), "up to three powers of two"),
        (KernelConfig("direct", 8, 16, 128, 8, 1), "at least 32 for each warp"),
        (KernelConfig("direct", 16, 64, 4096, 4, 1), "a block of A and B"),
        (KernelConfig("few", 16, 16, 512, 4, 3, split_k=9), "split_k"),
        (KernelConfig("thin", 16, 32, 256, 4, 3), "dense rows"),
    ],
)
def test_a_broken_rule_is_named(config, rule):
    assert rule in broken_rule(config, Gemm(1, 64, 4096, 4096, 2, 2, False, True, True, True), H100)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.ones(2, 3), torch.ones(4, 5)), "cannot multiply"),
        ((torch.ones(2, 3).half(), torch.ones(3, 5)), "a must have b's type"),
        ((torch.ones(3, 2, 3), torch.ones(2, 3, 5)), "cannot multiply"),
        ((torch.ones(2, 3), torch.ones(3, 5), torch.ones(4)), "bias"),
        ((torch.ones(2, 3), torch.ones(3, 5)), "need a CUDA GPU"),
    ],
)
def test_bad_tensors_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        matmul(*arguments)


def test_an_output_that_overlaps_is_refused():
    a = torch.ones(3, 3)
    for out in (a, torch.ones(3).expand(3, 3)):
        with pytest.raises(ValueError, match="overlap"):
            matmul(a, a.clone(), out=out)
    with pytest.raises(ValueError, match="overlap"):
        scaled_matmul(a, quantize(a, "mxfp4", weight=True), out=a)
    with pytest.raises(ValueError, match="overlap"):
        grouped_matmul(a, torch.ones(1, 3, 3), torch.tensor([3], dtype=torch.int32), out=a)
