"""What each format gains over bf16, beside what it loses."""

import collections
import math
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sweep.report.pages import Page
from sweep.report.rank import Standing, best_rows
from sweep.report.text import VARIANT, ratio, variant

# All that a race has in common with its bf16 counterpart.
SHARED = ["device", "timer", "cache", "load", "op", "batch", "m", "n", "k", "layout", "bias", "pdl", "routing", "top_k"]
COLUMNS = list(dict.fromkeys([*SHARED, *VARIANT, "time_us", "quant_error"]))
BANDS = {"M ≤ 16": 16, "M ≤ 512": 512, "M > 512": math.inf}


def write_formats(page: Page, rows: pa.Table, standings: list[Standing]) -> None:
    dtypes = rows["dtype"].unique().to_pylist()
    if "bf16" not in dtypes or len(dtypes) < 2:
        return
    best = best_rows(rows, standings, COLUMNS)
    for name, nothing in (("routing", ""), ("top_k", 0)):  # a join would drop their nulls
        best = best.set_column(COLUMNS.index(name), name, best[name].fill_null(nothing))
    is_bf16 = (pc.field("dtype") == "bf16") & (pc.field("act_dtype") == "bf16")
    baselines = best.filter(is_bf16).group_by(SHARED).aggregate([("time_us", "min")])
    paired = best.join(baselines, SHARED, join_type="inner")
    if not len(paired.filter(~is_bf16)):
        return
    band = sum(pc.greater(paired["m"], most).cast("int8").to_numpy() for most in list(BANDS.values())[:-1])
    gains = pc.ln(pc.divide(paired["time_us_min"], paired["time_us"]))
    paired = paired.append_column("band", pa.array(band)).append_column("gain", gains)
    means = paired.group_by(["device", *VARIANT, "band"]).aggregate([("gain", "mean"), ("quant_error", "max")])

    lines: dict[str, dict[str, dict[int, Any]]] = collections.defaultdict(lambda: collections.defaultdict(dict))
    for row in means.sort_by(
        [("quant_error_max", "ascending"), *((name, "ascending") for name in VARIANT)]
    ).to_pylist():
        lines[row["device"]][variant(row)][row["band"]] = row
    for device, variants in sorted(lines.items()):
        used = sorted({band for bands in variants.values() for band in bands})
        listing = []
        for name, bands in variants.items():
            error = next(iter(bands.values()))["quant_error_max"]
            cells = (ratio(math.exp(bands[band]["gain_mean"])) if band in bands else "–" for band in used)
            listing.append([name, "–" if error is None else f"{error:.2%}", *cells])
        page.heading(f"Speed-up over bf16 on {device}")
        page.table(["format"], ["error", *(list(BANDS)[band] for band in used)], listing)
    page.line("best backend against best, geomean · error: from rounding normal inputs to the format", "dim")
