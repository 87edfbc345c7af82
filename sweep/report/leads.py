"""Where to look first: cliffs, and the shapes that are furthest from the roofline in time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.report.pages import Page
from sweep.report.rank import Standing, best_rows, codes
from sweep.report.text import SHAPE, VARIANT, figure, ratio, shape_of, variant

COLUMNS = list(dict.fromkeys([*VARIANT, *SHAPE, "device", "label", "calls", "backend", "time_us", "roofline"]))
# Rows are neighbours if they differ in M alone.
LINE = ["device", "timer", "cache", "load", "backend", *VARIANT, "batch", "n", "k"]
CLIFF, MOST_SHOWN = 1.2, 5


def _place(row: dict, several_devices: bool) -> str:
    return " ".join([row["label"], variant(row), *[f"on {row['device']}"] * several_devices])


def write_cliffs(page: Page, rows: pa.Table, standings: list[Standing], names: dict[str, str]) -> None:
    entered = np.fromiter((row for standing in standings for row in standing.rows), np.int64)
    if len(entered) < 2:
        return
    line = np.zeros(len(entered), np.int64)
    for name in LINE:
        if (own := codes(rows[name])[entered]).any():
            line = np.unique(line * (int(own.max()) + 1) + own, return_inverse=True)[1]
    order = np.lexsort([rows["m"].to_numpy()[entered], line])
    entered, line = entered[order], line[order]
    time, low, high = (rows[name].to_numpy()[entered] for name in ("time_us", "time_lo_us", "time_hi_us"))
    found = np.flatnonzero((line[:-1] == line[1:]) & (low[:-1] > CLIFF * high[1:]))
    if not len(found):
        return
    worst = found[np.argsort(time[found + 1] / time[found], kind="stable")][:MOST_SHOWN]
    slow, quick = (rows.select(COLUMNS).take(entered[each]).to_pylist() for each in (worst, worst + 1))
    several = len(rows["device"].unique()) > 1
    page.heading("Cliffs" + f" (the {len(worst)} highest of {len(found):,})" * (len(found) > len(worst)))
    listing = [
        [
            _place(row, several),
            shape_of(row),
            names[row["backend"]],
            figure(row["time_us"]),
            str(other["m"]),
            figure(other["time_us"]),
            ratio(row["time_us"] / other["time_us"]),
        ]
        for row, other in zip(slow, quick, strict=True)
    ]
    page.table(["layer", "shape", "backend"], ["µs", "larger M", "its µs", "slower"], listing)


def write_headroom(page: Page, rows: pa.Table, standings: list[Standing]) -> None:
    if len(standings) <= MOST_SHOWN:
        return
    best = best_rows(rows, standings, [*COLUMNS, "tokens"])
    time, share, calls = (best[name].to_numpy() for name in ("time_us", "roofline", "calls"))
    # For each token, or a model's longest pass would fill the list.
    gain = calls * time * (1 - share) / best["tokens"].fill_null(1).to_numpy()
    worst = [index for index in np.argsort(-gain, kind="stable")[:MOST_SHOWN] if gain[index] > 0]
    several, per = len(rows["device"].unique()) > 1, " a token" * (pc.count(best["tokens"]).as_py() > 0)
    listing = [
        [_place(row, several), shape_of(row), f"{row['calls']:,}", f"{row['roofline']:.0%}", figure(gain[index])]
        for index, row in zip(worst, best.take(pa.array(worst, pa.int64())).to_pylist(), strict=True)
    ]
    if listing:
        page.heading("Most time to gain against the roofline")
        page.table(["layer", "shape"], ["calls", "roof", f"µs{per}"], listing)
