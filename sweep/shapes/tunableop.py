"""PyTorch TunableOp's files of tuned or untuned products."""

import re

from sweep.shapes.workload import BadEntry, Workload, typed

MARK = re.compile(r"TunableOp_\w+\W+[nt]{2}_\d")
ENTRY = re.compile(
    r"(\w+?)TunableOp_(\w+?)_[NT]{2}\W+([nt])([nt])_(\d{1,20})_(\d{1,20})_(\d{1,20})(?:_B_(\d{1,20}))?(_\w+|\b)"
)
TYPE = re.compile(r"Float8_\w+?(?=_|$)|[^_]+")


def read_line(line: str, workload: Workload) -> None:
    if "TunableOp" not in line:  # a Validator, or a title
        return
    if not (found := ENTRY.search(line)):
        raise BadEntry("expected an operator and its sizes, as in GemmTunableOp_Half_TN,tn_4096_16_4096")
    operator, types, b_letter, a_letter, n, m, k, batch, rest = found.groups()
    # It is column-major, so the weight comes first.
    kind = typed(*(names := TYPE.findall(types)[:3]), *names[:1] * (len(names) == 1))
    if kind.dtype == "fp8" and "_rw_1" in rest:
        kind = kind._replace(dtype="fp8_row", act_dtype="fp8_row")
    bias = operator.endswith("AndBias") or ("_bias_" in rest and "_bias_None" not in rest)
    workload.add(int(batch or 1), int(m), int(n), int(k), kind._replace(layout=a_letter + b_letter, bias=bias))
