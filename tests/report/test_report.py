import csv
import io
import re
import shlex
import shutil

import pyarrow.parquet as pq
import pytest

from sweep.job import Method
from sweep.outcome import Verdict
from sweep.plan import make_plan
from sweep.problem import Contender, Usage
from tests.helpers import made_up, problem, saved
from tests.report.test_summary import steady
from tests.test_plan import settings

HOSTILE = "=1+1 | *x* <img src=x onerror=alert(1)></script> @team"


def planned(times, *overrides):
    return [made_up(p, times(p, use), usage=use) for p, use in make_plan(settings(*overrides)).items()]


def lines_after(heading, out):
    return [line.split() for line in out.partition(heading)[2].split("\n\n")[0].splitlines()[3:]]


def test_a_forward_pass_counts_layers_that_another_model_named_first(cli):
    def times(p, _):
        return {"torch": steady(10), "triton": steady(5 if p.n == 6144 else 20)}

    races = planned(times, "shapes=[llama8b,qwen3_8b]", "tokens=[1,4]")
    out = cli("report", saved("run", *races))[1]
    # 36 layers of four products, and lm_head.
    assert lines_after("Forward pass on Card · qwen3_8b", out)[1] == ["4", "1.45", "2.36", "1.27", "3,150"]
    partial = cli("report", saved("partial", *races[1:]))[1]
    assert [line[0] for line in lines_after("Forward pass on Card · llama8b", partial)] == ["4"]


def test_passes_on_other_axes_are_apart(cli):
    races = planned(lambda p, _: {"torch": steady(20 if p.bias else 10)}, "bias=[false,true]", "tokens=1")
    out = cli("report", saved("run", *races))[1]
    assert [lines_after(f"llama8b · bf16 bias={each}", out)[0][1] for each in ("false", "true")] == ["1.29", "2.58"]


def test_grouped_experts_complete_the_pass_of_each_other_routine(cli):
    races = planned(lambda *_: {"torch": steady(10)}, "routine=[mm,bmm,grouped_mm]", "shapes=mixtral8x7b", "tokens=1")
    out = cli("report", saved("run", *races))[1]
    # 32 layers of qkv, o, router and two grouped products, with or without attention's two; and lm_head.
    passes = out.partition("Forward")[2]
    assert [lines_after(f"8x7b · {each}", passes)[0][1] for each in ("bf16", "bmm bf16")] == ["1.61", "2.25"]


def test_ten_thousand_shapes_fold_and_a_cliff_shows(cli):
    def times(p, use):
        return {
            "torch": steady(100 + 50 * (p.m == 129 and use.label == "o")),
            "triton": steady(90 if p.m <= 64 else 200),
        }

    out = cli("report", saved("run", *planned(times, "tokens=1..2000")))[1]
    assert len(out.splitlines()) < 80
    assert re.search(r"down +1–64x4096x14336 +triton .* 1\.11×\n +65–2000x4096x14336 +torch", out)
    assert lines_after("Cliffs", out) == [
        ["o", "mm", "bf16", "nt", "129x4096x4096", "torch", "150", "130", "100", "1.50×"]
    ]


def test_of_several_runs_the_latest_row_counts_and_filters_apply(cli):
    old = saved("old", made_up(problem(1), {"torch": steady(7)}), made_up(problem(2), {"torch": steady(8)}))
    new = saved("new", made_up(problem(1), {"torch": steady(9), "triton": steady(3)}))
    rows = list(csv.DictReader(io.StringIO(cli("report", new, old, "--format=csv", "--where", "backend=torch")[1])))
    assert sorted((row["m"], row["time_us"]) for row in rows) == [("1", "9"), ("2", "8")]
    assert "1 row (1 ok)" in cli("report", old, new, "--where=m=2..16")[1]
    for condition, words in (("bakend=x", "Did you mean 'backend'"), ("m=x", "is a number"), ("m=5", "There is: 1, 2")):
        status, _, err = cli("report", old, "--where", condition)
        assert (status, words in err) == (1, True)


def test_a_run_without_the_newest_columns_opens(cli):
    path = saved("run", made_up(problem(), {"torch": steady(7)})) + "/results.parquet"
    before = cli("report", "run", "--format=csv")
    pq.write_table(pq.read_table(path).drop_columns(["passes", "preshuffle", "top_k"]), path)
    assert cli("report", "run", "--format=csv") == before


def hostile_run():
    usage, results = Usage("mm", HOSTILE, HOSTILE, 1, None, None), {"torch": steady(5), HOSTILE: steady(4)}
    return saved("run", made_up(problem(), results | {"other": Verdict("error", HOSTILE)}, usage=usage))


def test_users_text_stays_text_in_markdown_and_csv(cli):
    from markdown_it import MarkdownIt

    page = MarkdownIt().enable("table").render(cli("report", hostile_run(), "--format=markdown")[1])
    assert set(re.findall(r"<(\w+)", page)) == {"h3", "p", "blockquote", "table", "thead", "tbody", "tr", "th", "td"}
    assert ("<td>=1+1 | *x* &lt;img" in page, "@team" in page) == (True, False)
    cells = [cell for row in csv.reader(io.StringIO(cli("report", "run", "--format=csv")[1])) for cell in row]
    assert (f"'{HOSTILE}" in cells, HOSTILE in cells) == (True, False)


@pytest.mark.parametrize(
    "what",
    [
        problem(3, 5, 7, "fp16", "fp32", "tn", batch=2, bias=True, pdl=True),
        problem(
            6, 8, 64, "nvfp4", act="mxfp4", batch=4, routing="skewed", top_k=2, preshuffle=False, quantize_act=True
        ),
    ],
)
def test_a_rows_command_plans_that_row(cli, tmp_path, what):
    (file := tmp_path / "it's [here], $(x).py").write_text("from sweep.backends import Backend\nclass F(Backend): ...")
    method = Method(seed=3, cache="warm")
    (row,) = made_up(what, {Contender(f"{file}:F", True): steady(1)}, method=method)
    command = cli("report", saved("run", [row | {"config": '{"size": 8, "mode": "true"}'}]), "--commands")[1]
    chosen = settings(*shlex.split(command)[1:])
    assert (list(make_plan(chosen)), chosen.job_on("cpu").method) == ([what], method)
    assert [(spec.name, spec.grid) for spec in chosen.backends] == [(f"{file}:F", ({"size": 8, "mode": "true"},))]


def test_html_never_overwrites_a_run(cli):
    assert cli("report", hostile_run(), "--html", "run/results.parquet")[0] == 1
    assert cli("report", "run")[0] == 0


@pytest.mark.skipif(not shutil.which("chromium"), reason="no Chromium")
def test_the_page_in_a_browser(cli, tmp_path):
    from playwright.sync_api import sync_playwright

    races = planned(lambda p, _: {"torch": steady(p.m * 10), "triton": steady(p.m + 50)}, "tokens=[1,16,200]")
    assert cli("report", saved("model", *races), hostile_run(), "--html")[:2] == (0, "run/report.html\n")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        trouble = []
        for event in ("pageerror", "dialog"):
            page.on(event, trouble.append)
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url))
        page.goto((tmp_path / "run/report.html").as_uri())
        page.wait_for_function("document.querySelectorAll('.js-plotly-plot .cartesianlayer .subplot').length == 6")

        assert not page.locator('.modebar-btn[data-title*="hare" i], .modebar-btn[data-title*="cloud" i]').count()

        table = page.locator("table").last
        assert table.locator("tbody tr").first.inner_text().count(HOSTILE) == 3
        table.get_by_text("µs", exact=True).click()
        times = table.locator("td:nth-child(7)").all_inner_texts()
        assert (times[0], times[-2:], trouble, page.locator("img").count()) == ("4.00", ["2000", ""], [], 0)
