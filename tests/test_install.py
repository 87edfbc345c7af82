import subprocess
import sys
import zipfile

import pytest

from tests.helpers import ROOT, rows, sweep


def test_the_wheel_holds_one_package_and_runs_from_an_empty_folder(tmp_path):
    pytest.importorskip("hatchling")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    site, empty = tmp_path / "site", tmp_path / "empty"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["sweep"]
    assert "sweep = sweep.cli:main" in next(site.glob("*/entry_points.txt")).read_text()

    empty.mkdir()
    env = {"PYTHONPATH": str(site), "CUDA_VISIBLE_DEVICES": ""}
    done = sweep("routine=bmm_bf16", "mnk=[2x8x16x32,4096x65536x4096]", "backend=[torch,triton]", cwd=empty, env=env)
    (run,) = empty.glob("outputs/*")
    assert (done.returncode, "runs on the CPU" in done.stderr) == (0, True)
    assert sorted(row["status"] for row in rows(run)) == ["ok", "skipped", *["unsupported"] * 4]
    assert {"config.yaml", "results.parquet", "sweep.log", "trials.parquet"} <= {path.name for path in run.iterdir()}
    assert sweep("report", run.relative_to(empty), cwd=empty, env=env).stdout == done.stdout
