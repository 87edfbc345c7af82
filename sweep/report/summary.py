"""The best backend for each shape, the wins, and the failures."""

import collections
import itertools
import math
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from sweep.errors import printable
from sweep.outcome import FAILED
from sweep.problem import shape_text
from sweep.report import formats, rank
from sweep.report.text import VARIANT, console, count, figure, ratio, table, variant
from sweep.store.read import read_results, results_file

SHAPE = ["op", "batch", "m", "n", "k"]
DETAILS = ["model", "tp", "label", "autotune", "reason", "tflops", "gbps", "roofline"]
NOTES = ["gpu_shared", "throttle", "remembered"]
COLUMNS = list(dict.fromkeys([*rank.COLUMNS, *VARIANT, *SHAPE, *DETAILS, *NOTES, *formats.COLUMNS]))
BASELINE = "torch"
MOST_SHAPES, MOST_FAILURES = 400, 200


def print_report(run: Path, everything: bool) -> None:
    print_summary(read_results(run, COLUMNS), results_file(run), everything)


def print_summary(rows: pa.Table, path: Path, everything: bool = False) -> None:
    out = console()
    names = short_names(rows["backend"].unique().to_pylist())
    standings = list(rank.rank(rows))
    shown = standings if everything else standings[:MOST_SHAPES]
    _print_shapes(out, rows, shown, names)
    if hidden := len(standings) - len(shown):
        out.print(f"… and {count(hidden, 'more shape')}: sweep report RUN --all lists them.")
    _print_wins(out, rows, standings)
    formats.print_formats(out, rows, standings)
    _print_not_run(out, rows, names)
    _print_failures(out, rows, None if everything else MOST_FAILURES)
    _print_notes(out, rows)
    tally = ", ".join(f"{each['counts']:,} {each['values']}" for each in rows["status"].value_counts().to_pylist())
    out.print(f"\n{count(len(rows), 'row')}{f' ({tally})' * bool(tally)} in {printable(str(path))}", soft_wrap=True)


def _print_notes(out: Console, rows: pa.Table) -> None:
    throttled = pc.and_(pc.not_equal(rows["throttle"], "none"), pc.equal(rows["load"], "rested"))
    for flags, style, text in (
        (rows["gpu_shared"], "yellow", "ran while another process was using the GPU."),
        (throttled, "yellow", "ran below the GPU's full clock; the throttle column says why."),
        (rows["remembered"], "dim", "reused an earlier search's choice; tuning.remember=false searches again."),
    ):
        if number := pc.sum(flags).as_py():
            out.print(f"\n{count(number, 'row')} {text}", style=style)


def short_names(backends: list[str]) -> dict[str, str]:
    """The shortest form of FILE.py:NAME that tells the backends apart."""
    for shorten in (lambda name: name.rpartition(":")[2], lambda name: name.rpartition("/")[2], str):
        names = {name: printable(shorten(name)) for name in backends}
        if len(set(names.values())) == len(names):
            break
    return names


def _print_shapes(out: Console, rows: pa.Table, standings: list[rank.Standing], names: dict[str, str]) -> None:
    winners = rows.take(pa.array([standing.rows[0] for standing in standings], pa.int64())).to_pylist()
    groups = collections.defaultdict(list)
    for row, standing in zip(winners, standings, strict=True):
        model = row["model"] and row["model"] + f" tp={row['tp']}" * ((row["tp"] or 1) > 1)
        parts = (
            row["device"],
            model,
            variant(row),
            f"{row['timer']} timer, {row['cache']} cache" + ", sustained load" * (row["load"] == "sustained"),
        )
        groups[" · ".join(filter(None, parts))].append((row, standing))
    for title, members in sorted(groups.items()):
        present = {name for _, standing in members for name in standing.backends}
        base = "decode" if BASELINE not in present and "decode" in present else BASELINE
        listing = table(["layer", "shape", "best"], ["µs", "TFLOP/s", "GB/s", "roof", "lead", f"/{base}"], out.width)
        listing.columns[1].no_wrap = True
        members.sort(key=lambda member: [member[0][name] for name in ("label", "batch", "m", "n", "k")])
        for label, same in itertools.groupby(members, lambda member: member[0]["label"]):
            for index, (row, standing) in enumerate(same):
                listing.add_row("" if index else printable(label), *_cells(row, standing, names, base))
        out.print(f"\n{printable(title)}", style="bold")
        out.print(listing)
    if groups:
        legend = "shape: [Bx]MxNxK · *: tuned · roof: share of the roofline · lead: over the runner-up"
        out.print(f"{legend} · /torch: speed-up over torch", style="dim")


def _cells(row: dict[str, Any], standing: rank.Standing, names: dict[str, str], base: str) -> list[str | Text]:
    fastest, tie = standing.times_us[0], len(standing.top) > 1
    shown = standing.top if len(standing.top) <= 2 else standing.top[:1]
    best = "=".join(names[name] for name in shown) + f" ={len(standing.top) - 1} more" * (shown != standing.top)
    best += "*" * (row["autotune"] and not tie)
    lead = "tie" if tie else ratio(standing.times_us[1] / fastest) if len(standing.rows) > 1 else "–"
    baseline = dict(zip(standing.backends, standing.times_us, strict=True)).get(base)
    return [
        shape_text(*(row[name] for name in SHAPE)),
        Text(best, style="yellow" if tie else "cyan" if row["backend"] == BASELINE else "green"),
        figure(fastest),
        figure(row["tflops"]),
        figure(row["gbps"]),
        f"{row['roofline']:.0%}",
        lead,
        ratio(baseline / fastest) if baseline else "–",
    ]


def _print_wins(out: Console, rows: pa.Table, standings: list[rank.Standing]) -> None:
    devices = rows["device"].take(pa.array([standing.rows[0] for standing in standings], pa.int64())).to_pylist()
    tallies: dict[str, dict[str, collections.Counter]] = collections.defaultdict(
        lambda: collections.defaultdict(collections.Counter)
    )
    for device, standing in zip(devices, standings, strict=True):
        times = dict(zip(standing.backends, standing.times_us, strict=True))
        outcome = "alone" if len(times) == 1 else "wins" if len(standing.top) == 1 else "ties"
        for backend, time_us in times.items():
            tally = tallies[device][backend]
            tally[outcome if backend in standing.top else "losses"] += 1
            if BASELINE in times:
                tally["compared"] += 1
                tally["log_speedup"] += math.log(times[BASELINE] / time_us)  # type: ignore[assignment]
    for device, backends in sorted(tallies.items()):
        listing = table(["backend"], ["wins", "ties", "losses", "alone", "/torch, geomean"], out.width)
        for backend, tally in sorted(backends.items(), key=lambda item: -item[1]["wins"]):
            speedup = ratio(math.exp(tally["log_speedup"] / tally["compared"])) if tally["compared"] else "–"
            listing.add_row(
                printable(backend), *(f"{tally[key]:,}" for key in ("wins", "ties", "losses", "alone")), speedup
            )
        out.print(f"\nWins on {printable(device)}", style="bold")
        out.print(listing)


def _print_not_run(out: Console, rows: pa.Table, names: dict[str, str]) -> None:
    idle = rows.select(["status", "backend", "reason"]).filter(pc.field("status").isin(["unsupported", "skipped"]))
    # Reasons that differ only in their figures make one line.
    idle = idle.append_column("kind", pc.replace_substring_regex(idle["reason"], r" [\d.e+]+ ", " "))
    groups = idle.group_by(["status", "backend", "kind"], use_threads=False)
    kinds = groups.aggregate([("reason", "last"), ("reason", "count"), ("reason", "count_distinct")])
    if len(kinds):
        out.print("\nNot run", style="bold")
    for kind in kinds.slice(0, MOST_FAILURES).to_pylist():
        reason = "for example, " * (kind["reason_count_distinct"] > 1) + kind["reason_last"]
        out.print(f"{names[kind['backend']]}, {kind['reason_count']:,} {kind['status']}: {printable(reason)}")


def _print_failures(out: Console, rows: pa.Table, most: int | None) -> None:
    failures = rows.filter(pc.field("status").isin(FAILED))
    if len(failures):
        out.print("\nFailures", style="bold red")
    several_devices = len(rows["device"].unique()) > 1
    places = collections.defaultdict(list)
    for row in failures.slice(0, most).to_pylist():
        place = [variant(row), shape_text(*(row[name] for name in SHAPE))]
        contender = row["backend"] + " (tuned)" * row["autotune"] + f" on {row['device']}" * several_devices
        places[contender, row["status"], row["reason"]].append(" ".join(place))
    for (contender, status, reason), where in places.items():
        out.print(Text.assemble((status, "red"), printable(f" · {contender} · {', '.join(where)}")))
        out.print(Padding(printable(reason), (0, 0, 0, 2), expand=False))
    if most and len(failures) > most:
        out.print(f"… and {count(len(failures) - most, 'more failure')}: sweep report RUN --all lists them.")
