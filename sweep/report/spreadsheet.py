"""A run as CSV: every row, with how it stands in its race."""

import sys
from collections.abc import Iterable

import pyarrow as pa
from pyarrow import csv

from sweep.errors import printable
from sweep.report import rank, rerun
from sweep.report.text import VARIANT

SHOWN = ["device", "model", "tp", "label", "calls", "tokens", *VARIANT, "batch", "m", "n", "k", "backend", "autotune"]
SHOWN += ["status", "reason", "time_us", "time_lo_us", "time_hi_us", "tflops", "gbps", "roofline", "error_ratio"]
SHOWN += ["quant_error", "timer", "cache", "load", "config"]
COLUMNS = list(dict.fromkeys([*SHOWN, *rank.COLUMNS, *rerun.COLUMNS]))
ADDED = pa.schema({"outcome": pa.string(), "over_best": pa.float64(), "command": pa.string()})


def outcomes(standings: Iterable[rank.Standing]) -> dict[int, tuple[str, float]]:
    """For each backend's best row in a race: whether it wins, and its time over the fastest."""
    return {
        row: ("loses" if backend not in race.top else "ties" if race.top[1:] else "wins", time_us / race.times_us[0])
        for race in standings
        for row, backend, time_us in zip(*race[:3], strict=True)
    }


def _as_text(column: pa.Array) -> pa.Array:
    """A spreadsheet would run text that starts like a formula."""
    if column.type != pa.string():
        return column
    encoded = column.dictionary_encode()
    texts = encoded.dictionary.to_pylist()
    safe = ["'" * text.lstrip().startswith(("=", "+", "-", "@")) + printable(text) for text in texts]
    return pa.array(safe, pa.string()).take(encoded.indices)


def print_rows(rows: pa.Table) -> None:
    standing, start = outcomes(rank.rank(rows)), 0
    with csv.CSVWriter(sys.stdout.buffer, pa.schema([*rows.select(SHOWN).schema, *ADDED])) as writer:
        for batch in rows.to_batches(16384):
            places = [standing.get(index, (None, None)) for index in range(start, start + len(batch))]
            added = [each[0] for each in places], [each[1] for each in places], rerun.commands(batch)
            columns = [*(_as_text(batch[name]) for name in SHOWN), *map(pa.array, added, ADDED.types)]
            writer.write_batch(pa.record_batch(columns, [*SHOWN, *ADDED.names]))
            start += len(batch)
