"""From a composed Hydra config to checked, typed settings."""

import dataclasses
import math
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from omegaconf import DictConfig, OmegaConf

from sweep.backends.grid import with_grids
from sweep.backends.registry import BackendSpec, resolve
from sweep.backends.user_code import check_helpers_agree
from sweep.errors import SweepError
from sweep.formats import FORMATS, OUTPUT_FORMATS
from sweep.job import Job, Method
from sweep.problem import LAYOUTS, OPS, Problem
from sweep.routing import ROUTINGS
from sweep.schema import DEFAULT_MAX_CALL_S, DEFAULT_SHAPES, Cluster, Schema, ShapeSet
from sweep.shapes.mnk import Mnk, read_mnk
from sweep.shapes.sources import read_source
from sweep.shapes.transformer import Transformer
from sweep.shapes.workload import Workload
from sweep.values import axis, flag, one_of, size, sizes

CONF = Path(__file__).parent / "conf"


class Chosen(NamedTuple):
    """A routine with one dtype. What the command leaves out is None."""

    name: str | None
    op: str | None
    dtype: str | None
    same_activation: bool


@dataclass(frozen=True)
class Settings:
    """An axis that the command leaves to the shapes' source, or to the default, is empty."""

    routines: tuple[Chosen, ...]
    models: tuple[Transformer, ...]
    workloads: tuple[Workload, ...]
    written: dict[str, tuple[Mnk, ...]]  # by the name of their set
    tokens: tuple[int, ...]
    tp: tuple[int, ...]
    context: tuple[int, ...]
    batch: tuple[int, ...]
    act_dtype: tuple[str, ...]
    out_dtype: tuple[str, ...]
    layout: tuple[str, ...]
    bias: tuple[bool, ...]
    routing: tuple[str, ...]
    top_k: tuple[int, ...]
    pdl: tuple[bool, ...]
    preshuffle: tuple[bool, ...]
    fast_accum: tuple[bool, ...]
    quantize_act: tuple[bool, ...]
    backends: tuple[BackendSpec, ...]
    autotune: tuple[bool, ...]
    keys: Schema  # for the keys that take one value
    yaml: str

    def backends_on(self, device: str) -> tuple[BackendSpec, ...]:
        return tuple(spec for spec in self.backends if spec.named or device in spec.devices)

    def notes(self) -> list[str]:
        """On what the files hold that is not swept, and on keys that have nothing to act on."""
        keeps_types = any(routine.dtype is None for routine in self.routines)
        lines = [line for workload in self.workloads for line in workload.report(keeps_types)]
        idle = dict.fromkeys(() if self.models else ("tokens", "tp", "context"), "a model")
        if not self.written or all(routine.op != "grouped_mm" for routine in self.routines):
            idle["top_k"] = "an mnk under grouped_mm"
        changed = (key for key in idle if getattr(self, key) != sizes(key, getattr(Schema(), key)))
        return lines + [f"{key} has no effect here: it applies to {idle[key]}." for key in changed]

    @property
    def method(self) -> Method:
        return Method(self.keys.seed, **dataclasses.asdict(self.keys.timing), exhaustive=self.keys.tuning.exhaustive)

    def job_on(self, device: str, preview: tuple[Problem, ...] = ()) -> Job:
        keys, method = self.keys, self.method
        max_call_s = keys.max_call_s or DEFAULT_MAX_CALL_S[device]
        limits = keys.timeout_s, keys.compile_timeout_s, max_call_s
        return Job(device, self.backends_on(device), method, *limits, preview, any(self.autotune), keys.tuning.remember)


def check_outs(jobs: list[Settings]) -> None:
    """A run holds one row for each case, so a later job would be refused, or would replace an earlier one's rows."""
    methods: dict[str, Method] = {}
    for job in jobs:
        if (out := job.keys.out) and methods.setdefault(out, job.method) != job.method:
            example = "'out=FOLDER/${hydra:job.num}'"
            raise SweepError(f"these jobs measure differently, so they cannot share out={out}. Try {example}.")


def read_settings(config: DictConfig) -> Settings:
    # Merging into the schema again catches the keys that `+key=value` let in.
    merged = OmegaConf.merge(OmegaConf.structured(Schema), OmegaConf.to_container(config, resolve=True) or {})
    if not merged.shapes and merged.mnk is None and merged.shapes_from is None:
        merged = OmegaConf.merge(merged, {"shapes": OmegaConf.load(CONF / "shapes" / f"{DEFAULT_SHAPES}.yaml")})
    keys = OmegaConf.to_object(merged)
    assert isinstance(keys, Schema)
    _check_single_values(keys)

    written = {name: axis(f"{name}.mnk", s.mnk, read_mnk) for name, s in keys.shapes.items() if s.mnk is not None}
    if keys.mnk is not None:
        written["mnk"] = axis("mnk", keys.mnk, read_mnk)
    workloads = tuple(map(read_source, _optional("shapes_from", keys.shapes_from, lambda _, value: str(value))))
    models = [_model(name, given) for name, given in keys.shapes.items() if given.mnk is None or given.hidden]
    settings = Settings(
        routines=_routines(keys),
        models=(*models, *(each.model for each in workloads if each.model)),
        workloads=workloads,
        written=written,
        tokens=sizes("tokens", keys.tokens),
        tp=sizes("tp", keys.tp),
        context=sizes("context", keys.context),
        batch=() if keys.batch is None else sizes("batch", keys.batch),
        act_dtype=_optional("act_dtype", keys.act_dtype, one_of(FORMATS)),
        out_dtype=_optional("out_dtype", keys.out_dtype, one_of(OUTPUT_FORMATS)),
        layout=_optional("layout", keys.layout, one_of(LAYOUTS)),
        bias=_optional("bias", keys.bias, flag),
        routing=_optional("routing", keys.routing, one_of(ROUTINGS)),
        top_k=sizes("top_k", keys.top_k),
        pdl=axis("pdl", keys.pdl, flag),
        preshuffle=axis("preshuffle", keys.preshuffle, flag),
        fast_accum=axis("fast_accum", keys.fast_accum, flag),
        quantize_act=axis("quantize_act", keys.quantize_act, flag),
        backends=_backends(keys),
        autotune=axis("autotune", keys.autotune, flag),
        keys=keys,
        yaml=OmegaConf.to_yaml(merged),
    )
    _check_combinations(settings)
    return settings


def _optional[T: Hashable](key: str, value: Any, read: Callable[[str, Any], T]) -> tuple[T, ...]:
    return () if value is None else axis(key, value, read)


def _check_single_values(keys: Schema) -> None:
    one_of(("auto", "cuda", "cpu"))("device", keys.device)
    one_of(("longest", "given"))("order", keys.order)
    one_of(("cold", "warm"))("timing.cache", keys.timing.cache)
    one_of(("graph", "eager"))("timing.launch", keys.timing.launch)
    one_of(("rested", "sustained"))("timing.load", keys.timing.load)
    _check_cluster(keys.cluster)
    positive = {"timeout_s": keys.timeout_s, "compile_timeout_s": keys.compile_timeout_s, "max_call_s": keys.max_call_s}
    positive |= {"timing.interval": keys.timing.interval, "timing.budget_s": keys.timing.budget_s}
    for name, value in (positive | {"cluster.wait_s": keys.cluster.wait_s}).items():
        if value is not None and (value <= 0 or math.isnan(value)):
            raise SweepError(f"{name} must be above 0, not {value:g}.")
    if not 0 <= keys.seed < 2**63:
        raise SweepError(f"seed must be from 0 to 2^63 - 1, not {keys.seed}.")
    if keys.out == "":
        raise SweepError("out is empty: name a folder, or leave the key out.")


def _check_cluster(cluster: Cluster) -> None:
    if cluster.workers is not None:
        size("cluster.workers", cluster.workers)
    if cluster.address not in (None, "auto"):
        found = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", cluster.address or "")
        if not found or int(found[1]) > 65535:
            raise SweepError(f"cluster.address must be auto or the head's HOST:PORT, not '{cluster.address}'.")


def _routines(keys: Schema) -> tuple[Chosen, ...]:
    asked = _optional("dtype", keys.dtype, one_of(FORMATS))
    routines = [] if keys.routine else [Chosen(None, None, dtype, False) for dtype in asked or (None,)]
    for name, routine in keys.routine.items():
        op = one_of(OPS)("op", routine.op)
        fixed = _optional("dtype", routine.dtype, one_of(FORMATS))
        if fixed and asked and not {*asked} <= {*fixed, *routine.other_dtypes}:
            raise SweepError(
                f"dtype={','.join(asked)} contradicts routine {name}, which is {routine.dtype}. Use routine={op}."
            )
        routines += [Chosen(name, op, dtype, routine.same_activation) for dtype in asked or fixed or (None,)]
    return tuple(routines)


def _model(name: str, given: ShapeSet) -> Transformer:
    values: dict[str, Any] = {key: value for key, value in vars(given).items() if value is not None and key != "mnk"}
    if given.heads:
        values.setdefault("kv_heads", given.heads)
        if given.hidden and given.hidden % given.heads == 0:
            values.setdefault("head_dim", given.hidden // given.heads)
    if given.experts and given.intermediate:
        values.setdefault("expert_intermediate", given.intermediate)
    required = [each.name for each in dataclasses.fields(Transformer) if each.default is each.default_factory][1:]
    if missing := [key for key in required if key not in values]:
        raise SweepError(f"shape set {name} needs either mnk or a model's sizes; it lacks {', '.join(missing)}.")
    for key in values.keys() - {"gated"}:
        if values[key] or key in required:
            size(f"{name}.{key}", values[key])
    return Transformer(name, **values)


def _backends(keys: Schema) -> tuple[BackendSpec, ...]:
    names = axis("backend", keys.backend, lambda _, value: str(value))
    specs: dict[str, BackendSpec] = {}
    for spec in (spec for name in names for spec in resolve(name, remote=bool(keys.cluster.address))):
        if spec.named or spec.name not in specs:
            specs[spec.name] = spec
    check_helpers_agree(spec.code for spec in specs.values() if spec.code)
    return with_grids(list(specs.values()), keys.configs)


def _check_combinations(settings: Settings) -> None:
    for model in settings.models:
        for tp in settings.tp:
            model.check_tp(tp)
    ops = {routine.op for routine in settings.routines}
    if ops <= {"mm", None}:
        if max(settings.batch, default=1) > 1 and (settings.models or settings.written):
            raise SweepError(f"batch={max(settings.batch)} needs a bmm routine: mm has no batch.")
        for shape in (shape for shapes in settings.written.values() for shape in shapes):
            if shape.batch not in (None, 1):
                raise SweepError(f"the shape {'x'.join(map(str, shape))} has a batch, so it needs a bmm routine.")
    if ops == {"grouped_mm"}:
        if dense := [model.name for model in settings.models if not model.experts]:
            raise SweepError(f"{dense[0]} has no experts for grouped_mm. Try shapes=mixtral8x7b, or mnk=ExMxNxK.")
        if settings.bias == (True,):
            raise SweepError("grouped_mm takes no bias.")
