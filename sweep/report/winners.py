"""The best backend for each shape. In a long run, neighbouring token counts that share a winner take one line."""

import itertools
import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.report.pages import Cell, Page
from sweep.report.rank import Standing, best_rows, codes
from sweep.report.text import SHAPE, TITLE, count, figure, ratio, shape_of, title

COLUMNS = list(dict.fromkeys([*TITLE, *SHAPE, "label", "tokens", "backend", "autotune", "tflops", "gbps", "roofline"]))
BASELINES = ("torch", "decode", "loop")  # the first that ran
FOLD_FROM, MOST_LINES = 120, 400


def baseline_among(standings: list[Standing]) -> str:
    present = {name for standing in standings for name in standing.backends}
    return next((name for name in BASELINES if name in present), BASELINES[0])


def write_winners(
    page: Page, rows: pa.Table, standings: list[Standing], names: dict[str, str], everything: bool
) -> None:
    best = best_rows(rows, standings, COLUMNS)
    folded = _spans(best, standings, fold=len(standings) > FOLD_FROM and not everything)
    spans = list(itertools.islice(folded, None if everything else MOST_LINES))
    ends = [best.take(pa.array([span[end] for span, _ in spans], pa.int64())).to_pylist() for end in (0, -1)]
    lines: list[tuple] = [
        (first, last, [standings[index] for index in span], top)
        for first, last, (span, top) in zip(*ends, spans, strict=True)
    ]
    for heading, group in itertools.groupby(lines, lambda line: title(line[0])):
        members, listing = list(group), []
        base = baseline_among([standing for *_, some, _ in members for standing in some])
        for label, same in itertools.groupby(members, lambda line: line[0]["label"]):
            for index, (first, last, some, top) in enumerate(same):
                listing.append(
                    ["" if index else label, *_cells(first, last, some, [names[each] for each in top], base)]
                )
        page.heading(heading)
        page.table(["layer", "shape", "best"], ["µs", "TFLOP/s", "GB/s", "roof", "lead", f"/{base}"], listing)
    if spans:
        legend = "shape: [Bx]MxNxK · *: tuned · roof: share of the roofline · lead: over the runner-up"
        page.line(f"{legend} · /torch: speed-up over torch", "dim")
    if any(len(span) > 1 for span, _ in spans):
        page.line("A range of M has its last shape's time and rates, and geometric means. --all unfolds it.", "dim")
    if hidden := len(standings) - sum(len(span) for span, _ in spans):
        page.line(f"… and {count(hidden, 'more shape')}: sweep report RUN --all lists them.")


def _spans(best: pa.Table, standings: list[Standing], fold: bool) -> Iterator[tuple[list[int], list[str]]]:
    """Races in the order shown, in runs; each with the backends that win or tie in all of it."""
    if not standings:
        return
    line = [*TITLE, "label", "batch", "n", "k"]
    order = pc.sort_indices(
        best, [(name, "ascending") for name in ([*line, "m"] if fold else [*line[:-2], "m", "n", "k"])]
    ).to_numpy()
    continues = ~np.any([np.diff(codes(best[name])[order]) for name in line], axis=0) & fold
    span, top = [int(order[0])], standings[order[0]].top
    for index, same_line in zip(order[1:].tolist(), continues.tolist(), strict=True):
        if same_line and (shared := [name for name in top if name in standings[index].top]):
            span.append(index)
            top = shared
        else:
            yield span, top
            span, top = [index], standings[index].top
    yield span, top


def _cells(first: dict[str, Any], last: dict[str, Any], some: list[Standing], top: list[str], base: str) -> list[Cell]:
    tie, alone = len(top) > 1, len(some) == 1
    best = "=".join(top) if len(top) <= 2 else f"{top[0]} ={len(top) - 1} more"
    leads = [each.times_us[1] / each.times_us[0] for each in some if len(each.rows) > 1]
    gains = [each.times[base] / each.times_us[0] for each in some if base in each.backends]
    return [
        shape_of(last if alone else last | {"m": f"{first['m']}–{last['m']}"}),
        (
            best + "*" * (last["autotune"] and alone and not tie),
            "yellow" if tie else "cyan" if best == base else "green",
        ),
        figure(some[-1].times_us[0]),
        figure(last["tflops"]),
        figure(last["gbps"]),
        f"{last['roofline']:.0%}",
        "tie" if tie else ratio(statistics.geometric_mean(leads)) if leads else "–",
        ratio(statistics.geometric_mean(gains)) if gains else "–",
    ]
