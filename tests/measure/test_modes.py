import pytest
import torch

from sweep.backends.torch_matmul import TorchBackend
from sweep.measure import arena
from sweep.measure.timers import WallTimer
from sweep.outcome import ClockState
from tests.helpers import opened, problem, race, rows, sweep, untuned


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_only_a_cold_cache_rotates_the_weights(device, cache):
    addresses = set()

    def spy(a, b):
        addresses.add(b.data_ptr())
        return a @ b

    result = untuned(race(device, problem(8, 128, 256), method={"cache": cache}, spy=spy))["spy"]
    assert (result.status, result.cache) == ("ok", cache)
    assert (len(addresses) == 2) == (cache == "warm")  # the probe's, and one copy


def test_a_problem_too_small_to_be_cold_says_so():
    assert untuned(race(opened("cpu"), problem(1, 2, 4), torch=TorchBackend()))["torch"].cache == "warm"


def test_sustained_load_runs_each_contender_before_its_sample(device, monkeypatch):
    monkeypatch.setattr(arena, "SUSTAIN_S", 0.02)
    seen, warm_ups, run_for = [], [], WallTimer.run_for

    def spy(timer, seconds):
        assert seconds == arena.SUSTAIN_S
        before = len(seen)
        run_for(timer, seconds)
        warm_ups.append(len(seen) - before)

    def samples(load):
        method = {"load": load, "launch": "eager", "budget_s": 1e-9}
        return untuned(race(device, problem(), method=method, f=lambda a, b: seen.append(0) or a @ b))["f"].samples_us

    monkeypatch.setattr(WallTimer, "run_for", spy)
    assert samples("rested")
    assert not warm_ups
    assert 0 < len(samples("sustained")) <= len(warm_ups)
    assert all(warm_ups)


def test_rounds_that_end_under_a_power_cap_are_taken_again_and_the_state_is_recorded(monkeypatch):
    device, rests = opened("cpu"), []
    states = iter([ClockState(1400, "power"), ClockState(1900, "heat")])
    monkeypatch.setattr(device, "clock", lambda: next(states))
    monkeypatch.setattr(device, "settle", rests.append)
    result = untuned(race(device, problem(), torch=TorchBackend()))["torch"]
    assert (rests, result.sm_clock_mhz, result.throttle) == ([1, 4], 1900, "heat")


@pytest.mark.gpu
@pytest.mark.parametrize("load", ["rested", "sustained"])
@pytest.mark.parametrize("launch", ["graph", "eager"])
def test_each_way_of_timing_is_recorded(launch, load):
    def cached(a, b, kept={}):  # noqa: B006
        return kept.setdefault(a.data_ptr(), torch.mm(a, b)).clone()

    method = {"launch": launch, "load": load}
    results = untuned(race(opened("cuda"), problem(16, 512, 512), method=method, torch=TorchBackend(), cached=cached))
    result = results["torch"]
    assert (result.status, result.timer, results["cached"].status) == ("ok", launch, "wrong")
    assert (result.host_us is not None, result.sm_clock_mhz > 0, bool(result.throttle)) == (
        launch == "eager",
        True,
        True,
    )


def test_the_keys_reach_the_rows_and_the_summary(tmp_path):
    keys = "timing.cache=warm", "timing.load=sustained", "order=given", "backend=torch", "device=cpu"
    done = sweep("mnk=[16x16x32,8x16x32,32x16x32]", *keys, "out=run", cwd=tmp_path)
    found = sorted(rows(tmp_path / "run"), key=lambda row: row["measured_at"])
    assert [(row["m"], row["cache"], row["load"]) for row in found] == [(m, "warm", "sustained") for m in (16, 8, 32)]
    assert "warm cache, sustained load" in done.stdout
