import collections
import json
import random
import time

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sweep.backends import Backend, Unsupported
from sweep.job import Method
from sweep.measure.memory import Memory
from sweep.measure.rounds import promising, search
from sweep.problem import Contender
from tests.helpers import faulty, opened, problem, race, rows, sweep

TUNED, UNTUNED = Contender("x", True), Contender("x", False)


class Moody(Backend):
    def __init__(self, *moods, lying=("lies", "slowly lies")):
        self.moods, self.lying, self.prepared = moods, lying, set()

    def configs(self, problem, operands):
        return [{"mood": mood} for mood in self.moods]

    def prepare(self, problem, config, operands):
        mood = config["mood"]
        self.prepared.add(mood)
        if mood == "refuses":
            raise Unsupported("not today")
        if mood == "raises":
            raise ValueError("no such tile")

        kept = {}

        def call(a, out):
            time.sleep(0.04 if "slow" in mood else 0.015 if mood == "fair" else 0)
            right = (a.double() @ operands.b.double()).to(out.dtype)
            if "scribbles" in mood:
                a.zero_()
            if "rounds" in mood and not torch.equal(a, a.round()):
                return right.round()  # exact on integers
            if "caches" in mood:
                return kept.setdefault("answer", right).clone()
            return right * (2 if mood in self.lying else 1)

        return call


def tune(backend, **options):
    outcome = race(opened("cpu"), problem(), tuned=["x"], x=backend, **options)
    return outcome.results, {json.loads(trial.config)["mood"]: trial for trial in outcome.trials[TUNED]}


def mood_of(result):
    return result.status, json.loads(result.config)["mood"]


def test_tuning_keeps_the_right_candidate_and_records_every_one():
    results, trials = tune(Moody("slow", "lies", "slowly lies", "raises", "refuses", "good"))
    assert (mood_of(results[UNTUNED]), mood_of(results[TUNED])) == (("ok", "slow"), ("ok", "good"))
    assert [trial.status for trial in trials.values()] == ["ok", "wrong", "wrong", "error", "unsupported", "ok"]


def test_the_best_of_many_candidates_comes_through_the_heats(monkeypatch):
    monkeypatch.setattr("sweep.measure.team.HEAT", 2)
    results, trials = tune(Moody("slow", "slower", "good", "fair", "slowest", "raises", "slow again"))
    assert mood_of(results[TUNED]) == ("ok", "good")
    assert [mood for mood, trial in trials.items() if not trial.samples_us] == ["raises"]


def test_a_broken_default_costs_only_the_untuned_row():
    results, _ = tune(Moody("raises", "good"))
    assert (results[UNTUNED].verdict.reason, results[TUNED].status) == ("ValueError: no such tile", "ok")


@pytest.mark.parametrize("fault", ["rounds", "scribbles", "caches"])
def test_a_winner_that_fails_the_whole_check_gives_way_to_the_next(fault):
    results, trials = tune(Moody("slow", fault, "fair"))
    assert (mood_of(results[TUNED]), trials[fault].status, trials["slow"].status) == (("ok", "fair"), "wrong", "ok")


def test_a_grid_whose_every_point_fails_gives_a_failed_row(tmp_path):
    backend = faulty("Candidates"), "+configs.Candidates.is=[uncompilable,raises]"
    done = sweep("mnk=8x16x32", *backend, "device=cpu", "out=run", cwd=tmp_path)
    assert (done.returncode, [row["reason"] for row in rows(tmp_path / "run")]) == (
        3,
        ["SyntaxError: no such instruction"],
    )


def test_a_loser_gets_the_whole_check_only_in_an_exhaustive_search():
    moods = "good", "slowly rounds", "fair"
    assert tune(Moody(*moods))[1]["slowly rounds"].error_ratio is None
    results, trials = tune(Moody(*moods), method={"exhaustive": True})
    assert (mood_of(results[TUNED]), trials["slowly rounds"].status) == (("ok", "good"), "wrong")
    assert len(trials["fair"].samples_us) == len(results[TUNED].samples_us)


def test_a_remembered_winner_is_checked_and_timed_again_without_its_rivals(tmp_path):
    memory, moods = Memory(tmp_path, {"x": "here"}), ("slow", "fair", "refuses", "good")
    first, first_trials = tune(Moody(*moods), memory=memory)
    second, second_trials = tune(again := Moody(*moods), memory=memory)
    assert again.prepared == {"slow", "good"}
    assert (first[TUNED].remembered, second[TUNED].remembered, second[UNTUNED].remembered) == (False, True, False)
    assert first[TUNED].samples_us != second[TUNED].samples_us
    assert [(t.verdict, t.samples_us) for t in first_trials.values()] == [
        (t.verdict, t.samples_us) for t in second_trials.values()
    ]

    gone_bad, trials = tune(Moody(*moods, lying=["good"]), memory=memory)
    assert (mood_of(gone_bad[TUNED]), gone_bad[TUNED].remembered) == (("ok", "fair"), False)
    assert trials["good"].status == "wrong"


@pytest.mark.parametrize(
    ("first", "second", "conditions"),
    [
        (("fair", "good"), ("fair", "good"), "elsewhere"),
        (("fair", "good"), ("fair", "good", "slow"), "here"),
        (("raises", "good"), ("raises", "good"), "here"),
    ],
    ids=["other conditions", "other candidates", "a failure"],
)
def test_what_is_searched_again(tmp_path, first, second, conditions):
    tune(Moody(*first), memory=Memory(tmp_path, {"x": "here"}))
    assert not tune(Moody(*second), memory=Memory(tmp_path, {"x": conditions}))[0][TUNED].remembered


def test_the_command_remembers_until_the_source_changes_or_it_is_told_not_to(tmp_path):
    source = (
        "from sweep.backends import Backend\n"
        "class Two(Backend):\n"
        "    def configs(self, problem, operands): return [{'way': 1}, {'way': 2}]\n"
        "    def prepare(self, problem, config, operands): return lambda a, out: a @ operands.b\n"
    )

    def remembered(out, *keys, edit=""):
        (tmp_path / "mine.py").write_text(source + edit)
        keys = "mnk=8x16x32", "backend=mine.py:Two", "autotune=true", "device=cpu", f"out={out}", *keys
        done = sweep(*keys, cwd=tmp_path, env={"SWEEP_CACHE_DIR": str(tmp_path / "cache")})
        flags = {row["remembered"] for table in ("results", "trials") for row in rows(tmp_path / out, table)}
        assert flags == {"earlier search" in done.stdout}
        return flags.pop()

    found = remembered("a"), remembered("b"), remembered("c", "tuning.remember=false"), remembered("d", edit="# new")
    assert found == (False, True, False, False)


def test_a_search_samples_the_hopeless_once():
    counts = collections.Counter()
    best, _ = search([30.0, 10.05, 10.0], lambda time_us: counts.update([time_us]) or time_us, Method())
    assert (best, counts[30.0]) == (10.0, 1)
    assert counts[10.05] > 1


@given(st.lists(st.floats(10, 40), min_size=1, max_size=60), st.integers(0, 99))
def test_a_search_ends_within_the_noise_of_the_best(times, seed):
    chance = random.Random(seed)
    best, _ = search(times, lambda time_us: time_us * chance.uniform(1, 1.02), Method(seed))
    assert best <= 1.02 * min(times)


def test_one_call_drops_only_those_who_are_surely_behind():
    assert promising({"quick": (0.9, 1.0), "was compiling": (0.0, 50.0), "slow": (2.0, 2.1)}) == [
        "quick",
        "was compiling",
    ]
