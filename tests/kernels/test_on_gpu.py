import shutil
import subprocess
import sys

import pytest
import torch

from sweep.backends.triton_matmul import TritonBackend
from sweep.kernels import KernelConfig, matmul
from sweep.kernels.choose import candidates
from sweep.kernels.dense import describe
from sweep.kernels.launch import card_of
from sweep.problem import Contender
from tests.helpers import environment, opened, problem, race

pytestmark = pytest.mark.gpu

# batch, m, n, k: one for each kernel and each way of being ragged
SIZES = [
    (None, 1, 2050, 4112),
    (2, 7, 1000, 1040),
    (None, 16, 96, 8192),
    (3, 136, 520, 328),
    (None, 131, 67, 1),
    (2, 65, 129, 517),
]


def every_candidate(what):
    outcome = race(opened("cuda"), what, tuned=["triton"], method={"exhaustive": True}, triton=TritonBackend())
    trials = outcome.trials.get(Contender("triton", True))
    assert trials, outcome.results
    return [(what, trial.config, trial.verdict) for trial in trials if trial.verdict]


@pytest.mark.parametrize(
    ("dtype", "out", "layout", "bias"),
    [
        ("bf16", None, "nt", True),
        ("bf16", "fp32", "nn", False),
        ("fp16", None, "tn", True),
        ("fp16", "bf16", "tt", False),
        ("tf32", None, "nt", False),
        ("tf32", None, "tn", True),
        ("fp32", None, "nt", True),
        ("fp32", None, "nn", False),
        ("fp32", "bf16", "tt", False),
    ],
)
def test_every_candidate_is_right(dtype, out, layout, bias):
    failures = [every_candidate(problem(m, n, k, dtype, out, layout, batch, bias)) for batch, m, n, k in SIZES]
    assert not any(failures), failures


@pytest.mark.parametrize(("dtype", "layout"), [("bf16", "nt"), ("fp16", "nn")])
def test_every_candidate_is_right_with_fp32_activations(dtype, layout):
    failures = [every_candidate(problem(m, n, k, dtype, None, layout, batch, act="fp32")) for batch, m, n, k in SIZES]
    assert not any(failures), failures


@pytest.mark.parametrize(
    "what",
    [
        problem(1, 66_000, 32_768),
        problem(16, 66_000, 32_768, layout="nn"),
        problem(66_000, 16, 32_768, layout="tn"),
        problem(47_000, 47_000, 16),
        problem(8, 4096, 4096, batch=130),
        problem(17, 66_000, 32_768, "fp32", layout="nn"),
    ],
    ids=["B", "B along K", "A", "C", "batch", "fp32"],
)
def test_offsets_past_2_to_the_31(what):
    assert not every_candidate(what)


@pytest.mark.parametrize("k", [11_528, 65_536])
@pytest.mark.parametrize("dtype", ["bf16", "tf32", "fp32"])
def test_long_sums_are_within_the_bounds(dtype, k):
    assert not every_candidate(problem(128, 128, k, dtype, "fp32"))


@pytest.mark.parametrize(
    "tile", [(8, 64), (104, 64), (64, 96), (64, 256), (208, 128), (128, 224), (192, 256), (288, 128)]
)
@pytest.mark.parametrize("split", [1, 3])
def test_wide_tiles_over_several_ragged_waves(tile, split):
    torch.manual_seed(0)
    config = KernelConfig("wide", *tile, 64, 4 if 64 in tile else 8, 3, split)
    for m, n, out, pdl in [(1203, 4104, torch.float32, False), (5, 24, torch.bfloat16, True)]:
        a, b, bias = (torch.randint(-4, 4, size, device="cuda").bfloat16() for size in ((2, m, 328), (2, n, 328), (n,)))
        expected = (a.double() @ b.double().mT + bias).to(out)
        assert torch.equal(matmul(a, b.mT, bias, out=torch.empty_like(expected), pdl=pdl, config=config), expected)


@pytest.mark.parametrize("k", [64, 128, 192])
@pytest.mark.parametrize("pdl", [False, True])
def test_wide_sums_no_longer_than_the_loads_that_start_early(k, pdl):
    torch.manual_seed(0)
    a, b = (torch.randint(-4, 4, (rows, k), device="cuda").bfloat16() for rows in (300, 4104))
    result = matmul(a, b.T, pdl=pdl, config=KernelConfig("wide", 32, 64, 64, 4, 2))
    assert torch.equal(result, (a.double() @ b.double().T).bfloat16())


@pytest.mark.parametrize(
    "options", [{"pdl": True, "bias": True}, {"dtype": "fp16"}, {"act": "fp32"}, {"dtype": "fp16", "act": "fp32"}]
)
def test_every_candidate_is_right_where_thin_is_one(options):
    for batch, m, n in [(None, 3, 6001), (3, 13, 3000)]:
        assert not every_candidate(problem(m, n, 1216, batch=batch, **options))


@pytest.mark.parametrize("weights", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("k", [1024, 1040])
def test_an_infinite_fp32_activation_stays_infinite(weights, k):
    a = torch.ones(4, k, device="cuda")
    a[1, 5] = -torch.inf
    result = matmul(a, torch.ones(64, k, device="cuda", dtype=weights).T)
    assert torch.equal(result, a.sum(1, keepdim=True).expand(-1, 64))


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer")
# Where warps have roles, racecheck objects to the byte by which Triton's own code hands them out.
@pytest.mark.parametrize(("tool", "left_out"), [("memcheck", []), ("racecheck", ["wide", "thin"])])
def test_the_sanitizer_finds_nothing_on_ragged_sizes(tool, left_out):
    command = [
        "compute-sanitizer",
        f"--tool={tool}",
        "--error-exitcode=1",
        sys.executable,
        "-m",
        "tests.kernels.ragged",
    ]
    # Without the allocator's cache, every tensor has bounds of its own.
    exact = environment(PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    done = subprocess.run([*command, *left_out], env=exact, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


def test_views_and_a_shared_weight():
    torch.manual_seed(0)
    a = torch.randint(-4, 4, (3, 40, 200), device="cuda").bfloat16()[:, 1::2, 3:131]
    b = torch.randint(-4, 4, (128, 72), device="cuda").bfloat16().expand(3, -1, -1)
    assert torch.equal(matmul(a, b), (a.double() @ b.double()).bfloat16())


@pytest.mark.parametrize("tokens", [1, 40])
def test_query_heads_share_their_keys(tokens):
    torch.manual_seed(0)
    queries, keys = (torch.randint(-4, 4, size, device="cuda").bfloat16() for size in ((8, tokens, 128), (2, 520, 128)))
    expected = queries.double() @ keys.double().repeat_interleave(4, 0).mT
    assert torch.equal(matmul(queries, keys.mT), expected.bfloat16())


@pytest.mark.parametrize("m", [1, 8, 304])
def test_a_kept_plan_serves_other_tensors_and_other_streams(m):
    torch.manual_seed(0)
    for offset, stream in [(0, None), (0, torch.cuda.Stream()), (1, None)]:  # the last is not aligned
        with torch.cuda.stream(stream):
            flat = torch.randint(-4, 4, (m * 2048 + 1,), device="cuda").bfloat16()
            a, b = flat[offset:][: m * 2048].view(m, -1), torch.randint(-4, 4, (96, 2048), device="cuda").bfloat16().T
            assert torch.equal(matmul(a, b), (a.double() @ b.double()).bfloat16())


@pytest.mark.parametrize("m", [1, 8, 300])
def test_a_chain_under_pdl_equals_one_without(m):
    torch.manual_seed(0)
    weight = (torch.randn(2048, 2048, device="cuda") / 45).bfloat16().T
    first = torch.randn(m, 2048, device="cuda").bfloat16()

    def chain(pdl, config):
        x = first
        for _ in range(20):
            x = matmul(x, weight, pdl=pdl, config=config)
        return x

    # Pinned, since `pdl` may change the default, and with it the order of summation.
    default = candidates(describe(first, weight, first, tf32=False, pdl=True), card_of(first.device))[0]
    others = ("few", 16, 64, 64, 4, 4, 4), ("wide", 16, 64, 128, 4, 4), ("direct", 8, 16, 512, 8, 1)
    for config in (default, *(KernelConfig(*each) for each in others)):
        expected, graph = chain(False, config), torch.cuda.CUDAGraph()
        chain(True, config)
        with torch.cuda.graph(graph):
            result = chain(True, config)
        graph.replay()
        assert torch.equal(result, expected)
