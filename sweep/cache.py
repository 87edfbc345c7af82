"""Where a node keeps compiled kernels. Home folders are often on a network, where many nodes' locks crawl or fail."""

import getpass
import os
import tempfile
from pathlib import Path

from sweep.errors import SweepError

FOLDERS = {
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "TRTLLM_DG_CACHE_DIR": "deepgemm",
    "HUMMING_CACHE_DIR": "humming",
    "HUMMING_TMP_DIR": "humming-tmp",
}


def node_cache() -> Path:
    path = Path(os.environ.get("SWEEP_CACHE_DIR") or Path(tempfile.gettempdir(), f"sweep-{getpass.getuser()}"))
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if path.stat().st_uid != os.getuid():  # code is loaded from it
        raise SweepError(f"the cache folder {path} belongs to another user; set SWEEP_CACHE_DIR")
    return path.resolve()


def cache_environment() -> dict[str, str]:
    """Points each library at the node's cache, unless the user has chosen a folder for it."""
    cache = node_cache()
    return {name: os.environ.get(name, str(cache / folder)) for name, folder in FOLDERS.items()}
