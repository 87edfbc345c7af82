"""Real Ray clusters of several nodes, on loopback."""

import collections
import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from sweep.backends.registry import known
from tests.helpers import environment, faulty, finish, processes_in, rows, shapes, start, stored, sweep, wait_until

QUICK = ("timing.budget_s=0.01", "out=run")


def join(cluster, *arguments, cwd, address=None):
    return start(*arguments, *QUICK, f"cluster.address={address or cluster.address}", cwd=cwd, env=cluster.env)


def verdicts(folder):
    return sorted((row["case_id"], row["status"], row["reason"] or "") for row in rows(folder))


def test_chaos_ends_with_the_rows_of_a_calm_run(cluster, tmp_path):
    arguments = shapes(36), faulty("torch", "wrong_on_odd_rows", "raises")
    calm, wild, dice = tmp_path / "calm", tmp_path / "wild", random.Random(7)
    calm.mkdir(), wild.mkdir()
    cluster.add(cpus=0)
    nodes = [cluster.add(), cluster.add()]
    assert finish(join(cluster, *arguments, cwd=calm)).returncode == 3

    def kill_a_process(part):
        victims = wait_until(lambda: [p for n in nodes for p, line in processes_in(n.home).items() if part in line])
        with contextlib.suppress(ProcessLookupError):
            os.kill(dice.choice(victims), signal.SIGKILL)

    def replace_a_node():
        cluster.kill(nodes.pop(dice.randrange(2)))
        nodes.append(cluster.add())

    blows = [lambda: kill_a_process("ray::Worker"), lambda: kill_a_process("sweep.forks"), replace_a_node]
    driver = join(cluster, *arguments, cwd=wild)
    for blow in dice.sample(blows, len(blows)):
        wait_until(lambda before=len(stored(wild / "run")): len(stored(wild / "run")) > before)  # noqa: B008
        assert driver.poll() is None
        blow()
    done = finish(driver)
    assert (done.returncode, "Lost the worker" in done.stderr) == (3, True), done.stderr
    assert verdicts(wild / "run") == verdicts(calm / "run")
    wait_until(lambda: not any("sweep.forks" in line for n in nodes for line in processes_in(n.home).values()), 30)


def test_the_only_node_dies_and_one_that_joins_later_finishes(cluster, tmp_path):
    cluster.add(cpus=0)
    node = cluster.add()
    driver = join(cluster, shapes(20), faulty("slow"), cwd=tmp_path)
    wait_until(lambda: stored(tmp_path / "run"))
    cluster.kill(node)
    assert len(stored(tmp_path / "run")) < 20
    cluster.add()
    assert finish(driver).returncode == 0
    assert [row["status"] for row in rows(tmp_path / "run")] == ["ok"] * 20


def test_each_device_model_runs_the_whole_sweep_and_is_ranked_apart(cluster, tmp_path):
    cluster.add(SWEEP_DEVICE_TAG="old")
    cluster.add(SWEEP_DEVICE_TAG="new")
    done = finish(join(cluster, shapes(3), "backend=torch", cwd=tmp_path))
    assert list(collections.Counter(row["device"] for row in rows(tmp_path / "run")).values()) == [3, 3]
    assert (done.returncode, done.stdout.count("Wins on")) == (0, 2)


def test_a_worker_that_fails_everything_is_retired_and_its_rows_are_run_again(cluster, tmp_path):
    cluster.add()
    cluster.add(SICK="1")
    done = finish(join(cluster, shapes(24), faulty("fails_on_a_sick_node"), cwd=tmp_path))
    assert (done.returncode, "Retired the worker" in done.stderr) == (0, True), done.stderr
    assert [row["status"] for row in rows(tmp_path / "run")] == ["ok"] * 24


@pytest.mark.skipif(known()["cudnn"].installed, reason="needs a library that is not installed")
def test_a_named_backend_that_the_workers_lack_is_an_error(cluster, tmp_path):
    cluster.add()
    done = sweep(shapes(1), "backend=cudnn", f"cluster.address={cluster.address}", cwd=tmp_path, env=cluster.env)
    assert (done.returncode, "backend cudnn is not installed on" in done.stderr) == (1, True)


def test_every_visible_gpu_gets_a_worker_up_to_the_limit(cluster):
    cluster.add(gpus=2, CUDA_VISIBLE_DEVICES="5,7")
    cluster.add(gpus=1, CUDA_VISIBLE_DEVICES="2")

    def gpus(limit):
        command = [sys.executable, Path(__file__).with_name("seats.py"), cluster.address, str(limit)]
        return subprocess.check_output(command, env=environment(**cluster.env), text=True, timeout=120).split()

    assert gpus(0) == ["2", "5", "7"]
    assert gpus(2) in (["2", "5"], ["2", "7"])


def test_local_sweeps_stay_apart_and_auto_finds_only_the_real_cluster(cluster, tmp_path):
    cluster.add(SWEEP_DEVICE_TAG="shared")
    local = [
        start(shapes(8), faulty("slow"), "device=cpu", cwd=tmp_path, env={"RAY_ADDRESS": cluster.address}) for _ in "ab"
    ]
    wait_until(lambda: any(map(stored, tmp_path.glob("outputs/*"))))
    assert finish(join(cluster, shapes(1), "backend=torch", cwd=tmp_path, address="auto")).returncode == 0
    assert [finish(each).returncode for each in local] == [0, 0]
    devices = [
        {"shared" in row["device"] for row in rows(run)} for run in [*tmp_path.glob("outputs/*"), tmp_path / "run"]
    ]
    assert devices == [{False}, {False}, {True}]
    assert cluster.nodes[0].poll() is None


def test_what_is_not_there_fails_with_a_clear_message(cluster, tmp_path):
    def refusal(*arguments, **env):
        done = sweep(shapes(1), *arguments, cwd=tmp_path, env=env)
        assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
        return done.stderr

    assert "finds no GPU" in refusal("device=cuda", CUDA_VISIBLE_DEVICES="")
    with socket.socket() as mute:
        mute.bind(("127.0.0.1", 0))
        address = f"cluster.address=127.0.0.1:{mute.getsockname()[1]}"
        assert "no Ray cluster answers" in refusal(address)
        mute.listen()
        assert "cannot join" in refusal(address)
    cluster.add(gpus=1, CUDA_VISIBLE_DEVICES="99")
    address = f"cluster.address={cluster.address}"
    assert "token" in refusal(address, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="another")
    assert "finds only 1 GPU" in refusal(address, "cluster.workers=2", **cluster.env)
    assert "sees no CUDA GPU" in refusal(address, **cluster.env)
    assert not list(tmp_path.glob("outputs/*"))
