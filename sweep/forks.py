"""A server that imports torch once, and forks processes for whoever asks.

The import takes seconds. This way it overlaps Ray's start, a node pays for it once, and a process that a kernel has
killed is replaced at once. multiprocessing's own fork server serves only its descendants, and a Ray actor is not one.
"""

import contextlib
import ctypes
import gc
import os
import pickle
import pkgutil
import secrets
import signal
import socket
import struct
import subprocess
import sys
import threading
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

PR_SET_PDEATHSIG = 1
MOST_FILES = 8


def die_with(parent: int) -> None:
    """However the parent dies, and whatever this process is doing then."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


class ForkServer:
    """`prepare` is module:function, which it calls first. Requests may come at once, and wait for that."""

    def __init__(self, prepare: str, environment: dict[str, str]) -> None:
        self.address = f"\0sweep-{secrets.token_hex(16)}"  # abstract, so no file is left however it ends
        # This very copy of the package, in place of the working folder, which could shadow anything.
        find = f"import sys; sys.path[0] = {str(Path(__file__).parents[1])!r}; import sweep; del sys.path[0]"
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.address)
            listener.listen(socket.SOMAXCONN)
            serve = f"from {__name__} import serve; serve({os.getpid()}, {listener.fileno()}, {prepare!r})"
            self._process = subprocess.Popen(
                [sys.executable, "-uc", f"{find}; {serve}"],
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # Ctrl-C is for the driver to handle
            )

    def close(self) -> None:
        """Whatever it has forked dies with it."""
        self._process.kill()
        self._process.wait()


class Forked:
    """A process that calls module:function with `arguments`, and then the numbers of the `files` after the first.

    It prints to the first file, and lives no longer than this handle. Raises ConnectionError if the server is gone.
    """

    def __init__(
        self, address: str, function: str, arguments: tuple, files: Sequence[int], environment: dict[str, str]
    ) -> None:
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(address)
            if not _same_user(line):
                raise ConnectionRefusedError(address)
            socket.send_fds(line, [b"."], files)
            self._line = Connection(line.detach())
        self._line.send((function, pickle.dumps(arguments), os.environ | environment, Path.cwd()))
        self._status: int | None = None

    def wait(self, seconds: float | None = None) -> int | None:
        """The exit status as subprocess gives it, or None if the process is still running by then."""
        if self._status is None and self._line.poll(seconds):
            try:
                self._status = self._line.recv()
            except (EOFError, ConnectionError):
                self._status = -signal.SIGKILL  # with the server
        return self._status

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(ConnectionError):
            self._line.send(number)


def _same_user(line: socket.socket) -> bool:
    """An abstract socket has no permissions of its own."""
    _, user, _ = struct.unpack("iII", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return user == os.getuid()


def serve(parent: int, listener_fd: int, prepare: str) -> NoReturn:
    die_with(parent)
    server, listener, failure = os.getpid(), socket.socket(fileno=listener_fd), ""
    gc.disable()
    try:
        pkgutil.resolve_name(prepare)()
    except Exception:
        failure = traceback.format_exc()  # for each process to report, since nobody listens here
    gc.freeze()  # or each fork's collector would walk through torch's modules, and so copy their pages
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as line:
            if _same_user(line) and not os.fork():
                try:
                    listener.close()
                    die_with(server)
                    _keep(line, failure)
                finally:
                    os._exit(1)


def _keep(request: socket.socket, failure: str) -> None:
    """Only a parent can learn how a process ended, so each has one that passes on signals and its status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    keeper, files = os.getpid(), socket.recv_fds(request, 1, MOST_FILES)[1]
    line = Connection(request.detach())
    order: tuple[str, bytes, dict, Path] = line.recv()
    if not (child := os.fork()):
        line.close()
        die_with(keeper)
        os._exit(_run(*order, files, failure))
    for file in files:
        os.close(file)

    def relay() -> None:
        try:
            while True:
                os.kill(child, line.recv())
        except (EOFError, ConnectionError):
            os._exit(1)

    threading.Thread(target=relay, daemon=True).start()
    line.send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _run(function: str, arguments: bytes, environment: dict, folder: Path, files: list[int], failure: str) -> int:
    output, *others = files
    for standard in (1, 2):
        os.dup2(output, standard)
    for file in files:
        os.set_inheritable(file, False)
    try:
        if failure:
            sys.exit(failure)
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        pkgutil.resolve_name(function)(*pickle.loads(arguments), *others)
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0
