"""From a composed Hydra config to checked, typed settings."""

import dataclasses
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from sweep.backends.grid import with_grids
from sweep.backends.registry import BackendSpec, resolve
from sweep.backends.user_code import check_helpers_agree
from sweep.errors import SweepError
from sweep.formats import FORMATS, OUTPUT_FORMATS, usual_activation
from sweep.job import Job, Method
from sweep.problem import LAYOUTS, OPS, Problem
from sweep.schema import DEFAULT_MAX_CALL_S, DEFAULT_SHAPES, Cluster, Schema, ShapeSet
from sweep.shapes.mnk import Mnk, read_mnk
from sweep.shapes.transformer import Transformer
from sweep.values import axis, flag, one_of, size

CONF = Path(__file__).parent / "conf"


@dataclass(frozen=True)
class Settings:
    routines: tuple[tuple[str, str, str, str], ...]  # (name, op, dtype, default act_dtype)
    models: tuple[Transformer, ...]
    written: dict[str, tuple[Mnk, ...]]  # by the name of their set
    tokens: tuple[int, ...]
    tp: tuple[int, ...]
    context: tuple[int, ...]
    batch: tuple[int, ...]
    act_dtype: tuple[str | None, ...]
    out_dtype: tuple[str | None, ...]
    layout: tuple[str, ...]
    bias: tuple[bool, ...]
    pdl: tuple[bool, ...]
    preshuffle: tuple[bool, ...]
    fast_accum: tuple[bool, ...]
    quantize_act: tuple[bool, ...]
    backends: tuple[BackendSpec, ...]
    autotune: tuple[bool, ...]
    keys: Schema  # for the keys that take one value
    yaml: str

    def backends_on(self, device: str) -> tuple[BackendSpec, ...]:
        dtypes = {dtype for _, _, dtype, _ in self.routines}
        return tuple(
            spec for spec in self.backends if spec.named or (device in spec.devices and any(map(spec.races, dtypes)))
        )

    def job_on(self, device: str, preview: tuple[Problem, ...] = ()) -> Job:
        keys = self.keys
        method = Method(keys.seed, **dataclasses.asdict(keys.timing), exhaustive=keys.tuning.exhaustive)
        max_call_s = keys.max_call_s or DEFAULT_MAX_CALL_S[device]
        limits = keys.timeout_s, keys.compile_timeout_s, max_call_s
        return Job(device, self.backends_on(device), method, *limits, preview, any(self.autotune), keys.tuning.remember)


def read_settings(config: DictConfig) -> Settings:
    # Merging into the schema again catches the keys that `+key=value` let in.
    merged = OmegaConf.merge(OmegaConf.structured(Schema), OmegaConf.to_container(config, resolve=True) or {})
    if not merged.shapes and merged.mnk is None:
        merged = OmegaConf.merge(merged, {"shapes": OmegaConf.load(CONF / "shapes" / f"{DEFAULT_SHAPES}.yaml")})
    keys = OmegaConf.to_object(merged)
    assert isinstance(keys, Schema)
    _check_single_values(keys)

    written = {name: axis(f"{name}.mnk", s.mnk, read_mnk) for name, s in keys.shapes.items() if s.mnk is not None}
    if keys.mnk is not None:
        written["mnk"] = axis("mnk", keys.mnk, read_mnk)
    settings = Settings(
        routines=_routines(keys),
        models=tuple(_model(name, sizes) for name, sizes in keys.shapes.items() if sizes.mnk is None or sizes.hidden),
        written=written,
        tokens=axis("tokens", keys.tokens, size),
        tp=axis("tp", keys.tp, size),
        context=axis("context", keys.context, size),
        batch=axis("batch", keys.batch, size),
        act_dtype=(None,) if keys.act_dtype is None else axis("act_dtype", keys.act_dtype, one_of(FORMATS)),
        out_dtype=(None,) if keys.out_dtype is None else axis("out_dtype", keys.out_dtype, one_of(OUTPUT_FORMATS)),
        layout=axis("layout", keys.layout, one_of(LAYOUTS)),
        bias=axis("bias", keys.bias, flag),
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


def _routines(keys: Schema) -> tuple[tuple[str, str, str, str], ...]:
    if not keys.routine:
        raise SweepError("routine is empty: give it at least one value.")
    asked = None if keys.dtype is None else axis("dtype", keys.dtype, one_of(FORMATS))
    routines = []
    for name, routine in keys.routine.items():
        op = one_of(OPS)("op", routine.op)
        fixed = routine.dtype and (one_of(FORMATS)("dtype", routine.dtype),)
        if fixed and asked and not {*asked} <= {*fixed, *routine.other_dtypes}:
            raise SweepError(
                f"dtype={','.join(asked)} contradicts routine {name}, which is {routine.dtype}. Use routine={op}."
            )
        for dtype in asked or fixed or ("bf16",):
            routines.append((name, op, dtype, dtype if routine.same_activation else usual_activation(dtype)))
    return tuple(routines)


def _model(name: str, sizes: ShapeSet) -> Transformer:
    values: dict[str, Any] = dataclasses.asdict(sizes)
    del values["mnk"]
    if sizes.kv_heads is None:
        values["kv_heads"] = sizes.heads
    if sizes.head_dim is None and sizes.hidden and sizes.heads and sizes.hidden % sizes.heads == 0:
        values["head_dim"] = sizes.hidden // sizes.heads
    if missing := [key for key, value in values.items() if value is None]:
        raise SweepError(f"shape set {name} needs either mnk or a model's sizes; it lacks {', '.join(missing)}.")
    model = Transformer(name, **{key: size(f"{name}.{key}", value) for key, value in values.items()})
    if model.heads % model.kv_heads:
        raise SweepError(f"shape set {name}: kv_heads={model.kv_heads} does not divide heads={model.heads}.")
    return model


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
    if all(op == "mm" for _, op, *_ in settings.routines):
        if settings.batch != (1,):
            raise SweepError(f"batch={max(settings.batch)} needs a bmm routine: mm has no batch.")
        for shape in (shape for shapes in settings.written.values() for shape in shapes):
            if shape.batch not in (None, 1):
                raise SweepError(f"the shape {'x'.join(map(str, shape))} has a batch, so it needs a bmm routine.")
