import random
from pathlib import Path

import pyarrow as pa
import pytest

from sweep.outcome import Verdict
from sweep.problem import Contender, Usage
from sweep.report.rank import rank
from sweep.report.summary import print_summary
from sweep.store.schema import RESULTS
from tests.helpers import made_up, problem, worker_info


def table(*races):
    return pa.Table.from_pylist([row for race in races for row in race], RESULTS)


def tops(*races):
    return sorted(standing.top for standing in rank(table(*races)))


def steady(time_us):
    return [time_us] * 8


def test_a_lead_must_pass_the_margin():
    assert tops(made_up(problem(), {"a": steady(100), "b": steady(100.9)})) == [["a", "b"]]
    assert tops(made_up(problem(), {"a": steady(100), "b": steady(101.5)})) == [["a"]]


def test_under_a_drifting_clock_twins_tie_and_three_percent_is_found():
    noise = random.Random(0)

    def race(m, factor):
        drift = [100 + 10 * noise.random() for _ in range(16)]
        first, second = ([t * noise.gauss(scale, 0.005) for t in drift] for scale in (1, factor))
        return made_up(problem(m), {"a": first, "b": second})

    assert sum(len(top) == 2 for top in tops(*(race(m, 1) for m in range(1, 201)))) >= 198
    assert tops(*(race(m, 1.03) for m in range(1, 201))).count(["a"]) >= 198


def test_a_backend_enters_with_its_best_row_and_a_wrong_one_never_wins():
    results = {"a": steady(20), Contender("a", True): steady(9), "b": steady(10), "c": Verdict("wrong", "no")}
    (standing,) = rank(table(made_up(problem(), results)))
    assert (standing.backends, standing.times_us) == (["a", "b"], [9, 10])


def test_other_devices_and_timers_are_ranked_apart():
    here, there = made_up(problem(), {"torch": steady(1)}), worker_info("Other")
    assert tops(here, made_up(problem(), {"triton": steady(2)}, there)) == [["torch"], ["triton"]]
    assert tops(here, made_up(problem(), {"triton": steady(2)}, timer="eager")) == [["torch"], ["triton"]]


@pytest.fixture
def shown(monkeypatch, capsys):
    def show(*races, width=120):
        monkeypatch.setenv("COLUMNS", str(width))
        print_summary(table(*races), [Path("run/results.parquet")])
        return capsys.readouterr().out

    return show


@pytest.mark.parametrize("width", [80, 120])
def test_each_shape_has_one_line_with_all_its_figures(shown, width):
    usage = Usage("bmm", "llama8b", "attn_scores", 32, 4096, 1)
    race = made_up(problem(16384, 4096, 128, batch=8), {"torch": steady(1250), "triton": steady(1000)}, usage=usage)
    lines = shown(race, width=width).splitlines()
    expected = ["attn_scores", "8x16384x4096x128", "triton", "1000", "137", "1116", "37%", "1.25×", "1.25×"]
    assert expected in [line.split() for line in lines]
    assert max(map(len, lines)) <= width


def test_failures_show_with_their_reasons_and_users_text_stays_text(shown):
    name, reason = "[bold]x.py:f", "[/red] :smile: \x1b[2J"
    out = shown(made_up(problem(), {name: Verdict("error", reason), "torch": Verdict("unsupported", "[dim]no")}))
    assert all(text in out for text in (name, "[/red] :smile: \\x1b[2J", "[dim]no", "run/results.parquet"))
