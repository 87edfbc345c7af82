"""Who won each shape, and when to call it a tie."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.stats import median_interval

MARGIN = 0.01  # a smaller lead is not worth acting on, however sure it is
CONFIDENCE = 0.99
# Rows are rivals only if they agree in all of these.
RACE = ["device", "timer", "cache", "load", "problem_id"]
COLUMNS = [*RACE, "backend", "status", "time_us", "time_lo_us", "time_hi_us", "samples_us", "measured_at"]


class Standing(NamedTuple):
    """One race. Numbers are row indices in the table that was ranked."""

    rows: list[int]  # each backend's best row, fastest first
    backends: list[str]
    times_us: list[float]
    top: list[str]  # the fastest backend, and those that it does not clearly beat

    @property
    def times(self) -> dict[str, float]:
        return dict(zip(self.backends, self.times_us, strict=True))


def rank(table: pa.Table) -> Iterator[Standing]:
    ok = np.flatnonzero(pc.equal(table["status"], "ok").to_numpy())
    race_keys = [codes(table[name]) for name in RACE]
    times = table["time_us"].to_numpy()
    order = ok[np.lexsort([times[ok], *(key[ok] for key in race_keys)])]
    boundaries = np.flatnonzero(np.any([np.diff(key[order]) for key in race_keys], axis=0)) + 1
    encoded = table["backend"].combine_chunks().dictionary_encode()
    names, backends = encoded.dictionary.to_pylist(), encoded.indices.to_pylist()
    judge, rows = _Judge(table), order.tolist()
    for start, end in zip([0, *boundaries], [*boundaries, len(rows)] if rows else [], strict=False):
        best: dict[str, int] = {}
        for row in rows[start:end]:
            best.setdefault(names[backends[row]], row)
        top = [name for name, row in best.items() if not judge.beats(rows[start], row)]
        yield Standing(list(best.values()), list(best), [float(times[row]) for row in best.values()], top)


def codes(column: pa.ChunkedArray) -> np.ndarray:
    return column.combine_chunks().dictionary_encode(null_encoding="encode").indices.to_numpy()


def best_rows(table: pa.Table, standings: list[Standing], columns: list[str]) -> pa.Table:
    """The fastest row of each race."""
    return table.select(columns).take(pa.array([standing.rows[0] for standing in standings], pa.int64()))


class _Judge:
    def __init__(self, table: pa.Table) -> None:
        self._time, self._low, self._high = (table[name].to_numpy() for name in ("time_us", "time_lo_us", "time_hi_us"))
        self._when = table["measured_at"].to_numpy()
        samples = table["samples_us"].combine_chunks()
        self._offsets, self._samples = samples.offsets.to_numpy(), samples.values.to_numpy()

    def beats(self, fast: int, slow: int) -> bool:
        if self._time[slow] <= self._time[fast] * (1 + MARGIN):
            return False
        ours, theirs = (self._samples[self._offsets[row] : self._offsets[row + 1]] for row in (fast, slow))
        if self._when[fast] == self._when[slow] and len(ours) == len(theirs):
            # Timed in the same rounds: round by round, a drifting clock cancels out.
            return median_interval((theirs / ours).tolist(), CONFIDENCE)[0] > 1
        return self._high[fast] * (1 + MARGIN) < self._low[slow]
