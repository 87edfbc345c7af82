import random

import pytest

from sweep.job import Method
from sweep.outcome import Verdict
from tests.helpers import made_up, problem, saved, worker_info
from tests.report.test_summary import steady


@pytest.mark.parametrize(
    ("now", "word", "status"),
    [
        (steady(100), "same", 0),
        (steady(102), "same", 0),
        (steady(105), "slower", 3),
        (steady(90), "faster", 0),
        ([90, 130] * 4, "undecided", 0),
        (Verdict("wrong", "doubled"), "fails", 3),
        (Verdict("unsupported", "no more"), "fails", 3),
        (None, "missing", 3),
    ],
)
def test_verdicts_and_the_exit_status(cli, now, word, status):
    other = made_up(problem(1), {"torch": Verdict("unsupported", "never")})
    old = saved("old", other, made_up(problem(), {"torch": steady(100)}))
    new = saved("new", other, made_up(problem(), {"torch": now}) if now else [])
    found, out, _ = cli("compare", old, new)
    assert (found, out.splitlines()[-1].split(".")[0]) == (status, f"1 {word}")


def test_noise_raises_no_alarm_and_five_percent_is_caught(cli):
    chance = random.Random(0)

    def run(name, slowed=0):
        levels = [100 * chance.uniform(0.992, 1.008) * (1.05 if m == slowed else 1) for m in range(1, 101)]
        samples = ([chance.gauss(level, 0.3) for _ in range(10)] for level in levels)
        return saved(name, *(made_up(problem(m), {"torch": each}) for m, each in enumerate(samples, 1)))

    assert [cli("compare", run("a"), run("b"))[0] for _ in range(5)] == [0] * 5
    status, out, _ = cli("compare", run("a"), run("b", slowed=7))
    assert (status, out.splitlines()[-1].startswith("1 slower")) == (3, True)
    assert cli("compare", "a", "b", "--threshold=10")[0] == cli("compare", "a", "b", "--where=m=8..100")[0] == 0


def test_what_differs_is_said_and_other_timing_is_refused(cli):
    old = saved("old", made_up(problem(), {"torch": steady(100)}))
    new = saved("new", made_up(problem(), {"torch": steady(50)}, worker_info("Other", versions='{"torch": "2"}')))
    status, out, _ = cli("compare", old, new)
    assert status == 0
    assert all(words in out for words in ("The GPUs differ: Card → Other", "torch 1 → 2", "2.000×"))
    warm = saved("warm", made_up(problem(), {"torch": steady(100)}, method=Method(cache="warm")))
    status, _, err = cli("compare", old, warm)
    assert (status, "timed differently" in err) == (1, True)
