"""CSV and Parquet with named columns: a spreadsheet, tritonbench, the CUTLASS profiler, or one of our own runs."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sweep.problem import LAYOUTS
from sweep.routing import ROUTINGS
from sweep.shapes.product import Kind
from sweep.shapes.workload import MAX_ENTRIES, BadEntry, Workload, typed

# Each column's names, in lower case and with nothing but letters. Of several, the first is read.
NAMES = {
    "m": ("m", "tokens"),
    "n": ("n",),
    "k": ("k",),
    "batch": ("batch", "batchcount", "batchsize", "experts"),
    "label": ("label", "name", "layer"),
    "calls": ("calls", "count"),
    "problem": ("problemid",),
    # What makes a Kind
    "dtype": ("dtype", "datatype", "precision", "type"),
    "act_dtype": ("actdtype",),
    "out_dtype": ("outdtype",),
    "layout": ("layout",),
    "bias": ("bias",),
    "top_k": ("topk",),
    "routing": ("routing",),
    **{each: (each,) for each in "abcd"},
}
MOST_TITLE_ROWS = 100
NO, YES = ("", "0", "0.0", "false", "no", "n", "none", "-"), ("true", "yes", "y", "x")


class Header(NamedTuple):
    line: int
    separator: str


def _plain(name: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", name.lower())


def _columns(names: Sequence[str]) -> dict[str, int]:
    plain = list(map(_plain, names))
    found = {
        ours: next((plain.index(each) for each in theirs if each in plain), None) for ours, theirs in NAMES.items()
    }
    columns = {ours: index for ours, index in found.items() if index is not None}
    if "a" not in columns:  # CUTLASS's A, B and C are types. Alone, B is the batch.
        if "b" in columns:
            columns.setdefault("batch", columns["b"])
        columns = {ours: index for ours, index in columns.items() if ours not in "bcd"}
    return columns


def find_header(lines: list[str]) -> Header | None:
    for (number, line), separator in itertools.product(enumerate(lines[:MOST_TITLE_ROWS]), ",;\t| "):
        if {"m", "n", "k"} <= _columns(next(_split([line[:10_000]], separator))).keys():
            return Header(number, separator)
    return None


def _split(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def read_text(path: Path, text: str, header: Header, workload: Workload) -> None:
    rows = _split(text.splitlines(keepends=True)[header.line :], header.separator)
    try:
        _read(next(rows), ((f"{path}:{header.line + rows.line_num}", row) for row in rows), workload)
    except csv.Error as error:
        raise BadEntry(f"the row after this cannot be read: {error}") from error


def read_parquet(data: bytes, workload: Workload) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = workload.place
    try:
        stored = pq.ParquetFile(io.BytesIO(data))
        columns = _columns(stored.schema_arrow.names)
        if not {"m", "n", "k"} <= columns.keys():
            raise BadEntry(f"it needs the columns M, N and K, and has {', '.join(stored.schema_arrow.names)}")
        if stored.metadata.num_rows > MAX_ENTRIES:
            raise BadEntry(f"it has over {MAX_ENTRIES:,} rows, which is the limit")
        names = list(dict.fromkeys(stored.schema_arrow.names[index] for index in columns.values()))
        cells = [column.cast(pa.string()).fill_null("").to_pylist() for column in stored.read(names).columns]
    except (pa.ArrowException, OSError) as error:
        raise BadEntry(f"cannot read this Parquet file: {error}") from error
    _read(names, ((f"{file}: row {number}", row) for number, row in enumerate(zip(*cells, strict=True), 1)), workload)


def _read(names: Sequence[str], rows: Iterable[tuple[str, Sequence[str]]], workload: Workload) -> None:
    columns, plain, seen = _columns(names), list(map(_plain, names)), set()
    if twice := [names[index] for index in columns.values() if plain.count(plain[index]) > 1]:
        raise BadEntry(f"two columns are called '{twice[0]}'")
    places = [columns.get(name, len(names)) for name in NAMES]
    for workload.place, row in rows:
        if len(row) > len(names) and any(map(str.strip, row[len(names) :])):
            raise BadEntry(f"it has {len(row)} cells, and the header {len(names)}")
        cells = [row[index].strip() if index < len(row) else "" for index in places]
        m, n, k, batch, label, calls, problem = cells[:7]
        # Blank rows, headings, rules and repeats of the header.
        if (not (n + k).strip("-: ") and not m.isdigit()) or n.lower() == "n" or row[0].startswith("#"):
            continue
        if problem and problem in seen:  # a run has a row for each contender
            continue
        seen.add(problem)
        kind, note = _kind(*cells[7:])
        if note:
            workload.notes[note] = None
        sizes = _size("batch", batch or "1"), _size("M", m), _size("N", n), _size("K", k)
        workload.add(*sizes, kind, label, _size("calls", calls or "1"))


def _size(name: str, text: str) -> int:
    if text.isdecimal() and len(text) < 20:
        return int(text)
    if re.fullmatch(r"\d{1,3}[.,]000", text):
        raise BadEntry(f"{name} is '{text}', which may be {text[:-4]} or {text[:-4]}000. Save it with no separator")
    if re.fullmatch(r"\d{1,19}[.,]0{1,2}", text):
        return int(re.split("[.,]", text)[0])
    if re.fullmatch(r"[1-9]\d{0,2}([.,'’_\s]\d{3}){1,5}", text):  # noqa: RUF001
        return int(re.sub(r"\D", "", text))
    raise BadEntry(f"{name} must be a whole number, not '{text[:80]}'" if text else f"{name} is empty")


@functools.lru_cache(4096)
def _kind(*cells: str) -> tuple[Kind, str | None]:
    dtype, act_dtype, out_dtype, layout, bias, top_k, routing, *operands = (each.lower() for each in cells)
    note = None
    if ":" in operands[0]:  # as f16:column
        (act_dtype, _, a), (dtype, _, b), (out_dtype, _, c) = (
            x.partition(":") for x in (*operands[:2], operands[3] or operands[2])
        )
        layout = "nt"[a == "column"] + "nt"[b == "column"]
        note = "column-major outputs are swept as row-major." if c == "column" else None
    for name, value, choices in (("layout", layout, LAYOUTS), ("routing", routing, ROUTINGS)):
        if value and value not in choices:
            raise BadEntry(f"{name} must be one of {', '.join(choices)}, not '{value}'")
    biased = bias not in NO and (
        bias in YES or _size("bias, if not true or false,", bias) > 0
    )  # tritonbench gives its length
    grouped = _size("top_k", top_k or "1") if top_k or routing else None
    kind = typed(dtype or None, act_dtype or None, out_dtype or None)
    return kind._replace(layout=layout or None, bias=biased, top_k=grouped, routing=routing or None), note
