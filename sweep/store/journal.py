"""The rows that have arrived since the Parquet files were last written. Parquet cannot be appended to; this can.

A frame is a header (two lengths and a CRC-32), then the results and the trials as Arrow streams. A frame cut short by a
crash or a full disk fails its check, and ends the journal.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa

from sweep.store.schema import check_version

HEADER = struct.Struct("<III")


def encode(results: pa.Table, trials: pa.Table) -> bytes:
    first, second = _stream(results), _stream(trials)
    return b"".join([HEADER.pack(len(first), len(second), zlib.crc32(second, zlib.crc32(first))), first, second])


def _stream(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def frames(journal: BinaryIO) -> Iterator[dict[str, pa.Table]]:
    """The whole frames, from the start."""
    journal.seek(0)
    while len(header := journal.read(HEADER.size)) == HEADER.size:
        first, second, checksum = HEADER.unpack(header)
        body = journal.read(first + second)
        if not first or len(body) < first + second or zlib.crc32(body) != checksum:
            return
        results, trials = (pa.ipc.open_stream(part).read_all() for part in (body[:first], body[first:]))
        check_version(results.schema, journal.name)
        yield {"results": results, "trials": trials}
