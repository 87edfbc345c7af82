"""A run as CSV: every row, with how it stands in its race."""

import csv
import sys
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from sweep.errors import printable
from sweep.report import rank, rerun
from sweep.report.text import VARIANT

SHOWN = ["device", "model", "tp", "label", "calls", "tokens", *VARIANT, "batch", "m", "n", "k", "backend", "autotune"]
SHOWN += ["status", "reason", "time_us", "time_lo_us", "time_hi_us", "tflops", "gbps", "roofline", "error_ratio"]
SHOWN += ["quant_error", "timer", "cache", "load", "config"]
COLUMNS = list(dict.fromkeys([*SHOWN, *rank.COLUMNS, *rerun.COLUMNS]))


def outcomes(standings: Iterable[rank.Standing]) -> dict[int, tuple[str, float]]:
    """For each backend's best row in a race: whether it wins, and its time over the fastest."""
    return {
        row: ("loses" if backend not in race.top else "ties" if race.top[1:] else "wins", time_us / race.times_us[0])
        for race in standings
        for row, backend, time_us in zip(*race[:3], strict=True)
    }


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)


def print_rows(rows: pa.Table) -> None:
    writer, standing = csv.writer(sys.stdout, lineterminator="\n"), outcomes(rank.rank(rows))
    writer.writerow([*SHOWN, "outcome", "over_best", "command"])
    each_row = (row for batch in rows.drop_columns("samples_us").to_batches(4096) for row in batch.to_pylist())
    for index, row in enumerate(each_row):
        writer.writerow(
            [*(_cell(row[name]) for name in SHOWN), *standing.get(index, ("", "")), _cell(rerun.command(row))]
        )
