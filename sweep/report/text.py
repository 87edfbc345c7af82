"""The terminal, and how figures are written on it."""

import math
import os
import sys
from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

OPTIONS = ["bias", "pdl", "preshuffle", "fast_accum", "quantize_act"]
VARIANT = ["op", "dtype", "act_dtype", "out_dtype", "layout", *OPTIONS, "routing", "top_k"]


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


def variant(row: Mapping[str, Any]) -> str:
    """Everything about a problem but its sizes."""
    dtype, act_dtype, out_dtype = row["dtype"], row["act_dtype"], row["out_dtype"]
    types = dtype if act_dtype == dtype else f"{act_dtype}×{dtype}"
    options = [f"+{name}" for name in OPTIONS if row[name]]
    options += [f"{row['routing']} top-{row['top_k']}"] if row["routing"] else []
    return " ".join([row["op"], types if out_dtype == dtype else f"{types}→{out_dtype}", row["layout"], *options])
