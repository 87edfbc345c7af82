"""The command that runs one row again."""

import functools
import json
import shlex
import sys
from typing import Any

import pyarrow as pa

from sweep.errors import printable
from sweep.formats import WIDE
from sweep.job import Method
from sweep.overrides import override
from sweep.report.text import SHAPE, VARIANT, shape_of

SETTINGS = [*VARIANT, "backend", "autotune", "config", "versions", "method", "device_uuid"]
COLUMNS = list(dict.fromkeys([*SETTINGS, *SHAPE]))
DEFAULTS = {"layout": "nt", "bias": False, "pdl": False, "fast_accum": False, "quantize_act": False}
METHOD_KEYS = {"seed": "seed", "exhaustive": "tuning.exhaustive"}


def commands(rows: pa.RecordBatch) -> list[str]:
    settings = zip(*(rows[name].to_pylist() for name in SETTINGS), strict=True)
    shapes = rows.select(SHAPE).to_pylist()
    return [f"sweep mnk={shape_of(shape)} {_keys(each)}" for shape, each in zip(shapes, settings, strict=True)]


@functools.lru_cache(4096)
def _keys(settings: tuple) -> str:
    """A config that a search or a grid chose is pinned, unless it has values that `configs` cannot give."""
    row: dict[str, Any] = dict(zip(SETTINGS, settings, strict=True))
    keys = {"routine": row["op"]} | {name: row[name] for name in ("dtype", "act_dtype", "out_dtype")}
    keys |= {name: row[name] for name, usual in DEFAULTS.items() if row[name] != usual}
    keys |= {name: row[name] for name in ("routing", "top_k") if row[name]}
    if row["dtype"] not in WIDE:
        keys["preshuffle"] = row["preshuffle"]
    keys |= {"backend": row["backend"], "autotune": row["autotune"]}
    config = json.loads(row["config"] or "{}")
    plain = all(isinstance(value, str | int | float) for value in config.values())
    if config and plain and (row["autotune"] or "configs" in json.loads(row["versions"])):
        keys[f"+configs.{row['backend'].rpartition(':')[2]}"] = config
    for name, value in json.loads(row["method"]).items():
        if value != getattr(Method, name):
            keys[METHOD_KEYS.get(name, f"timing.{name}")] = value
    keys["device"] = "cuda" if row["device_uuid"] else "cpu"
    return printable(shlex.join(override(*each) for each in keys.items()))


def print_rows(rows: pa.Table) -> None:
    for batch in rows.to_batches(4096):
        sys.stdout.writelines(f"{each}\n" for each in commands(batch))
