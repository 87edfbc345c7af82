"""Which backends and configs get into a sweep."""

import json

import pytest

from sweep.backends.grid import with_grids
from sweep.backends.registry import known
from sweep.errors import SweepError
from tests.helpers import ROOT, environment, rows, sweep

EXAMPLE = f"{ROOT}/examples/chunked.py:Chunked"
ON_CPU = ("mnk=8x2048x64", "device=cpu", "out=run")


def site_with(tmp_path, files):
    for name, text in files.items():
        (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "site" / name).write_text(text)
    return {"PYTHONPATH": f"{tmp_path}/site:{environment()['PYTHONPATH']}"}


def test_the_documented_example_is_tuned_and_its_trials_are_listed(tmp_path):
    source = (ROOT / "examples/chunked.py").read_text().partition("\n\n")[2]
    assert source in (ROOT / "docs/backends.md").read_text()
    done = sweep(*ON_CPU, f"backend=[torch,{EXAMPLE}]", "bias=[false,true]", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    mine = [
        (row["bias"], row["autotune"], row["status"]) for row in rows(tmp_path / "run") if row["backend"] == EXAMPLE
    ]
    assert sorted(mine) == [(0, 0, "ok"), (0, 1, "ok"), (1, 0, "unsupported"), (1, 1, "unsupported")]
    assert sorted(trial["chosen"] for trial in rows(tmp_path / "run", "trials")) == [False, False, True]

    listing = sweep("trials", "run", "8x2048x64", cwd=tmp_path).stdout.partition("mm bf16 nt · ")[2]
    times = [float(line.split()[-2]) for line in listing.splitlines() if line.rstrip().endswith("×")]
    assert (len(times), times) == (4, sorted(times))
    assert "Did you mean '8x2048x64'?" in sweep("trials", "run", "8x2048x46", cwd=tmp_path).stderr


def test_a_grid_replaces_the_candidates_and_its_rows_are_not_reused_for_another(tmp_path):
    done = sweep(*ON_CPU, f"backend={EXAMPLE}", "+configs.Chunked.columns=[-1,64,100]", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert [(row["autotune"], row["status"]) for row in rows(tmp_path / "run")] == [(True, "ok")]
    trials = {json.loads(trial["config"])["columns"]: trial["status"] for trial in rows(tmp_path / "run", "trials")}
    assert trials == {-1: "error", 64: "ok", 100: "ok"}

    other = sweep(*ON_CPU, f"backend={EXAMPLE}", "+configs.Chunked.columns=[32,64]", cwd=tmp_path)
    assert (other.returncode, "measured differently: configs" in other.stderr) == (1, True)
    assert sweep(*ON_CPU, f"backend={EXAMPLE}", "+configs.Chunked.columns=32", cwd=tmp_path).returncode == 0
    assert [row["config"] for row in rows(tmp_path / "run") if not row["autotune"]] == ['{"columns": 32}']


def test_a_list_of_grids_is_their_union_and_a_huge_one_is_refused():
    triton = [known()["triton"]]
    (spec,) = with_grids(triton, {"triton": [{"warps": [4, 8], "stages": 3}, {"kernel": "many"}]})
    assert spec.grid == ({"warps": 4, "stages": 3}, {"warps": 8, "stages": 3}, {"kernel": "many"})
    with pytest.raises(SweepError, match="1,000,000 combinations"):
        with_grids(triton, {"triton": {key: list(range(100)) for key in ("warps", "stages", "split_k")}})


def test_an_entry_point_joins_auto_and_a_broken_library_costs_its_own_row(tmp_path):
    files = {
        "theirs.py": "def product(a, b): return a @ b",
        "theirs-2.5.dist-info/METADATA": "Metadata-Version: 2.1\nName: theirs\nVersion: 2.5",
        "theirs-2.5.dist-info/entry_points.txt": "[sweep.backends]\nfast = theirs:product",
        "nvmath/__init__.py": "raise OSError('libcublasLt.so is missing')",
    }
    done = sweep(*ON_CPU, "routine=mm_fp32", "backend=[auto,cublaslt]", cwd=tmp_path, env=site_with(tmp_path, files))
    found = {row["backend"]: row for row in rows(tmp_path / "run")}
    assert {name: row["status"] for name, row in found.items()} == {
        **dict.fromkeys(("torch", "onednn", "fast"), "ok"),
        "cublaslt": "error",
    }
    assert (done.returncode, found["cublaslt"]["reason"]) == (3, "OSError: libcublasLt.so is missing")
    assert json.loads(found["fast"]["versions"])["theirs"] == "2.5"


@pytest.mark.skipif(known()["cudnn"].installed, reason="needs a library that is not installed")
def test_a_missing_library_is_an_error_only_when_named(tmp_path):
    done = sweep("backend=[torch,cudnn]", cwd=tmp_path)
    assert (done.returncode, "not installed: pip install nvidia-cudnn-frontend" in done.stderr) == (1, True)
    planned = sweep("backend=all", "device=cuda", "dry_run=true", cwd=tmp_path).stdout
    assert "pip install nvidia-cudnn-frontend" in planned
    assert "cudnn" not in next(line for line in planned.splitlines() if line.startswith("Contenders"))
