"""Hydra's and OmegaConf's complaints, said shortly and with the nearest valid value."""

import dataclasses
import re

from hydra.errors import MissingConfigException, OverrideParseException
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from sweep.config import CONF
from sweep.errors import SweepError, unknown
from sweep.schema import Routine, ShapeSet, keys

GROUPS = {"routine": Routine, "shapes": ShapeSet}


def explain(error: BaseException) -> SweepError:
    text = str(error)
    if isinstance(error, MissingConfigException) and "/" in (error.missing_cfg_file or ""):
        group, _, name = str(error.missing_cfg_file).partition("/")
        # Hydra lists the options for a single value only.
        options = error.options or [path.stem for path in (CONF / group).glob("*.yaml")]
        return unknown("shape set" if group == "shapes" else group, name, options)
    if isinstance(error, OverrideParseException):
        return SweepError(
            f"cannot read '{error.override}'. Write KEY=VALUE or KEY=[A,B], with no spaces; "
            "put quotes around a value with other signs: \"KEY='a b'\"."
        )
    if found := re.search(r"Ambiguous value for argument '([^=]+)=(.*)'", text):
        return SweepError(f"write {found[1]}=[{found[2]}] for one sweep over them all, or add -m for a sweep each.")
    if found := re.search(r"Could not override '(.+?)'", text):
        return _unknown_key(found[1])

    file = re.search(r"In '(.+?)':", text)
    place = f"in {file[1]}: " if file else ""
    cause = error.__cause__ or error.__context__
    inner = error if isinstance(error, OmegaConfBaseException) else cause
    if isinstance(inner, ConfigKeyError | ConfigAttributeError) and inner.full_key:
        return SweepError(place + str(_unknown_key(inner.full_key)))
    if file and file[1].partition("/")[0] in GROUPS and re.search("is not a subclass|Cannot merge", text):
        return SweepError(f"{place}the keys must stand under a name of their own, as in 'mine: {{mnk: [8x64x64]}}'.")
    if isinstance(inner, OmegaConfBaseException):
        return SweepError(f"{place}{inner.full_key or 'config'}: {str(inner).splitlines()[0]}")
    return SweepError(" ".join(text.partition("Config search path")[0].split()))


def _unknown_key(name: str) -> SweepError:
    parts = name.split(".")
    if parts[0] == "configs" and parts[1:]:
        return SweepError(f"write +{name}=…: Hydra wants a plus before a key that it adds.")
    if parts[0] in GROUPS and len(parts) == 3:
        return unknown(f"key of {parts[1]}:", parts[2], [field.name for field in dataclasses.fields(GROUPS[parts[0]])])
    valid = [*GROUPS, "+experiment", *(key for key, _, _ in keys())]
    return unknown("key", name, valid, "See sweep --help.", listed=False)
