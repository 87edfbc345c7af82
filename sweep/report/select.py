"""The rows that `--where` asks for."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sweep.errors import SweepError, unknown
from sweep.store.read import read_runs
from sweep.store.schema import RESULTS

FILTERED = [field.name for field in RESULTS if field.type in (pa.string(), pa.int64(), pa.float64(), pa.bool_())]


def select(runs: Sequence[Path], columns: list[str], conditions: Sequence[str], may_be_empty: bool = False) -> pa.Table:
    tests = list(map(_test, conditions))
    rows = read_runs(runs, list(dict.fromkeys([*columns, *(name for name, _ in tests)])))
    for condition, (name, test) in zip(conditions, tests, strict=True):
        before, rows = rows, rows.filter(test)
        if not len(rows) and not may_be_empty:
            there = ", ".join(map(str, before[name].drop_null().unique().sort()[:20].to_pylist()))
            raise SweepError(f"no row has {condition}." + f" There is: {there}." * bool(there))
    return rows


def _test(condition: str) -> tuple[str, pc.Expression]:
    name, equals, values = condition.partition("=")
    if not equals:
        raise SweepError(f"--where takes COLUMN=VALUES, as in backend=torch,triton or m=1..16; not '{condition}'.")
    if name not in FILTERED:
        raise unknown("column", name, FILTERED)
    kind, column, test = RESULTS.field(name).type, pc.field(name), pc.scalar(False)
    try:
        for value in values.removeprefix("[").removesuffix("]").split(","):
            ends = [value] if kind == pa.string() else value.split("..", 1)
            least, most = (pa.scalar(each).cast(kind) for each in (ends[0], ends[-1]))
            test |= (column >= least) & (column <= most)
    except pa.ArrowInvalid as error:
        raise SweepError(
            f"--where {condition}: {name} is {'true or false' if kind == pa.bool_() else 'a number'}."
        ) from error
    return name, test
