"""A PyTorch profiler trace with recorded shapes."""

import collections
import itertools
import math
import re
from typing import Any

from sweep.shapes.workload import NOT_A_PRODUCT, BadEntry, Workload, typed

# The place of A among each operator's inputs. `linear`, `matmul` and `einsum` call these.
OPERATORS = {"mm": 0, "bmm": 0, "mv": 0, "addmm": 1, "baddbmm": 1, "addmv": 1, "_addmm_activation": 1}
OPERATORS |= {"_scaled_mm": 0, "_grouped_mm": 0, "_int_mm": 0}
WRAPPERS = ("aten::linear", "aten::matmul", "aten::einsum", "aten::addmm_")
RELATIVES = re.compile(r"attention|conv[123]d|gemm|matmul|linear$|(^|::|_)b?mm(_|$)", re.IGNORECASE)


def read(events: Any, workload: Workload) -> None:
    if not isinstance(events, list):
        raise BadEntry("traceEvents must be a list")
    file, threads, others = workload.place, collections.defaultdict(list), collections.Counter[str]()
    for index, event in enumerate(events):
        if isinstance(event, dict) and event.get("cat") in ("cpu_op", "Operator"):
            if (name := str(event.get("name"))).removeprefix("aten::") in OPERATORS:
                threads[f"{event.get('pid')} {event.get('tid')}"].append((index, event))
            elif name not in WRAPPERS:
                others[name] += 1
    for name, count in others.items():
        related = RELATIVES.search(name)
        workload.skip(*(("fused or unknown", name) if related else (NOT_A_PRODUCT, "other operators")), count)

    try:
        for found in threads.values():
            timed = sorted((event["ts"], -event["dur"], index) for index, event in found)
            for (start, minus, index), (then, less, _) in itertools.pairwise([*timed, (math.inf, 0, 0)]):
                # Under autocast an operator calls itself again, with the types that really ran.
                if then - less / 2 >= start - minus:
                    workload.place, event = f"{file}: event {index + 1}", events[index]
                    _add(event["name"].removeprefix("aten::"), event.get("args", {}), workload)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise BadEntry(f"an operator's record is malformed ({error!r})") from error


def _add(operator: str, recorded: dict[str, Any], workload: Workload) -> None:
    if "Input Dims" not in recorded:
        raise BadEntry("the trace has no shapes. Record it with torch.profiler.profile(record_shapes=True)")
    first, sizes = OPERATORS[operator], recorded["Input Dims"]
    a, b, vector = sizes[first], sizes[first + 1], operator.endswith("mv")
    a_type, b_type = recorded["Input type"][first : first + 2]
    layout = None
    if strides := recorded.get("Input Strides"):
        left, right = strides[first : first + 2]
        turned = left[-1] != 1 == left[-2] and a[-2] > 1, left[-1] == 1 if vector else right[-2] == 1 != right[-1]
        layout = "nt"[turned[0] and not vector] + "nt"[turned[1]]
    kind = typed(a_type, b_type, None, layout) if vector else typed(b_type, a_type, None, layout)
    if vector:  # the matrix is the weight
        a, b = [1, *b], a[::-1]
    if kind.dtype == "fp4" or (operator == "_grouped_mm" and (len(a), len(b)) != (2, 3)):
        return workload.skip("fused or unknown", f"aten::{operator}")
    if operator == "_scaled_mm" and kind.dtype == "fp8":
        scales = sizes[2]
        name = (
            "fp8"
            if max(scales, default=1) == max(sizes[3], default=1) == 1
            else "fp8_row"
            if scales[-1] == 1
            else "fp8_block"
        )
        kind = kind._replace(dtype=name, act_dtype=name, bias=bool(sizes[4]))
    elif operator == "_grouped_mm":
        kind = kind._replace(top_k=1)
    elif first and sizes[0] in ([b[-1]], [1, b[-1]], [1, 1, b[-1]]):
        kind = kind._replace(bias=True)
    elif first:
        workload.notes["products that add to a whole matrix are swept without that."] = None
    return workload.add(b[0] if len(b) == 3 else 1, a[-2], b[-1], a[-1], kind, operator)
