"""Hopper's kernels in the emulator, through the real adapter and all of the sweep's checks."""

import dataclasses

import pytest
import torch

from sweep.backends import triton_matmul
from sweep.kernels import KernelConfig, call, dense, matmul, preshuffle, quantize, scaled_matmul
from sweep.kernels.config import HOPPER_SHARED_BYTES, Card
from sweep.kernels.scaled import call as scaled_call
from sweep.kernels.scaled import elements
from tests.helpers import opened, problem, race, untuned
from tests.kernels.emulator import Kernel

CARD = Card(90, 3, HOPPER_SHARED_BYTES)  # so few SMs that each program takes several tiles


@pytest.fixture
def verdict(monkeypatch):
    for module in (call, scaled_call, triton_matmul):
        monkeypatch.setattr(module, "card_of", lambda _: CARD)
    for name in ("_widen", "_narrow"):
        monkeypatch.setattr(elements, name, Kernel(getattr(elements, name)))
    monkeypatch.setattr(call, "_compiled", lambda launch, _: Kernel(launch.kernel, **launch._options)[launch.programs,])
    monkeypatch.setattr("sweep.measure.rounds.MAX_ROUNDS", 1)

    def run(what, config):
        class Emulated(triton_matmul.TritonBackend):
            devices = ("cpu",)

            def configs(self, problem, operands):
                return [dataclasses.asdict(KernelConfig(*config))] if config else super().configs(problem, operands)

            def compile(self, *_):
                pass

        return untuned(race(opened("cpu"), what, method={"cache": "warm"}, it=Emulated()))["it"].verdict

    yield run
    call.plans.clear()


def grouped(m, n, k, dtype, experts, **options):
    return problem(m, n, k, dtype, batch=experts, routing="skewed", **options)


CASES = [
    (problem(13, 100, 1216, "mxfp4", bias=True), ("thin", 16, 48, 256, 4, 2)),
    (problem(19, 40, 640, "nvfp4", act="fp16", batch=2, pdl=True), ("thin", 8, 32, 512, 8, 3)),
    (problem(3, 33, 576, "fp4", out="fp4", bias=True), ("thin", 8, 16, 256, 4, 2, 2)),
    (problem(5, 70, 192, "mxfp4", act="fp16", out="fp32"), None),
    (problem(11, 200, 1152, "fp8_block", batch=2, pdl=True), ("thin", 8, 48, 512, 4, 2)),
    (problem(9, 50, 640, "fp8_row", preshuffle=False, bias=True), ("thin", 16, 16, 512, 4, 2)),
    (problem(70, 200, 320, "mxfp4", batch=2, bias=True), ("broad", 32, 128, 128, 8, 2)),
    (problem(150, 136, 192, "nvfp4", act="nvfp4", out="fp32"), ("broad", 128, 256, 64, 8, 2, 2)),
    (problem(20, 67, 128, "nvfp4", layout="tn"), ("broad", 16, 64, 64, 4, 3)),
    (problem(300, 200, 384, "fp8_block", bias=True), ("broad", 256, 128, 128, 8, 2)),
    (problem(70, 131, 640, "fp8_block", preshuffle=False, batch=2), ("broad", 64, 32, 256, 4, 2, 2)),
    (problem(20, 264, 384, "fp8_block", quantize_act=True), ("broad", 16, 256, 256, 8, 2)),
    (problem(130, 72, 256, "fp8_row", batch=2, pdl=True), ("broad", 128, 64, 128, 8, 2)),
    (problem(20, 72, 256, "fp8", fast_accum=True), ("broad", 32, 128, 128, 4, 2)),
    (problem(20, 72, 201, "nvfp4", act="mxfp4", layout="tn"), None),
    (grouped(50, 40, 320, "bf16", 40, pdl=True), ("thin", 8, 32, 256, 4, 2)),
    (grouped(300, 264, 128, "fp16", 3), ("broad", 128, 256, 64, 8, 2)),
    (grouped(30, 130, 256, "fp8_block", 9), ("broad", 8, 128, 256, 8, 2)),
    (grouped(30, 70, 128, "mxfp4", 9), ("broad", 16, 64, 128, 4, 2)),
    (grouped(2, 40, 256, "mxfp4", 8), None),
    (grouped(30, 70, 100, "bf16", 9, layout="nn"), None),
    (problem(150, 136, 328, batch=2, bias=True), ("wide", 128, 96, 64, 8, 3)),
    (problem(20, 136, 328, pdl=True), ("wide", 24, 64, 64, 4, 2, 2)),
    (problem(11, 40, 300, act="fp32", bias=True), ("direct", 8, 16, 128, 4, 1)),
    (problem(70, 131, 133, "fp32", batch=2, bias=True), ("scalar", 64, 128, 32, 4, 3)),
    (problem(40, 67, 290, "fp32", layout="tn", pdl=True), ("scalar", 32, 64, 32, 4, 3, 4)),
    (problem(11, 70, 1088, batch=2, bias=True, pdl=True), None),
    (problem(11, 70, 576, act="fp32", bias=True), ("thin", 8, 48, 256, 4, 3)),
    (problem(5, 40, 576, "fp16", act="fp32"), ("thin", 8, 16, 256, 4, 2, 2)),
    (problem(1, 133, 640, "fp8_block", batch=2, bias=True), ("vector", 1, 8, 512, 1, 1)),
    (problem(2, 13, 384, "fp8_row", preshuffle=False), ("vector", 1, 4, 1024, 2, 1)),
]


@pytest.mark.parametrize(("what", "config"), CASES)
def test_it_is_right(verdict, what, config):
    assert verdict(what, config) is None


@pytest.mark.usefixtures("verdict")
def test_rows_that_end_within_16_bytes_are_not_stored_by_tma():
    a, b, wider = torch.ones(20, 256).bfloat16(), torch.ones(256, 67), torch.zeros(20, 72).bfloat16()
    assert not dense.describe(a, b.T.bfloat16().contiguous().T, wider[:, :67], False).suits_tma
    config = KernelConfig("broad", 32, 64, 64, 4, 2, 2)
    scaled_matmul(a, preshuffle(quantize(b, "mxfp4", weight=True)), out=wider[:, :67], config=config)
    assert wider.tolist() == [[256] * 67 + [0] * 5] * 20


@pytest.mark.usefixtures("verdict")
def test_thin_takes_shared_weights_and_views():
    torch.manual_seed(0)
    a, b = (torch.randint(-4, 4, size).bfloat16() for size in ((4, 3, 1152), (2, 40, 1152)))
    a, b, wider = a[..., 64:1088], b[..., :1024].mT, torch.zeros(4, 3, 43)
    matmul(a, b, out=wider[..., 1:41], config=KernelConfig("thin", 8, 32, 256, 4, 3))
    expected = a.double() @ b.double().repeat_interleave(2, 0)
    assert torch.equal(wider, torch.nn.functional.pad(expected, (1, 2)).float())
