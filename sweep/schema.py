"""The config's keys, as Hydra sees them. OmegaConf has no type for "one value or a list", so axes are Any here."""

import dataclasses
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sweep.job import Method

DEFAULT_SHAPES = "llama8b"
DEFAULT_TOKENS = [1, 4, 12, 16, 64, 200, 512, 1024, 3000, 4096]
DEFAULT_MAX_CALL_S = {"cuda": 2.0, "cpu": 0.25}


def key(default: Any, text: str) -> Any:
    if isinstance(default, list | dict):
        return field(default_factory=default.copy, metadata={"help": text})
    return field(default=default, metadata={"help": text})


@dataclass
class Routine:
    op: str
    dtype: str | None = None
    other_dtypes: list[str] = field(default_factory=list)  # that the dtype key may choose instead
    same_activation: bool = False  # A has B's format, even where that is not usual


@dataclass
class ShapeSet:
    """Either a transformer's sizes, or shapes written out."""

    hidden: int | None = None
    intermediate: int | None = None
    heads: int | None = None
    kv_heads: int | None = None
    head_dim: int | None = None
    vocab: int | None = None
    layers: int | None = None
    gated: bool = True
    experts: int | None = None
    top_k: int | None = None
    expert_intermediate: int | None = None
    shared_intermediate: int | None = None
    dense_layers: int | None = None
    kv_rank: int | None = None
    q_rank: int | None = None
    rope_dim: int | None = None
    value_dim: int | None = None
    mnk: Any = None


@dataclass
class Cluster:
    address: str | None = key(None, "a running Ray cluster, auto or HOST:PORT; default: a private local one")
    workers: int | None = key(None, "default: one per GPU, or one per node on CPUs")
    wait_s: float = key(120.0, "how long to wait for a worker while there is none")


@dataclass
class Timing:
    interval: float = key(Method.interval, "stop sampling once each median is known to this share")
    budget_s: float = key(Method.budget_s, "or after this long on one problem")
    cache: str = key(Method.cache, "cold weights, as in serving, or warm")
    launch: str = key(Method.launch, "graph, or eager with the host's cost")
    load: str = key(Method.load, "rested, at the full clock, or sustained")


@dataclass
class Tuning:
    remember: bool = key(True, "reuse the choice from a node's earlier search")
    exhaustive: bool = key(Method.exhaustive, "check and time every candidate in full")


@dataclass
class Schema:
    routine: dict[str, Routine] = field(default_factory=dict)
    shapes: dict[str, ShapeSet] = field(default_factory=dict)
    mnk: Any = key(None, f"shapes as MxNxK or BxMxNxK; with no shapes at all: {DEFAULT_SHAPES}")
    shapes_from: Any = key(None, "a model (config.json, folder or hub id), a trace, or a list of cases")
    tokens: Any = key(DEFAULT_TOKENS, "a model's token counts; ranges are 1..16, 16..256+16, 1..4096x2")
    tp: Any = key(1, "a model's tensor-parallel degree")
    context: Any = key(4096, "the KV cache's length in a model's attention products")
    batch: Any = key(None, "the batch of bmm, or the experts of an MxNxK in grouped_mm; default: 1")
    top_k: Any = key(1, "experts for each token, for an ExMxNxK in grouped_mm")
    routing: Any = key(None, "how grouped_mm shares rows among experts: even (default), skewed")
    dtype: Any = key(
        None, "B's format: bf16 (default), fp16, fp32 (IEEE), tf32, fp8, fp8_row, fp8_block, mxfp4, nvfp4, fp4"
    )
    act_dtype: Any = key(None, "A's format; default: as dtype, but bf16 with mxfp4 and nvfp4")
    out_dtype: Any = key(None, "C's format: bf16, fp16, fp32, fp4; default: as A, or bf16 if A is quantised")
    layout: Any = key(None, "nt (default: B stored N×K, as in nn.Linear), nn, tn, tt")
    bias: Any = key(None, "add a bias of length N; default: false")
    pdl: Any = key(False, "programmatic dependent launch")
    preshuffle: Any = key(True, "let backends lay quantised weights out anew, untimed")
    fast_accum: Any = key(False, "let quantised products keep partial sums in less than fp32")
    quantize_act: Any = key(False, "hand A over in bf16, and time its quantising too")
    backend: Any = key("auto", "auto, all, a name from `sweep backends`, FILE.py:NAME or package.module:NAME")
    autotune: Any = key([False, True], "search the backend's configs")
    configs: dict[str, Any] = key({}, "pin a config or sweep a grid: +configs.triton.block_n=[32,64]")
    device: str = key("auto", "auto, cuda, cpu")
    cluster: Cluster = field(default_factory=Cluster)
    timing: Timing = field(default_factory=Timing)
    tuning: Tuning = field(default_factory=Tuning)
    order: str = key("longest", "which problems run first: longest, or given")
    seed: int = key(Method.seed, "for the operands and the order of turns")
    timeout_s: float = key(60.0, "limit for one call or one timing sample")
    compile_timeout_s: float = key(600.0, "limit for loading a backend or building a kernel")
    max_call_s: float | None = key(
        None, "skip shapes that need longer for one call; default: 2 on a GPU, 0.25 on a CPU"
    )
    out: str | None = key(None, "the run folder; an existing one is resumed; default: a new one under outputs/")
    retry_failed: bool = key(False, "when resuming, run the failed rows again")
    rerun_stale: bool = key(False, "when resuming, replace rows from other code, versions or timing settings")
    dry_run: bool = key(False, "print the plan and start nothing")


def keys(node: Any = None, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """(dotted name, default, help) of every key but the config groups."""
    node = node or Schema()
    for each in dataclasses.fields(node):
        value = getattr(node, each.name)
        if dataclasses.is_dataclass(value):
            yield from keys(value, f"{each.name}.")
        elif each.metadata:
            yield prefix + each.name, value, each.metadata["help"]


def key_help() -> str:
    lines = []
    for name, default, text in keys():
        shown = "" if default in (None, {}) else f"; default: {default}".lower().replace(", ", ",")
        lines += textwrap.wrap(text + shown, 80, initial_indent=f"  {name:19}", subsequent_indent=" " * 21)
    return "\n".join(lines)
