import re

import pytest
import yaml

from sweep.backends.registry import BUILT_IN
from sweep.config import CONF
from tests.helpers import rows, sweep


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("routine=bmm_bf61", "unknown routine 'bmm_bf61'. Did you mean 'bmm_bf16'?"),
        ("shapes=lama8b", "unknown shape set 'lama8b'. Did you mean 'llama8b'?"),
        ("shapes=[llama8b,sqare]", "Did you mean 'square'?"),
        ("backend=trton", "unknown backend 'trton'. Did you mean 'triton'?"),
        ("tokns=1", "unknown key 'tokns'. Did you mean 'tokens'?"),
        ("+tokns=1", "Did you mean 'tokens'?"),
        ("cluster.adress=auto", "Did you mean 'cluster.address'?"),
        ("+experiment=decod", "Did you mean 'decode'?"),
        ("experiment=decode", "Did you mean '+experiment'?"),
        ("layout=NT", "Did you mean 'nt'?"),
        ("device=gpu", "Did you mean 'cuda'?"),
        ("dtype=bfloat16", "Did you mean 'bf16'?"),
        ("bias=yes", "Did you mean 'true'?"),
        ("reprot x", "Did you mean 'report'?"),
        ("mnk=[16x4096]", "'16x4096' is not a shape"),
        ("mnk=[0x1x1]", "every size in '0x1x1'"),
        ("mnk=[4x-1x1]", "every size in '4x-1x1'"),
        ("mnk=[2x4x4x4]", "needs a bmm routine"),
        ("batch=2", "needs a bmm routine"),
        ("mnk=[]", "mnk is empty"),
        ("shapes=[]", "shapes is empty"),
        ("routine=[]", "routine is empty"),
        ("tokens=[]", "tokens is empty"),
        ("tokens=[1,-1]", "not '-1'"),
        ("tokens=1.5", "not '1.5'"),
        ("tokens=1,2", "write tokens=[1,2]"),
        ("tokens=[1,", "cannot read 'tokens=[1,'"),
        ("tokens=${nothing}", "'nothing' not found"),
        ("tp=3", "tp=3 does not divide llama8b"),
        ("routine=mm_bf16 dtype=fp16", "contradicts routine mm_bf16"),
        ("backend=./nope.py:f", "There is no file"),
        ("backend=mine.py", "must be written FILE.py:NAME"),
        ("backend=no_such_package.x:f", "there is no module"),
        ("routine=mm_fp4 dtype=fp8", "contradicts routine mm_fp4"),
        ("out_dtype=mxfp4", "Did you mean 'fp4'?"),
        ("tokens=16..1", "is not a range"),
        ("tokens=1..99999999", "the limit is 1,000,000"),
        ("routine=grouped_mm", "llama8b has no experts"),
        ("routine=grouped_mm mnk=4x9x8x8 top_k=2", "top_k=2 does not suit"),
        ("shapes_from=nope.csv", "there is no file or folder nope.csv"),
        ("shapes some/dir/config.json", "there is no file or folder"),
        ("compare nope other", "there is no run at nope"),
        ("timeout_s=0", "timeout_s must be above 0"),
        ("cluster.workers=x", "cluster.workers: Value 'x'"),
        ("cluster.address=nowhere", "auto or the head's HOST:PORT"),
        ("--config-dir nope", "not found"),
        ("report nope", "there is no run at nope"),
        ("+configs.trton.warps=4", "Did you mean 'triton'?"),
        ("backend=torch +configs.triton.warps=4", "must be in this sweep's backend list"),
        ("+configs.triton.warp=4", "Did you mean 'warps'?"),
        ("configs.triton.warps=4", "write +configs.triton.warps="),
        ("+configs.triton.warps=[]", "configs.triton.warps is empty"),
        ("+configs.triton.warps=[[4]]", "must be a number"),
        ("+configs.triton=4", "must give each of some options a value"),
        ("+configs.torch.x=1", "nothing to configure"),
        ("trials nope 1x1x1", "there is no run at nope"),
        ("-m tp=1,3", "tp=3 does not divide"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(cli, tmp_path, arguments, words):
    status, _, err = cli(*arguments.split())
    assert status == 1
    assert words in err
    assert err.startswith("sweep: error: ")
    assert err.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_a_huge_plan_is_refused_before_it_is_expanded(cli):
    thousand = str(list(range(1, 1001))).replace(" ", "")
    status, _, err = cli("routine=bmm", f"tokens={thousand}", f"batch={thousand}", f"context={thousand}")
    assert status == 1
    assert "the limit is 2,000,000" in err


def test_help_shows_routines_shapes_keys_and_examples(cli):
    status, out, _ = cli("--help")
    assert status == 0
    assert all(word in out for word in ("bmm_bf16", "llama405b", "cluster.address", "Examples"))


def test_the_axes_multiply(cli):
    axes = "dtype=[bf16,fp16] shapes=[llama8b,llama70b] tokens=[1,16,4096] tp=2 layout=[nt,nn] backend=[torch,triton]"
    assert "120 problems × 3 contenders = 360 cases" in cli(*axes.split(), "dry_run=true")[1]


@pytest.mark.parametrize("name", [path.stem for path in (CONF / "experiment").glob("*.yaml")])
def test_every_experiment_plans(cli, name):
    # With a cluster, a library need not be installed here.
    status, out, _ = cli(f"+experiment={name}", "cluster.address=auto", "dry_run=true")
    assert (status, "triton (tuned)" in out) == (0, True)


def test_backends_lists_what_is_here_and_how_to_get_the_rest(cli):
    status, out, _ = cli("backends")
    lines = {line.split()[0]: line for line in out.splitlines()}
    assert (status, "nt nn tn tt" in lines["torch"]) == (0, True)
    assert all(("pip install" in lines[spec.name]) != spec.installed for spec in BUILT_IN)


def test_formats_are_measured_and_compared_with_bf16(tmp_path):
    done = sweep("dtype=[bf16,fp8_block,nvfp4]", "mnk=5x130x192", "device=cpu", "out=run", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    found = {(row["dtype"], row["backend"]): row for row in rows(tmp_path / "run")}
    assert [key for key, row in sorted(found.items()) if key[1] == "decode" and row["status"] == "ok"] == [
        ("fp8_block", "decode"),
        ("nvfp4", "decode"),
    ]
    assert found.keys().isdisjoint({("bf16", "decode"), ("nvfp4", "onednn")})
    assert re.search(r"Speed-up over bf16.*bf16×nvfp4→bf16 nt \+preshuffle +9\.\d\d% +[\d.]+×", done.stdout, re.S)


def test_shapes_lists_token_ranges(cli):
    status, out, _ = cli("shapes", "tokens=[1..3,16..64x2,100..120+10]")
    tokens = [int(line.split()[-2].partition("x")[0]) for line in out.splitlines() if " qkv " in line]
    assert (status, tokens) == (0, [1, 2, 3, 16, 32, 64, 100, 110, 120])


def test_jobs_that_measure_differently_cannot_share_a_folder(cli):
    jobs = "-m", "mnk=8x8x8", "timing.cache=cold,warm", "dry_run=true"
    status, out, err = cli(*jobs, "out=run")
    assert (status, out) == (1, "")
    assert "cannot share out=run" in err
    assert cli(*jobs, "out=run/${hydra:job.num}")[0] == 0


def test_multirun_plans_a_sweep_for_each_value(cli):
    status, out, _ = cli("-m", "mnk=8x8x8,9x9x9", "dry_run=true")
    assert (status, out.count("1 problem ")) == (0, 2)


def test_cfg_job_prints_the_composed_config(cli):
    assert yaml.safe_load(cli("+experiment=decode", "tp=4", "--cfg", "job")[1])["tp"] == 4


def test_a_config_dir_adds_shape_sets(cli, tmp_path):
    (tmp_path / "my/shapes").mkdir(parents=True)
    (tmp_path / "my/shapes/tiny.yaml").write_text(
        "tiny: {hidden: 64, intermediate: 96, heads: 4, vocab: 99, layers: 2}"
    )
    (tmp_path / "my/shapes/typo.yaml").write_text("typo: {hiden: 64}")
    (tmp_path / "my/shapes/bare.yaml").write_text("mnk: [8x8x8]")
    assert "3x99x64" in cli("--config-dir", "my", "shapes=tiny", "tokens=3", "dry_run=true")[1]
    assert "Did you mean 'hidden'?" in cli("--config-dir", "my", "shapes=typo")[2]
    assert "under a name of their own" in cli("--config-dir", "my", "shapes=bare")[2]


def test_planning_imports_neither_torch_nor_ray(tmp_path):
    done = sweep("routine=bmm_bf16", "dry_run=true", cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "hydra" in imported, imported & {"torch", "ray"}) == (0, True, set())
