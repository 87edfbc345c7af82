"""Separate hosts, made of network namespaces that have no route anywhere else."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, environment, processes_in, rows, shapes, sweep, wait_until

HEAD, DRIVER = "10.77.0.1", "10.77.0.2"


@pytest.fixture
def hosts():
    """The command prefixes of two hosts with a cable between them."""
    head, driver = names = [f"sweep-{os.getpid()}-{role}" for role in ("head", "driver")]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", head], capture_output=True).returncode:
        pytest.skip("cannot make network namespaces here")
    try:
        steps = [f"netns add {driver}", f"link add eth0 netns {head} type veth peer name eth0 netns {driver}"]
        for name, address in zip(names, (HEAD, DRIVER), strict=True):
            steps += [
                f"-n {name} {step}"
                for step in (f"addr add {address}/24 dev eth0", "link set eth0 up", "link set lo up")
            ]
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


def hiding(*folders):
    """A command prefix under which these folders are empty, and only its own processes exist."""
    script = "".join(f"mount -t tmpfs none {folder} && " for folder in folders) + 'exec "$@"'
    return ["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", script, "sh"]


def test_a_driver_that_shares_nothing_with_the_cluster(hosts, cluster, tmp_path):
    (tmp_path / "mine.py").write_text("from helper import product\ndef matmul(a, b): return product(a, b)")
    (tmp_path / "helper.py").write_text("def product(a, b): return a @ b")
    cluster.add(ip=HEAD, prefix=[*hosts[0], *hiding(tmp_path, ROOT / "sweep/measure", ROOT / "sweep/backends")])
    done = sweep(
        *(shapes(2), "backend=[torch,mine.py:matmul]", f"cluster.address={cluster.address}", "out=run"),
        cwd=tmp_path,
        env=cluster.env,
        prefix=[*hosts[1], *hiding(cluster.folder)],
    )
    assert done.returncode == 0, done.stderr
    assert [row["status"] for row in rows(tmp_path / "run")] == ["ok"] * 4


def test_ray_job_submit(hosts, cluster, tmp_path):
    pytest.importorskip("aiohttp_cors", reason="Ray's job server needs ray[default]")
    work, home, ray = tmp_path / "work", tmp_path / "home", Path(sys.executable).with_name("ray")
    work.mkdir(), home.mkdir()
    (work / "mine.py").write_text("def matmul(a, b): return a @ b")
    # With this file and this address, Ray's dashboard asks no cloud about itself and reports to nobody.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\navailable_node_types: {}")
    env = environment(
        **cluster.env,
        HOME=str(home),
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    )
    start = [
        ray,
        "start",
        "--head",
        "--block",
        "--num-cpus=1",
        f"--temp-dir={cluster.folder}",
        f"--object-store-memory={128 << 20}",
    ]
    with (tmp_path / "ray.log").open("w") as log:
        head = subprocess.Popen([*hosts[0], *start], cwd=home, env=env, stdout=log, stderr=log, start_new_session=True)
    cluster.nodes.append(head)
    wait_until(lambda: "--block" in (tmp_path / "ray.log").read_text())
    job = [sys.executable, "-m", "sweep", "mnk=8x16x32", "backend=mine.py:matmul", "out=run"]
    submit = [ray, "job", "submit", "--address=http://127.0.0.1:8265", f"--working-dir={work}", "--", *job]
    done = subprocess.run([*hosts[0], *submit], env=env, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [row["status"] for row in rows(home / "run")] == ["ok"]
    cluster.kill(head)
    wait_until(lambda: not processes_in(home), 30)
