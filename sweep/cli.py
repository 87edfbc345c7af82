"""The command line."""

import argparse
import contextlib
import errno
import gc
import io
import itertools
import os
import re
import sys
import tempfile
from typing import NoReturn, cast

from sweep import __version__, commands
from sweep.commands import COMMANDS
from sweep.errors import SweepError, printable, unknown


def main() -> NoReturn:
    if sys.argv[1:] == ["--version"]:
        print(f"sweep {__version__}")
        sys.exit(0)
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="replace")
    try:
        status = commands.run() if sys.argv[1:2] and sys.argv[1] in COMMANDS else _sweep()
        sys.stdout.flush()
    except SweepError as error:
        print(f"sweep: error: {printable(str(error))}", file=sys.stderr)
        status = 1
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would fail to flush it again as it ends
        if error.errno == errno.ENOSPC:
            print(f"sweep: error: cannot write: {error.strerror}.", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        status = 130
    except SystemExit as stop:
        status = 1 if stop.code else 0  # argparse would say 2
    sys.exit(status)


def _sweep() -> int:
    import hydra
    from hydra.core.config_store import ConfigStore
    from hydra.errors import HydraException
    from omegaconf import DictConfig, OmegaConf
    from omegaconf.errors import OmegaConfBaseException
    from yaml import YAMLError

    from sweep.config import CONF, check_outs, read_settings
    from sweep.hydra_errors import explain
    from sweep.overrides import override
    from sweep.plan import for_plan, make_plan
    from sweep.schema import Schema, key_help

    if listing := sys.argv[1:2] == ["shapes"]:
        del sys.argv[1]
        if sources := list(itertools.takewhile(lambda each: "=" not in each and each[:1] != "-", sys.argv[1:])):
            sys.argv[1 : 1 + len(sources)] = [override("shapes_from", sources)]
    if sys.argv[1:2] and re.fullmatch(r"\w+", sys.argv[1]):
        raise unknown("command", sys.argv[1], [*COMMANDS, "shapes"], "A sweep takes KEY=VALUE; see sweep --help.")
    for argument in sys.argv:
        if empty := re.fullmatch(r"(shapes|routine)=(\[\s*\])?", argument):  # Hydra would take it for "not given"
            raise SweepError(f"{empty[1]} is empty: give it at least one value.")
    configs: list[DictConfig] = []

    # Hydra only composes. With -m, every job's input is therefore checked before the first one starts.
    @hydra.main(config_path=str(CONF), config_name="config", version_base="1.3")
    def collect(config: DictConfig) -> None:
        with contextlib.suppress(OmegaConfBaseException):  # it fails again below, without Hydra's words around it
            OmegaConf.resolve(config)  # now, while ${hydra:...} has a job to refer to
        configs.append(config)

    ConfigStore.instance().store("schema", Schema)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # raise, rather than print and exit
    # One of Hydra 1.3's help texts is a lazy object, which this check of Python 3.14's refuses.
    argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    with tempfile.TemporaryDirectory() as scratch:
        OmegaConf.register_new_resolver("scratch", lambda: scratch, replace=True)
        OmegaConf.register_new_resolver("key_help", key_help, replace=True)
        gc.disable()  # reading a large file makes millions of objects, and no cycles
        try:
            collect()
            check_outs(jobs := list(map(read_settings, configs)))
            sweeps = [(settings, make_plan(settings)) for settings in jobs]
        except (HydraException, OmegaConfBaseException, YAMLError, OSError, ValueError) as error:
            raise explain(error) from error
        finally:
            gc.freeze()
            gc.enable()

    status = 0
    for settings, plan in sweeps:
        settings = for_plan(settings, plan)
        for note in settings.notes():
            print(printable(note), file=sys.stderr)
        # Imported late: --help and a refusal need neither Arrow nor rich.
        if listing:
            from sweep.report.shapes import print_shapes

            print_shapes(plan)
        elif settings.keys.dry_run:
            from sweep.report.dry_run import print_plan

            print_plan(settings, plan)
        else:
            from sweep.tasks.head_start import on_this_node

            with on_this_node(settings, plan) as fork_server:
                from sweep.run import run

                status = max(status, run(settings, plan, fork_server))
    return status
