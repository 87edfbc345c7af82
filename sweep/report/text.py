"""The terminal, and how figures are written on it."""

import math
import os
import sys
from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from sweep.errors import printable
from sweep.job import way_asked
from sweep.problem import shape_text

OPTIONS = ["bias", "pdl", "preshuffle", "fast_accum", "quantize_act"]
VARIANT = ["op", "dtype", "act_dtype", "out_dtype", "layout", *OPTIONS, "routing", "top_k"]
SHAPE = ["op", "batch", "m", "n", "k"]
TITLE = ["device", "model", "tp", *VARIANT, "timer", "cache", "load"]


def console(stderr: bool = False) -> Console:
    """Markup and emoji codes are off, because names and reasons are the user's text."""
    terminal = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not (sys.stderr if stderr else sys.stdout).isatty() and terminal.width == 80 and "COLUMNS" not in os.environ:
        terminal.width = 120
    return terminal


def table(left: list[str], right: list[str], width: int) -> Table:
    """Text columns that fold when they must, then figures that never do."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, int(width >= 100)))
    for name in left:
        result.add_column(name, overflow="fold")
    for name in right:
        result.add_column(name, justify="right", no_wrap=True)
    return result


def figure(value: float) -> str:
    """At least three significant digits."""
    return f"{value:.{min(3, max(0, 2 - math.floor(math.log10(value))))}f}"


def ratio(value: float) -> str:
    return f"{value:.2f}×" if value < 10 else f"{value:.0f}×"


def duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def short_names(backends: list[str]) -> dict[str, str]:
    """The shortest form of FILE.py:NAME that tells the backends apart."""
    for shorten in (lambda name: name.rpartition(":")[2], lambda name: name.rpartition("/")[2], str):
        names = {name: printable(shorten(name)) for name in backends}
        if len(set(names.values())) == len(names):
            break
    return names


def shape_of(row: Mapping[str, Any]) -> str:
    return shape_text(*(row[name] for name in SHAPE))


def timing(row: Mapping[str, Any]) -> str:
    return f"{row['timer']} timer, {row['cache']} cache" + ", sustained load" * (row["load"] == "sustained")


def timing_asked(method: str) -> str:
    return timing(way_asked(method))


def title(row: Mapping[str, Any]) -> str:
    """All that the races in one table share."""
    model = row["model"] and row["model"] + f" tp={row['tp']}" * ((row["tp"] or 1) > 1)
    return " · ".join(filter(None, (row["device"], model, variant(row), timing(row))))


def variant(row: Mapping[str, Any]) -> str:
    """Everything about a problem but its sizes."""
    dtype, act_dtype, out_dtype = row["dtype"], row["act_dtype"], row["out_dtype"]
    types = dtype if act_dtype == dtype else f"{act_dtype}×{dtype}"
    options = [f"+{name}" for name in OPTIONS if row[name]]
    options += [f"{row['routing']} top-{row['top_k']}"] if row["routing"] else []
    return " ".join([row["op"], types if out_dtype == dtype else f"{types}→{out_dtype}", row["layout"], *options])
