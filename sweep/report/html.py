"""A run as one page that needs nothing else."""

import collections
from collections.abc import Sequence
from pathlib import Path
from string import Template

import pyarrow as pa
import pyarrow.compute as pc
from plotly.offline import get_plotlyjs

from sweep.outcome import FAILED
from sweep.report import plots, rank, summary
from sweep.report.pages import Cell, Html
from sweep.report.spreadsheet import outcomes
from sweep.report.text import figure, shape_of, short_names, title, variant
from sweep.report.winners import baseline_among

COLUMNS = [*summary.COLUMNS, "peak_tflops", "peak_gbps"]
# A browser slows down beyond these; --where narrows a run.
MOST_TABLES, MOST_RACES, MOST_ROWS = 24, 20_000, 20_000
TOOLS = {"displaylogo": False, "showSendToCloud": False}  # that button uploads the results


def page(rows: pa.Table, paths: Sequence[Path]) -> str:
    out, standings = Html(), list(rank.rank(rows))
    names = short_names(rows["backend"].unique().to_pylist())
    summary.write_ending(out, rows, paths)
    _write_plots(out, rows, standings, names)
    summary.write_findings(out, rows, standings, names, everything=False)
    _write_rows(out, rows, standings, names)
    template = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.substitute(plotly=get_plotlyjs(), body="\n".join(out.parts))


def _write_plots(out: Html, rows: pa.Table, standings: list[rank.Standing], names: dict[str, str]) -> None:
    shown = standings[:MOST_RACES]
    entered = iter(
        rows.drop_columns("samples_us")
        .take(pa.array([row for each in shown for row in each.rows], pa.int64()))
        .to_pylist()
    )
    groups = collections.defaultdict(list)
    for standing in shown:
        race = plots.Race({name: next(entered) for name in standing.backends}, standing.top)
        groups[title(race.best)].append((race, standing))
    for heading, members in sorted(groups.items())[:MOST_TABLES]:
        races, base = [race for race, _ in members], baseline_among([standing for _, standing in members])
        out.heading(heading)
        for plot in filter(None, (plots.winner_map(races, names), plots.speed_ups(races, base), plots.roofline(races))):
            out.parts.append(plot.to_html(full_html=False, include_plotlyjs=False, config=TOOLS))
    if len(groups) > MOST_TABLES or len(shown) < len(standings):
        out.line(f"Plots are for up to {MOST_TABLES} groups and {MOST_RACES:,} shapes. --where picks others.", "yellow")


def _write_rows(out: Html, rows: pa.Table, standings: list[rank.Standing], names: dict[str, str]) -> None:
    failed_first = pc.sort_indices(pc.invert(pc.is_in(rows["status"], pa.array(FAILED))))[:MOST_ROWS]
    standing, listing = outcomes(standings), []
    for index, row in zip(
        failed_first.to_pylist(), rows.drop_columns("samples_us").take(failed_first).to_pylist(), strict=True
    ):
        outcome, over_best = standing.get(index, (row["status"], None))
        status: Cell = (outcome, "red" if outcome in FAILED else {"wins": "green", "ties": "yellow"}.get(outcome, ""))
        who = names[row["backend"]] + " (tuned)" * row["autotune"]
        figures = [figure(row[name]) if row[name] else "" for name in ("time_us", "tflops", "gbps")]
        shares = f"{row['roofline']:.0%}" if row["roofline"] else "", f"{over_best:.2f}×" if over_best else ""
        place = " · ".join(filter(None, (row["model"], variant(row))))
        listing.append(
            [row["device"], place, row["label"], shape_of(row), who, status, row["reason"] or "", *figures, *shares]
        )
    several = len(rows["device"].unique()) > 1
    out.heading("Every row" if len(rows) <= MOST_ROWS else f"The first {MOST_ROWS:,} of {len(rows):,} rows")
    out.line("Failures come first. Click a heading to sort by it.", "dim")
    left = ["device", "problem", "layer", "shape", "backend", "outcome", "reason"][not several :]
    out.table(left, ["µs", "TFLOP/s", "GB/s", "roof", "/best"], (each[not several :] for each in listing))
