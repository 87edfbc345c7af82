"""The output of llama.cpp's test-backend-ops. Its m is our N, and its n our M."""

import functools
import math
import re

from sweep.shapes.workload import NOT_A_PRODUCT, BadEntry, Workload, typed

MARK = re.compile(r"MUL_MAT(_ID)?\W+type_a=")
COLOUR = re.compile(r"\x1b\[[\d;]*m")
OPERATOR = re.compile(r"\b([A-Z][A-Z_\d]+)[(\s\",]+[a-z_\d]+=")
FIELD = re.compile(r"(\w+)=(\[[^\]]*\]|\w+)")


@functools.lru_cache(4096)
def _size(name: str, text: str) -> int:
    if not re.fullmatch(r"\d{1,20}|\[\d{1,20}(, ?\d{1,20})*\]", text):
        raise BadEntry(f"{name} must be a size, not '{text}'" if text else f"it has no {name}")
    return math.prod(map(int, text.strip("[]").split(",")))


def read_line(line: str, workload: Workload) -> None:
    if not (found := OPERATOR.search(line := COLOUR.sub("", line))):
        return None
    if found[1] not in ("MUL_MAT", "MUL_MAT_ID"):
        return workload.skip(NOT_A_PRODUCT, found[1])
    fields = dict(FIELD.findall(line))

    def size(name: str, default: str | None = None) -> int:
        return _size(name, fields.get(name, default) or "")

    kind = typed(fields.get("type_a"), fields.get("type_b"), "f32", "nt")
    if found[1] == "MUL_MAT":  # activations that share a weight are its rows
        batch, rows = size("bs", "1"), size("n") * size("nr", "1")
    else:
        batch, rows, kind = size("n_mats"), size("n") * size("n_used"), kind._replace(top_k=size("n_used"))
    return workload.add(batch, rows, size("m"), size("k"), kind)
