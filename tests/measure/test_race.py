import pytest
import torch

from sweep.backends.torch_matmul import TorchBackend
from sweep.job import Method
from sweep.measure.rounds import MAX_ROUNDS, MIN_ROUNDS, interleave
from tests.helpers import opened, problem, race, untuned


def test_running_out_of_memory_is_told_from_other_errors(device):
    def greedy(a, b):
        return torch.empty(1 << 50, device=a.device)

    results = untuned(race(device, problem(), greedy=greedy, torch=TorchBackend()))
    assert (results["greedy"].status, results["torch"].status) == ("oom", "ok")


def test_a_shape_that_cannot_fit_is_refused_with_its_size(device):
    verdict = untuned(race(device, problem(1, 10**6, 10**6), torch=TorchBackend()))["torch"].verdict
    assert verdict.status == "oom"
    assert "(4,00" in verdict.reason  # two copies of 2 TB of weights


def test_a_slow_shape_is_skipped_and_names_the_key(device):
    verdict = untuned(race(device, problem(4096, 4096, 4096), max_call_s=1e-6, torch=TorchBackend()))["torch"].verdict
    assert verdict.status == "skipped"
    assert "raise max_call_s" in verdict.reason


@pytest.mark.parametrize(("layout", "a_strides", "b_strides"), [("nt", (7, 1), (1, 7)), ("tn", (1, 3), (5, 1))])
def test_a_function_sees_logical_shapes_with_the_layouts_strides(layout, a_strides, b_strides):
    seen = set()

    def spy(a, b):
        seen.add((a.shape, a.stride(), b.shape, b.stride()))
        return a @ b

    race(opened("cpu"), problem(3, 5, 7, layout=layout), spy=spy)
    assert seen == {((3, 7), a_strides, (7, 5), b_strides)}


def test_turns_come_in_mirrored_orders_and_stop_when_tight():
    turns = []
    samples = interleave("abc", lambda entry: turns.append(entry) or 10.0, Method())
    assert [len(each) for each in samples] == [MIN_ROUNDS] * 3
    rounds = [turns[i : i + 3] for i in range(0, len(turns), 3)]
    assert all(first == second[::-1] for first, second in zip(rounds[::2], rounds[1::2], strict=True))
    assert len({tuple(each) for each in rounds}) > 2


def test_noisy_samples_go_on_to_the_limit():
    values = iter(range(1, 1000))
    assert len(interleave("a", lambda _: next(values), Method(budget_s=60))[0]) == MAX_ROUNDS


@pytest.mark.gpu
def test_what_cannot_be_captured_is_timed_eagerly_and_says_so():
    def syncs(a, b):
        a.sum().item()
        torch.rand(1, device=a.device)
        return a @ b

    def elsewhere(a, b, out):
        with torch.cuda.stream(torch.cuda.default_stream()):
            torch.mm(a, b, out=out)

    results = untuned(race(opened("cuda"), problem(), syncs=syncs, elsewhere=elsewhere, torch=TorchBackend()))
    timers = {name: (result.status, result.timer) for name, result in results.items()}
    assert timers == {"syncs": ("ok", "eager"), "elsewhere": ("ok", "eager"), "torch": ("ok", "graph")}
    torch.cuda.empty_cache()  # fails if the allocator was left in capture mode
