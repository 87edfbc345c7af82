"""What the driver and a worker agree on, once for a whole sweep."""

import json
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from sweep.backends.registry import BackendSpec
from sweep.problem import Problem


@dataclass(frozen=True)
class Method:
    """The settings that change what a measurement means. Rows that differ in these are never reused."""

    seed: int = 0
    interval: float = 0.005  # sampling stops once each median is known to this share of itself
    budget_s: float = 0.25  # or after this much sampling on one problem
    cache: str = "cold"
    launch: str = "graph"
    load: str = "rested"
    exhaustive: bool = False  # every candidate is a finalist


@dataclass(frozen=True)
class Job:
    device: str  # "cuda" or "cpu"
    backends: tuple[BackendSpec, ...]
    method: Method
    timeout_s: float
    compile_timeout_s: float
    max_call_s: float
    preview: tuple[Problem, ...] = ()  # some of the plan's problems, in the order of their turns
    tuned: bool = False  # whether any of the rows asked for is
    remember: bool = False
    fork_server: str | None = None  # the address of one that the driver has started on the workers' node


class BackendInfo(NamedTuple):
    tunable: bool
    versions: str  # JSON: everything that the backend's results depend on


@dataclass(frozen=True)
class WorkerInfo:
    device: str  # the model's name: rows are ranked within one
    device_uuid: str | None
    host: str
    driver: str | None
    peak_gbps: float
    backends: dict[str, BackendInfo]


class Suspect(NamedTuple):
    """Whose code is running: one config of a backend, or with no config the backend as a whole."""

    backend: str
    config: str | None = None


class Phase(Enum):
    """What is being done, which decides the time limit."""

    LOAD = "loading"
    COMPILE = "compiling"
    FIRST_CALL = "making its first call"  # may compile, may hang: only the stack tells which
    RUN = "running"


def way_asked(method: str) -> dict[str, str]:
    """From a row's `method`: what its columns of these names would say, had the call allowed it."""
    asked = json.loads(method)
    return {"timer": asked["launch"], "cache": asked["cache"], "load": asked["load"]}
