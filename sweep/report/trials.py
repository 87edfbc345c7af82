"""Every config that was tried on one shape, best first."""

import collections
import json
import math
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
from rich.text import Text

from sweep.errors import printable, unknown
from sweep.problem import shape_text
from sweep.report.text import SHAPE, VARIANT, console, figure, short_names, table, variant
from sweep.shapes.mnk import read_mnk
from sweep.store.read import read_results, results_file, scan

COLUMNS = list(
    dict.fromkeys([*VARIANT, *SHAPE, "device", "backend", "config", "kernel", "status", "reason", "time_us"])
)


def print_trials(run: Path, shape: str) -> None:
    results, out = results_file(run), console()
    batch, m, n, k = read_mnk("shape", shape)
    wanted = (pc.field("batch") == (batch or 1)) & (pc.field("m") == m) & (pc.field("n") == n) & (pc.field("k") == k)
    races: dict[str, dict[tuple, dict[str, Any]]] = collections.defaultdict(dict)
    # A config that reached the final rounds is in both tables, and its time there is the better known.
    for name, path in (("trials", results.with_name("trials.parquet")), ("results", results)):
        for piece in scan(path, name, COLUMNS):
            for row in piece.filter(wanted).to_pylist():
                title = f"{row['device']} · {variant(row)} · {shape}"
                races[title][row["backend"], row["config"]] = row | {"final": name == "results"}
    if not races:
        sizes = read_results(run, SHAPE).group_by(SHAPE).aggregate([]).slice(0, 10_000).to_pylist()
        raise unknown("shape", shape, {shape_text(**row) for row in sizes}, "The summary lists them.", listed=False)

    for title, found in sorted(races.items()):
        rows = sorted(found.values(), key=lambda row: row["time_us"] or math.inf)
        names = short_names(list({row["backend"] for row in rows}))
        listing = table(["backend", "config"], ["µs", "/best"], out.width)
        for row in rows:
            time_us = row["time_us"]
            figures = (figure(time_us), f"{time_us / rows[0]['time_us']:.2f}×") if time_us else (row["status"], "")
            listing.add_row(names[row["backend"]] + "*" * (row["final"] and bool(time_us)), _config(row), *figures)
        out.print(f"\n{printable(title)}", style="bold")
        out.print(listing)
    out.print("*: timed in the final rounds; the others' times come from the search's few samples", style="dim")


def _config(row: dict[str, Any]) -> Text:
    options = json.loads(row["config"] or "{}")
    written = " ".join(
        f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in options.items()
    )
    parts = ((written, ""), (row["kernel"], "dim"), (row["reason"], "yellow"))
    return Text("\n").join(Text(printable(text), style) for text, style in parts if text)
