"""Python processes that run this very copy of the package, and never outlive their parent."""

import ctypes
import os
import signal
import sys
from pathlib import Path

PR_SET_PDEATHSIG = 1


def python_command(module: str) -> list[str]:
    """Runs the module's main()."""
    # In place of the working folder, which could shadow anything.
    find = f"import sys; sys.path[0] = {str(Path(__file__).parents[1])!r}; import sweep; del sys.path[0]"
    tie = f"from sweep.subprocesses import die_with; die_with({os.getpid()})"
    return [sys.executable, "-uc", f"{find}; {tie}; from {module} import main; main()"]


def die_with(parent: int) -> None:
    """However the parent dies, and whatever this process is doing then."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        sys.exit()
