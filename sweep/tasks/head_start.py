"""What a node can do before it has a task: import torch, and compile the kernels that the sweep will ask for."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sweep.cache import cache_environment
from sweep.config import Settings
from sweep.forks import Forked, ForkServer
from sweep.job import Job
from sweep.plan import Plan, preview
from sweep.tasks.cluster import in_ray_job


def cores_environment(sharing: int) -> dict[str, str]:
    """For one of `sharing` workers on this node, which divide its cores."""
    return cache_environment() | {"OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // sharing))}


class HeadStart:
    """The driver makes one for a private cluster, before Ray is up. Elsewhere each worker makes its own."""

    def __init__(self, job: Job, sharing: int) -> None:
        ours = next((spec for spec in job.backends if spec.name == "triton"), None)
        # WSL has the second.
        compiles = ours and job.device == "cuda" and any(Path("/dev", name).exists() for name in ("nvidiactl", "dxg"))
        environment = cores_environment(sharing)
        self._server = ForkServer(f"{__name__}:{'load_triton_too' if compiles else 'load_torch'}", environment)
        self.address = self._server.address
        # Eager times include the host's, which compiling would disturb.
        if ours and compiles and job.method.launch == "graph":
            with Path(os.devnull).open("w") as nowhere, contextlib.suppress(ConnectionError):
                arguments = job.preview, ours.grid, job.tuned
                function = "sweep.backends.triton_ahead:build_for_this_gpu"
                self._builder = Forked(self.address, function, arguments, [nowhere.fileno()], environment)

    def close(self) -> None:
        self._server.close()


@contextlib.contextmanager
def on_this_node(settings: Settings, plan: Plan) -> Iterator[str | None]:
    """For a private cluster, whose workers will be here. Gives the fork server's address."""
    keys = settings.keys
    if keys.cluster.address or in_ray_job():
        yield None
        return
    job = settings.job_on("cpu" if keys.device == "cpu" else "cuda", preview(plan, keys.order))
    with contextlib.closing(HeadStart(job, keys.cluster.workers or 1)) as head_start:
        yield head_start.address


def load_torch() -> None:
    """Nothing here may start CUDA or leave a thread running: neither survives a fork."""
    importlib.import_module("sweep.measure.bench")


def load_triton_too() -> None:
    # A Triton that is broken fails again as a backend, where it costs only its own rows.
    with ThreadPoolExecutor() as threads:
        with contextlib.suppress(Exception):
            from triton.backends.nvidia.driver import CudaUtils
            from triton.runtime.cache import triton_key

            threads.submit(triton_key)  # hashes its own library
            threads.submit(CudaUtils)  # runs the C compiler
        load_torch()
    with contextlib.suppress(Exception):
        importlib.import_module("sweep.backends.triton_ahead")
