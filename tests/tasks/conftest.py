import contextlib
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.helpers import environment


class Cluster:
    """Real Ray nodes, each a process group of its own with a working folder of its own."""

    def __init__(self, folder):
        self.folder, self.address, self.nodes = Path(folder), None, []
        self.env = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}

    def add(self, cpus=1, gpus=0, ip="127.0.0.1", prefix=(), **env):
        home = self.folder / f"node{len(self.nodes)}"
        home.mkdir()
        options = [ip, *filter(None, [self.address]), f"--cpus={cpus}", f"--gpus={gpus}", f"--temp={self.folder}"]
        only_loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"} if ip == "127.0.0.1" else {}
        node = subprocess.Popen(
            [*prefix, sys.executable, Path(__file__).with_name("node.py"), *options],
            cwd=home,
            env=environment(**self.env, **only_loopback, **env),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        node.home = home
        self.nodes.append(node)
        self.address = node.stdout.readline().strip()
        assert self.address
        return node

    def kill(self, node):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(node.pid, signal.SIGKILL)
        node.communicate()


@pytest.fixture
def cluster():
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:  # short, for Ray's sockets
        nodes = Cluster(folder)
        yield nodes
        for node in nodes.nodes:
            if node.returncode is None:
                nodes.kill(node)
