"""Starting a private Ray cluster, or joining a running one."""

import contextlib
import functools
import ipaddress
import logging
import os
import secrets
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

import sweep
from sweep.errors import SweepError

PRIVATE_PREFIX = "sweep-ray-"
CONNECT_S = 4
OBJECT_STORE_BYTES = 128 << 20  # tasks and results are a few kilobytes
QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


def in_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


@contextlib.contextmanager
def connect(address: str | None, workers: int | None) -> Iterator[None]:
    """Ray reads its settings when first imported, so nothing may import it before this."""
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_UV_RUN_RUNTIME_ENV="0")
    with contextlib.ExitStack() as stack:
        if address is None and not in_ray_job():
            _start_private(stack, workers)
        else:
            _join(_find_cluster() if address in (None, "auto") else str(address), stack)
        yield


@contextlib.contextmanager
def without_head_services() -> Iterator[None]:
    """No dashboard process, autoscaler or log monitor.

    Even with the dashboard and usage statistics off, Ray starts that process, and it queries the cloud providers'
    metadata addresses. There is no option against it.
    """
    from ray._private.node import Node

    with mock.patch.multiple(
        Node, start_api_server=mock.DEFAULT, start_monitor=mock.DEFAULT, start_log_monitor=mock.DEFAULT
    ):
        yield


@functools.cache
def _private_token() -> str:
    return secrets.token_hex(32)  # once: Ray keeps the first token that it reads


def _start_private(stack: contextlib.ExitStack, workers: int | None) -> None:
    # The first keeps every port on loopback; the token keeps out this machine's other users.
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=_private_token())
    os.environ.pop("RAY_ADDRESS", None)
    import ray

    # Ray's sockets lie some 65 characters below this folder, and a socket's path may have 107.
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= 16 else "/tmp"
    folder = stack.enter_context(
        tempfile.TemporaryDirectory(prefix=PRIVATE_PREFIX, dir=parent, ignore_cleanup_errors=True)
    )
    stack.callback(ray.shutdown)
    with without_head_services():
        ray.init(
            address="local",
            # Our workers reserve none. It is how many processes Ray starts ahead, and side by side.
            num_cpus=min(workers or len(list(Path("/dev").glob("nvidia[0-9]*"))) or 1, os.cpu_count() or 1),
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            _temp_dir=folder,
            _system_config={"enable_metrics_collection": False, "memory_monitor_refresh_ms": 0},
            **QUIET,
        )
    stack.enter_context(_janitor(folder))


@contextlib.contextmanager
def _janitor(folder: str) -> Iterator[None]:
    """If the driver is killed outright, Ray's agents and its folder would stay. The end of a pipe tells this helper."""
    ours = [str(child.pid) for child in psutil.Process().children(recursive=True)]
    script = 'read -r _; kill -KILL "$@"; sleep 1; rm -rf -- "$0"'
    options: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
    with subprocess.Popen(["sh", "-c", script, folder, *ours], stdin=subprocess.PIPE, **options) as janitor:
        try:
            yield
        finally:
            janitor.kill()


def _find_cluster() -> str:
    """As Ray's own `auto`, except that it never picks another sweep's private cluster, nor guesses among several."""
    if (address := os.environ.get("RAY_ADDRESS", "auto")) not in ("", "auto") and "://" not in address:
        return address
    found: set[str] = set()
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            program, *options = path.read_text(errors="replace").split("\0")
            if program.endswith("/raylet") and not any(PRIVATE_PREFIX in option for option in options):
                found.update(option.partition("=")[2] for option in options if option.startswith("--gcs-address="))
    if not found:
        raise SweepError("cluster.address=auto: no Ray cluster runs on this machine. Give its head's HOST:PORT.")
    if len(found) > 1:
        raise SweepError(f"cluster.address=auto: several Ray clusters run here. Name one: {', '.join(sorted(found))}.")
    return found.pop()


def _join(address: str, stack: contextlib.ExitStack) -> None:
    host, _, port = address.rpartition(":")
    try:
        # Ray itself would keep trying for minutes.
        with socket.create_connection((host.strip("[]"), int(port)), CONNECT_S) as probe:
            if ipaddress.ip_address(probe.getpeername()[0]).is_loopback:
                os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # or Ray swaps in the machine's outside address
            own_ip = probe.getsockname()[0]
    except (OSError, ValueError) as error:
        raise SweepError(
            f"no Ray cluster answers at {address}: {getattr(error, 'strerror', None) or error}."
        ) from error
    os.environ.setdefault("RAY_py_gcs_connect_timeout_s", str(CONNECT_S))
    os.environ.setdefault("RAY_OVERRIDE_JOB_RUNTIME_ENV", "1")
    import ray

    try:
        _ensure_local_node(address, own_ip, stack)
        stack.callback(ray.shutdown)
        ray.init(address=address, runtime_env={"py_modules": [str(Path(sweep.__file__).parent)]}, **QUIET)
    except (ray.exceptions.RayError, OSError, RuntimeError) as error:
        raise SweepError(f"cannot join the Ray cluster at {address}: {' '.join(str(error).split())}") from error


def _ensure_local_node(address: str, own_ip: str, stack: contextlib.ExitStack) -> None:
    """A Ray driver needs a node of the cluster on its own machine. Where there is none, add one with no resources."""
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray._private.services import find_node_ids
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    ensure_token_if_auth_enabled(create_token_if_missing=False)
    members = {node.hex() for node in GcsClient(address=address).get_all_node_info(timeout=CONNECT_S)}
    if not members & find_node_ids():
        resources = {"num_cpus": 0, "num_gpus": 0, "object_store_memory": OBJECT_STORE_BYTES}
        parameters = RayParams(gcs_address=address, node_ip_address=own_ip, include_log_monitor=False, **resources)
        node = Node(parameters, head=False, shutdown_at_exit=False, spawn_reaper=True)
        stack.callback(node.kill_all_processes, check_alive=False, allow_graceful=True)
