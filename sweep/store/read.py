"""Reading a run, finished or not: the Parquet file with the journal laid over it."""

import contextlib
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sweep.errors import SweepError
from sweep.store.journal import frames
from sweep.store.schema import RESULTS, TRIALS, check_version

JOURNAL = "journal"
SCHEMAS = {"results": RESULTS, "trials": TRIALS}
GROUP_ROWS = 32_768


def results_file(run: Path) -> Path:
    path = run / "results.parquet" if run.is_dir() else run
    if not path.is_file():
        raise SweepError(f"there is no run at {run}: {path} does not exist.")
    return path


def read_results(run: Path, columns: list[str]) -> pa.Table:
    return pa.concat_tables([RESULTS.empty_table().select(columns), *scan(results_file(run), "results", columns)])


def scan(path: Path, table: str, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """One table's current rows, in pieces, so that memory stays flat. A case's latest rows replace its earlier ones."""
    columns = columns or SCHEMAS[table].names
    # The journal is opened first: a driver that folds it in meanwhile unlinks it, and leaves this handle readable.
    with _open_journal(path) as journal, _open_parquet(path) as stored:
        latest = {
            case: i for i, frame in enumerate(frames(journal)) for case in frame["results"]["case_id"].to_pylist()
        }
        replaced = pa.array(list(latest), pa.string())
        keep = pc.invert(pc.is_in(stored.read(["case_id"])["case_id"], replaced)) if latest else None
        done = 0
        for batch in stored.iter_batches(GROUP_ROWS, columns=columns):
            piece = pa.Table.from_batches([batch]).cast(pa.schema(map(SCHEMAS[table].field, columns)))
            yield piece if keep is None else piece.filter(keep[done : done + len(batch)])
            done += len(batch)
        yield from _regroup(
            _current(frame[table], i, latest).select(columns) for i, frame in enumerate(frames(journal))
        )


def _current(rows: pa.Table, frame: int, latest: dict[str, int]) -> pa.Table:
    keep = [latest.get(case) == frame for case in rows["case_id"].to_pylist()]
    return rows if all(keep) else rows.filter(keep)


def _regroup(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    group, rows = [], 0
    for piece in pieces:
        group.append(piece)
        rows += len(piece)
        if rows >= GROUP_ROWS:
            yield pa.concat_tables(group).combine_chunks()
            group, rows = [], 0
    if rows:
        yield pa.concat_tables(group).combine_chunks()


def _open_journal(path: Path) -> BinaryIO:
    if path.stem in SCHEMAS:
        with contextlib.suppress(FileNotFoundError):
            return path.with_name(JOURNAL).open("rb")
    return io.BytesIO()


def _open_parquet(path: Path) -> pq.ParquetFile:
    try:
        stored = pq.ParquetFile(path)
    except (pa.ArrowException, OSError) as error:
        raise SweepError(f"cannot read {path}: {error}") from error
    check_version(stored.schema_arrow, path)
    return stored
