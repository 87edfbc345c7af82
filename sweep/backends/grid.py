"""The `configs` key: a pinned config, or the user's own grid, in place of a backend's candidates."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from sweep.backends.protocol import Config
from sweep.backends.registry import BackendSpec
from sweep.errors import SweepError, unknown
from sweep.values import axis

MAX_CONFIGS = 4096


def with_grids(specs: Sequence[BackendSpec], configs: dict[str, Any]) -> tuple[BackendSpec, ...]:
    """A user's backend goes by its NAME alone, since a file's name cannot be part of a key."""
    short = [spec.name.rpartition(":")[2] for spec in specs]
    for name in configs.keys() - short:
        raise unknown("backend under configs:", name, set(short), "It must be in this sweep's backend list.")
    return tuple(
        dataclasses.replace(spec, grid=_grid(f"configs.{name}", configs[name], spec)) if name in configs else spec
        for name, spec in zip(short, specs, strict=True)
    )


def contending(offered: Iterable[Config], grid: Sequence[Config], tuned: bool) -> list[Config]:
    """Which configs run, given those that a backend offers. The first is what an untuned row reports."""
    rest = iter(offered)
    if (default := next(rest, None)) is None:
        raise ValueError("configs() gave no config")
    if grid:
        return [_overlay(default, changes) for changes in grid]
    return [default, *rest] if tuned else [default]


def _overlay(default: Config, changes: Config) -> Config:
    """One point of a grid. What it leaves out stays as in the backend's default for the problem."""
    for name, value in changes.items():
        if name not in default:
            raise unknown("option", name, default)
        if default[name] is not None and type(value) is not type(default[name]) and type(default[name]) is not float:
            raise SweepError(f"{name} must be of the same type as its default, {default[name]!r}, not {value!r}.")
    return default | changes


def _grid(key: str, given: Any, spec: BackendSpec) -> tuple[Config, ...]:
    if spec.tunable is False:
        raise SweepError(f"{key}: this backend has nothing to configure.")
    blocks = given if isinstance(given, list) else [given]
    if not blocks or not all(isinstance(block, dict) and block for block in blocks):
        raise SweepError(f"{key} must give each of some options a value or a list, as in {key}.OPTION=[1,2].")
    axes = [{name: axis(f"{key}.{name}", values, _plain) for name, values in block.items()} for block in blocks]
    for name in itertools.chain(*axes):
        if spec.keys is not None and name not in spec.keys:
            raise unknown(f"option of {spec.name}:", name, spec.keys)
    if (count := sum(math.prod(map(len, block.values())) for block in axes)) > MAX_CONFIGS:
        raise SweepError(f"{key} has {count:,} combinations, and the limit is {MAX_CONFIGS:,}.")
    return tuple(dict(zip(block, each, strict=True)) for block in axes for each in itertools.product(*block.values()))


def _plain(key: str, value: Any) -> Any:
    if not isinstance(value, str | int | float):
        raise SweepError(f"{key} must be a number, a word, true or false, or a list of those; not '{value}'.")
    return value
