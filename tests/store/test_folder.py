import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.errors import SweepError
from sweep.job import Method
from sweep.outcome import Verdict
from sweep.problem import Contender
from sweep.store import folder as folder_module
from sweep.store.folder import RunFolder
from sweep.store.read import read_results
from sweep.store.resume import missing_tasks
from sweep.store.schema import RESULTS, VERSION_KEY
from tests.helpers import QUICK, USAGE, made_up, problem, rows, worker_info

CONTRACT = """case_id routine op dtype act_dtype out_dtype layout batch m n k bias pdl label calls backend autotune
config status reason time_us time_lo_us time_hi_us samples_us tflops gbps roofline error_ratio timer cache sm_clock_mhz
device device_uuid host versions seed measured_at"""
TORCH, TRITON = Contender("torch", False), Contender("triton", False)


def row(m, time_us=1.0):
    return made_up(problem(m), {"torch": [time_us] * 8})


def times(path):
    stored = read_results(path, ["m", "time_us"]).to_pylist()
    assert len(stored) == len({each["m"] for each in stored})
    return {each["m"]: each["time_us"] for each in stored}


def test_the_file_has_the_contracts_columns_and_its_version(tmp_path):
    with RunFolder(tmp_path) as folder:
        folder.append(made_up(problem(), {"torch": [2.0] * 8, "triton": Verdict("wrong", "off", 7.0)}), [])
    good, bad = rows(tmp_path)
    assert set(CONTRACT.split()) <= set(good)
    assert (good["time_us"], bad["time_us"], bad["tflops"], bad["error_ratio"]) == (2, None, None, 7)
    assert pq.read_schema(folder.results).metadata[VERSION_KEY] == b"1"


@given(st.lists(st.one_of(st.integers(1, 4), st.sampled_from(["flush", "reopen"])), max_size=12))
def test_whatever_the_order_each_case_has_its_latest_row(tmp_path_factory, steps):
    path, expected = tmp_path_factory.mktemp("run"), {}
    folder = RunFolder(path)
    for time_us, step in enumerate(steps, 1):
        if step == "flush":
            folder.flush()
        elif step == "reopen":
            folder.__exit__(None)
            folder = RunFolder(path)
        else:
            folder.append(row(step, time_us), [])
            expected[step] = time_us
        assert times(path) == expected
    folder.__exit__(None)


def test_a_journal_cut_anywhere_keeps_its_whole_frames(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_module, "REWRITE_SHARE", 1e-9)
    with RunFolder(tmp_path / "run") as folder:
        for m in (1, 2, 3):
            folder.append(row(m), [])
        size = (folder.path / "journal").stat().st_size
        for cut, kept in {0: 1, 5: 1, size // 2: 2, size // 2 + 20: 2, size - 1: 2, size: 3}.items():
            crashed = shutil.copytree(folder.path, tmp_path / str(cut))
            os.truncate(crashed / "journal", cut)
            assert len(times(crashed)) == kept
            with RunFolder(crashed) as resumed:
                resumed.append(row(9), [])
            assert len(rows(crashed)) == kept + 1


def test_a_second_writer_is_refused(tmp_path):
    with RunFolder(tmp_path), pytest.raises(SweepError, match="another sweep is running"):
        RunFolder(tmp_path)


@pytest.mark.parametrize("name", ["config.yaml", "results.parquet"])
def test_somebody_elses_file_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(SweepError, match=name):
        RunFolder(tmp_path)
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(("metadata", "words"), [({}, "not written by sweep"), ({VERSION_KEY: "99"}, "format 99")])
def test_a_foreign_or_newer_file_is_refused(tmp_path, metadata, words):
    pq.write_table(pa.Table.from_pylist(row(1), RESULTS.with_metadata(metadata)), tmp_path / "results.parquet")
    with pytest.raises(SweepError, match=words):
        read_results(tmp_path, ["m"])


@pytest.fixture
def missing(tmp_path):
    with RunFolder(tmp_path) as folder:
        folder.append(made_up(problem(1), {"torch": [1.0] * 8, "triton": Verdict("error", "x")}, worker_info()), [])
        folder.append(made_up(problem(2), {"torch": Verdict("skipped", "x")}, worker_info()), [])

    def ask(worker=None, method=QUICK, **options):
        plan = {problem(m): USAGE for m in (1, 2)}
        rivals = {("mm", "bf16"): (TORCH, TRITON)}
        tasks = missing_tasks(folder.results, plan, rivals, worker or worker_info(), method, **options)
        return {task.problem.m: task.contenders for task in tasks}

    return ask


def test_resuming_leaves_out_what_is_stored(missing):
    assert missing() == {2: (TORCH, TRITON)}
    assert missing(retry_failed=True) == {1: (TRITON,), 2: (TORCH, TRITON)}
    assert missing(worker_info("Other")) == {1: (TORCH, TRITON), 2: (TORCH, TRITON)}


@pytest.mark.parametrize(
    ("change", "words"),
    [({"worker": worker_info(versions='{"torch": "2"}')}, "torch 1 → 2"), ({"method": Method()}, "budget_s 0.01 → ")],
)
def test_stale_rows_are_neither_reused_nor_replaced_unasked(missing, change, words):
    with pytest.raises(SweepError, match=words):
        missing(**change)
    assert missing(**change, rerun_stale=True)[1] == (TORCH, TRITON)
