"""The columns of a run's two tables. docs/results.md says what each means."""

import pyarrow as pa

from sweep.errors import SweepError

FORMAT_VERSION = 1
VERSION_KEY = b"sweep.format_version"


def _schema(*groups: tuple[str, pa.DataType]) -> pa.Schema:
    fields = [(name, kind) for names, kind in groups for name in names.split()]
    return pa.schema(fields, metadata={VERSION_KEY: str(FORMAT_VERSION)})


_CASE = (
    ("case_id problem_id routine op dtype act_dtype out_dtype layout", pa.string()),
    ("batch m n k", pa.int64()),
    ("bias pdl preshuffle fast_accum quantize_act", pa.bool_()),
    ("routing", pa.string()),
    ("top_k", pa.int64()),
    ("model label", pa.string()),
    ("calls tokens tp", pa.int64()),
    ("backend", pa.string()),
    ("autotune remembered", pa.bool_()),
    ("config kernel status reason", pa.string()),
)
_MEASURED_AT = ("measured_at", pa.timestamp("us", tz="UTC"))

RESULTS = _schema(
    *_CASE,
    ("time_us time_lo_us time_hi_us host_us", pa.float64()),
    ("samples_us", pa.list_(pa.float64())),
    ("tflops gbps roofline peak_tflops peak_gbps error_ratio quant_error", pa.float64()),
    ("timer cache load throttle", pa.string()),
    ("sm_clock_mhz", pa.int64()),
    ("gpu_shared", pa.bool_()),
    ("device device_uuid host driver versions method passes", pa.string()),
    ("seed", pa.int64()),
    _MEASURED_AT,
)
TRIALS = _schema(
    *_CASE, ("time_us error_ratio", pa.float64()), ("chosen", pa.bool_()), ("device", pa.string()), _MEASURED_AT
)


def check_version(schema: pa.Schema, source: object) -> None:
    version = (schema.metadata or {}).get(VERSION_KEY)
    if version is None:
        raise SweepError(f"{source} was not written by sweep.")
    if version != str(FORMAT_VERSION).encode():
        raise SweepError(f"{source} has format {version.decode()}, and this sweep reads {FORMAT_VERSION}. Upgrade it.")
