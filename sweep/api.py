"""Running a sweep from Python."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa

from sweep.errors import SweepError
from sweep.overrides import override
from sweep.store.folder import new_folder, remove_if_unused
from sweep.store.read import read_runs
from sweep.store.schema import RESULTS

ERROR = "sweep: error: "


def run(*arguments: str, out: str | Path | None = None, **keys: Any) -> pa.Table:
    """Every row in the run's folder, failed ones too. `arguments` are as on the command line, for keys with a dot.

    The sweep has a process of its own, so it leaves this one's Ray, CUDA and signal handlers alone.
    """
    folder = Path(out) if out else new_folder(Path("outputs"))
    overrides = [override(*each) for each in (keys | {"out": folder.expanduser().absolute()}).items()]
    try:
        with subprocess.Popen(
            [sys.executable, "-m", "sweep", *overrides, *arguments], stderr=subprocess.PIPE, text=True
        ) as process:
            last = ""
            for last in process.stderr or ():
                sys.stderr.write("" if last.startswith(ERROR) else last)
    finally:
        if not out:
            remove_if_unused(folder)
    if process.returncode not in (0, 3):
        raise SweepError(last.removeprefix(ERROR).strip() or f"the sweep ended with status {process.returncode}")
    return read(folder.expanduser())


def read(*runs: str | Path) -> pa.Table:
    """Finished runs or not. Where several have the same case, its latest row."""
    return read_runs(list(map(Path, runs)), RESULTS.names)
