import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents

from sweep.formats import FP4, FP8
from sweep.formats.codec import allocator, assemble
from sweep.kernels import KernelConfig, grouped_matmul, preshuffle, quantize, scaled_matmul
from sweep.kernels.scaled.elements import quantize_into
from tests.helpers import problem
from tests.kernels.test_on_gpu import every_candidate

pytestmark = pytest.mark.gpu

# batch, m, n, k
SIZES = [(None, 1, 2050, 4224), (2, 13, 1000, 640), (3, 136, 520, 1152), (None, 700, 2568, 384), (2, 65, 129, 517)]
KINDS = {
    "fp8": {"bias": True},
    "fp8, fast": {"fast_accum": True, "preshuffle": False},
    "fp8_row": {"out": "fp32", "pdl": True},
    "fp8_block": {},
    "fp8_block, as stored": {"preshuffle": False, "bias": True, "pdl": True, "out": "fp16"},
    "fp8_block, quantising": {"quantize_act": True, "layout": "tn"},
    "mxfp4": {"bias": True},
    "mxfp4, fp16": {"act": "fp16", "pdl": True},
    "mxfp4, both": {"act": "mxfp4", "out": "fp32", "quantize_act": True},
    "nvfp4": {"out": "fp32"},
    "nvfp4, as stored": {"act": "fp16", "preshuffle": False, "layout": "nn"},
    "nvfp4, both": {"act": "nvfp4", "pdl": True},
    "fp4": {"out": "fp4"},
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_candidate_is_right(kind):
    problems = [problem(m, n, k, kind.partition(",")[0], batch=batch, **KINDS[kind]) for batch, m, n, k in SIZES]
    failures = [each for what in problems for each in every_candidate(what)]
    assert not failures, failures


@pytest.mark.parametrize("name", ["bf16", "fp8_block", "mxfp4"])
@pytest.mark.parametrize(
    ("experts", "m", "n", "k"),
    [(8, 2, 1000, 1152), (256, 300, 520, 256), (1000, 90, 72, 128), (5, 1500, 776, 640), (3, 50, 67, 131)],
)
def test_every_grouped_candidate_is_right(name, experts, m, n, k):
    assert not every_candidate(problem(m, n, k, name, batch=experts, routing="skewed", pdl=experts == 8))


def test_a_graph_follows_new_routing():
    torch.manual_seed(0)
    a, b = (torch.randint(-4, 4, size, device="cuda").bfloat16() for size in ((40, 256), (4, 136, 256)))
    offsets, graph = torch.tensor([10, 20, 30, 40], device="cuda", dtype=torch.int32), torch.cuda.CUDAGraph()
    out = grouped_matmul(a, b.mT, offsets)
    with torch.cuda.graph(graph):
        grouped_matmul(a, b.mT, offsets, out=out)
    offsets.copy_(torch.tensor([0, 39, 39, 40]))
    graph.replay()
    assert torch.equal(
        out, torch.cat([a[:39].double() @ b[1].double().T, a[39:].double() @ b[3].double().T]).bfloat16()
    )


@triton.jit
def route_late(offsets, counter):
    gdc_launch_dependents()
    for _ in range(2000):
        tl.atomic_add(counter, 1)
    tl.store(offsets + tl.arange(0, 4), 10 + 10 * tl.arange(0, 4))


def test_pdl_waits_for_the_routing():
    torch.manual_seed(0)
    a, b = (torch.randint(-4, 4, size, device="cuda").bfloat16() for size in ((40, 256), (4, 136, 256)))
    offsets, counter = (torch.zeros(4, device="cuda", dtype=torch.int32) for _ in range(2))
    expected = (a.view(4, 10, 256).double() @ b.mT.double()).flatten(0, 1).bfloat16()
    for _ in range(3):  # the first compiles, so nothing overlaps
        out = torch.zeros_like(expected)
        route_late[(1,)](offsets.zero_(), counter)
        assert torch.equal(grouped_matmul(a, b.mT, offsets, out=out, pdl=True), expected)


@pytest.mark.parametrize("name", ["fp8_block", "mxfp4"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_offsets_past_2_to_the_31(name, shuffled):
    assert not every_candidate(problem(8, 136_000, 32_768, name, preshuffle=shuffled))


@pytest.mark.parametrize("name", FP8 + FP4)
def test_the_quantiser_gives_the_codecs_bits(name):
    torch.manual_seed(0)
    for shape in ((5, 4096), (2, 3, 20_001)):
        x = (torch.randn(shape) * 2.0 ** torch.randint(-9, 4, (*shape[:-1], 1))).bfloat16()
        x[..., 128:256] = 0
        expected, target = quantize(x, name), assemble(name, shape, False, False, allocator("cuda"))
        if target.tensor_scale is not None:
            target.tensor_scale.copy_(expected.tensor_scale)
        quantize_into(x.cuda(), target)
        assert torch.equal(target.data.cpu().view(torch.uint8), expected.data.view(torch.uint8))
        assert torch.equal(target.decode().cpu(), expected.decode())


@pytest.mark.parametrize("exponent", [-100, 0, 100])
@pytest.mark.parametrize("m", [4, 128])
def test_mxfp4_scales_of_any_size_survive_the_preshuffle(exponent, m):
    torch.manual_seed(0)
    sizes = exponent + torch.randint(-20, 20, (1, 128))
    b = quantize((torch.randn(128, 128) * 2.0**sizes).cuda(), "mxfp4", weight=True)
    a = torch.eye(128, device="cuda", dtype=torch.bfloat16)[:m]
    assert torch.equal(scaled_matmul(a, preshuffle(b)), b.decode(torch.bfloat16)[:m])


@pytest.mark.parametrize("name", ["fp8_block", "mxfp4"])
@pytest.mark.parametrize("m", [8, 300])
def test_a_chain_under_pdl_equals_one_without(name, m):
    torch.manual_seed(0)
    weight = preshuffle(quantize(torch.randn(2048, 2048, device="cuda") / 45, name, weight=True))
    first, depth = torch.randn(m, 2048, device="cuda").bfloat16(), 1024 if name in FP8 else 512
    config = KernelConfig("thin", 8, 32, depth, 8, 2) if m == 8 else KernelConfig("broad", 64, 64, 128, 4, 4, 2)

    def chain(pdl):
        x = first
        for _ in range(20):
            if name in FP8:
                x = quantize_into(x, assemble(name, x.shape, False, False, allocator("cuda")), pdl=pdl)
            x = scaled_matmul(x, weight, pdl=pdl, config=config)
        return x

    expected, graph = chain(False), torch.cuda.CUDAGraph()
    chain(True)
    with torch.cuda.graph(graph):
        result = chain(True)
    graph.replay()
    assert torch.equal(result, expected)
