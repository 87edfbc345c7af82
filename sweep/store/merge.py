"""Several runs as one."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sweep.errors import SweepError
from sweep.job import way_asked
from sweep.store.passes import distinct_passes, united, with_passes
from sweep.store.read import read_results

PLACE = ("model", "label", "calls", "tokens", "tp")


def read_runs(runs: Sequence[Path], columns: list[str]) -> pa.Table:
    """Where several have the same case, timed in the same way, its latest row."""
    if not runs:
        raise SweepError("name at least one run.")
    if len(runs) == 1:
        return read_results(runs[0], columns)
    needed = list({*columns, "case_id", "problem_id", "model", "method", "measured_at"})
    rows = pa.concat_tables(read_results(run, needed) for run in runs)
    if "passes" in columns:
        rows = with_passes(rows, {key: united(texts) for key, texts in distinct_passes(rows).items() if texts[1:]})

    methods = rows["method"].unique()
    ways = pa.array([str(way_asked(each)) for each in methods.to_pylist()], pa.string())
    order = pc.sort_indices(rows, [("measured_at", "ascending")])
    ordered = pa.table({"case": rows["case_id"], "way": ways.take(pc.index_in(rows["method"], methods))}).take(order)
    ordered = ordered.append_column("row", order)
    # A row that was run again by its sizes alone keeps its place in its model.
    ordered = ordered.append_column("placed", pc.if_else(pc.is_valid(rows["model"].take(order)), order, None))
    latest = ordered.group_by(["case", "way"], use_threads=False).aggregate([("row", "last"), ("placed", "last")])
    own, placed = latest["row_last"], pc.coalesce(latest["placed_last"], latest["row_last"])
    return pa.table({name: rows[name].take(placed if name in PLACE else own) for name in columns})
