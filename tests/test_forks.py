import contextlib
import os
import signal
import sys
import time

import psutil
import pytest

from sweep.forks import Forked, ForkServer
from tests.helpers import environment, wait_until


def prepare():
    global PREPARED_BY
    PREPARED_BY = os.getpid()


def broken():
    raise ImportError("libtorch is missing")


def report(word):
    print(word, os.environ["GREETING"], os.getpid() != PREPARED_BY)
    sys.exit(7)


def linger():
    print(os.getpid())
    time.sleep(60)


@pytest.fixture
def fork(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(function, *arguments, prepare="prepare"):
            server = stack.enter_context(contextlib.closing(ForkServer(f"{__name__}:{prepare}", environment())))
            with (tmp_path / "output").open("w") as output:
                process = Forked(
                    server.address, f"{__name__}:{function}", arguments, [output.fileno()], {"GREETING": "hi"}
                )
            return server, process, (tmp_path / "output").read_text

        yield start


def test_a_process_gets_the_imports_its_arguments_and_its_environment(fork):
    _, process, output = fork("report", "word")
    assert (process.wait(60), output()) == (7, "word hi True\n")


def test_a_failed_import_is_reported_by_the_process(fork):
    _, process, output = fork("report", "word", prepare="broken")
    assert (process.wait(60), "libtorch is missing" in output()) == (1, True)


def test_a_signal_is_passed_on(fork):
    _, process, output = fork("linger")
    wait_until(output)
    assert process.wait(0) is None
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == -signal.SIGTERM


@pytest.mark.parametrize("gone", ["handle", "server"])
def test_a_process_outlives_neither_its_handle_nor_the_server(fork, gone):
    server, process, output = fork("linger")
    child = psutil.Process(int(wait_until(lambda: output().endswith("\n") and output())))
    if gone == "handle":
        del process
    else:
        server.close()
        assert process.wait(60) == -signal.SIGKILL
        with pytest.raises(ConnectionError):
            Forked(server.address, "os:getpid", (), [1], {})
    with contextlib.suppress(psutil.NoSuchProcess):
        wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE, 30)


@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to become another user")
def test_another_user_is_not_served(fork, monkeypatch):
    server, _, _ = fork("report", "word")
    monkeypatch.setattr("sweep.forks._same_user", lambda line: True)  # only the server's check is left
    os.seteuid(65534)
    try:
        with contextlib.suppress(ConnectionError):
            assert Forked(server.address, "os:getpid", (), [1], {}).wait(60) == -signal.SIGKILL
    finally:
        os.seteuid(0)
