"""Runs the winners of a table from `sweep export`. It needs torch, and neither Ray nor Hydra."""

import bisect
import collections
import json
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sweep.backends import Backend, Call, Operands, Unsupported
from sweep.backends.function import FunctionBackend
from sweep.backends.load import load
from sweep.backends.protocol import Operand
from sweep.backends.registry import known
from sweep.formats import FORMATS, torch_dtype
from sweep.formats.codec import Quantized, format_of, result_dtype
from sweep.measure.device import device_name
from sweep.problem import DISPATCH_FORMAT, Problem

FURTHEST = 4  # a swept M says nothing of one that is this many times larger or smaller
MOST_CALLS = 4096  # that one layer keeps prepared


class Table:
    def __init__(
        self,
        path: str | Path,
        device: str | torch.device | None = None,
        backends: Mapping[str, Backend | Callable] | None = None,
    ) -> None:
        """`backends` gives your own, by their names in the table. No code is ever loaded from a path that it holds."""
        document = json.loads(Path(path).read_text(encoding="utf-8"))
        if not isinstance(document, dict) or document.get("format") != DISPATCH_FORMAT:
            raise ValueError(f"{path} is not a dispatch table of format {DISPATCH_FORMAT}")
        self.device = torch.empty(0, device=device or ("cuda" if torch.cuda.is_available() else "cpu")).device
        if (name := device_name(self.device)) not in document["devices"]:
            raise ValueError(f"{path} was made for {' and '.join(document['devices'])}, and this is {name}")
        given = (backends or {}).items()
        self._backends: dict[str, Backend | None] = {
            k: v if isinstance(v, Backend) else FunctionBackend(v) for k, v in given
        }
        self._choices: dict[Problem, dict[int, list[dict]]] = collections.defaultdict(dict)  # by all but M, then by M
        for entry in document["devices"][name]["entries"]:
            problem = Problem(**{field: entry[field] for field in Problem._fields})
            if problem.batch == 1 and not problem.routing:
                self._choices[problem._replace(op="mm", m=0)].setdefault(problem.m, entry["choices"])

    def linear(self, weight: Tensor | Quantized, bias: Tensor | None = None, *, pdl: bool = False) -> "Linear":
        """`weight` is N×K, as in `nn.Linear`; or a quantised weight, which is K×N."""
        return Linear(self, weight, bias, pdl)

    def candidates(self, problem: Problem) -> Iterator[tuple[str, Backend, dict | None]]:
        """Best first. A config of None is the backend's default."""
        swept = self._choices.get(problem._replace(m=0), {})
        counts = sorted(swept)
        # Tiles round M up, so the next larger count is usually the better guide.
        at = bisect.bisect_left(counts, problem.m)
        near = [
            m for m in counts[at : at + 1] + counts[max(at - 1, 0) : at] if 1 / FURTHEST <= m / problem.m <= FURTHEST
        ]
        for choice in swept[near[0]] if near else ():
            if backend := self._backend(choice["backend"]):
                # A config is verified at its own M only, and may be an index into a list that changes with M.
                yield choice["backend"], backend, choice["config"] if near[0] == problem.m else None
        if problem.quantized and (decode := self._backend("decode")):
            yield "decode", decode, None

    def _backend(self, name: str) -> Backend | None:
        if name not in self._backends:
            spec = known().get(name)
            self._backends[name] = load(spec, Path()) if spec and spec.installed else None
        return self._backends[name]


class Linear:
    """Like `F.linear` with its weight bound, and with no backward pass of its own."""

    def __init__(self, table: Table, weight: Tensor | Quantized, bias: Tensor | None, pdl: bool) -> None:
        if len(weight.shape) != 2 or weight.device != table.device:
            raise ValueError(
                f"the weight must be a matrix on {table.device}, not {tuple(weight.shape)} on {weight.device}"
            )
        self._table, self._weight, self._bias, self._pdl = table, weight, bias, pdl
        self._b: Operand = weight.detach().T if isinstance(weight, Tensor) else weight
        self._calls: dict[tuple, tuple[str, Call | None, torch.dtype]] = {}

    def __call__(self, x: Tensor | Quantized) -> Tensor:
        a = self._as_matrix(x)
        _, call, dtype = self._prepared(a)
        if call is None or (torch.is_grad_enabled() and self._needs_gradient(x)):
            weight = self._weight if isinstance(self._weight, Tensor) else self._weight.decode(dtype).T
            return torch.nn.functional.linear(x if isinstance(x, Tensor) else x.decode(dtype), weight, self._bias)
        out = torch.empty(a.shape[0], self._b.shape[1], dtype=dtype, device=a.device)
        result = call(a, out)
        return (result if isinstance(result, Tensor) else out).view(*x.shape[:-1], -1)

    def backend_for(self, x: Tensor | Quantized) -> str:
        return self._prepared(self._as_matrix(x))[0]

    def _needs_gradient(self, x: Operand) -> bool:
        return any(isinstance(each, Tensor) and each.requires_grad for each in (x, self._weight, self._bias))

    def _as_matrix(self, x: Tensor | Quantized) -> Operand:
        if x.shape[-1:] != self._b.shape[:1] or (isinstance(x, Quantized) and len(x.shape) != 2):
            raise ValueError(f"cannot multiply shapes {tuple(x.shape)} and {tuple(self._b.shape)}")
        if isinstance(x, Quantized):
            return x
        a = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        return a if _as_swept(a) else a.clone(memory_format=torch.contiguous_format)

    def _prepared(self, a: Operand) -> tuple[str, Call | None, torch.dtype]:
        key = a.shape[0], a.dtype if isinstance(a, Tensor) else a.format, a.device
        if (found := self._calls.get(key)) is None:
            if len(self._calls) >= MOST_CALLS:  # dropping one could free what a graph still uses
                return "torch", None, result_dtype(a)
            found = self._calls[key] = self._prepare(a)
        return found

    def _prepare(self, a: Operand) -> tuple[str, Call | None, torch.dtype]:
        dtype = result_dtype(a)
        for problem in self._problems(a):
            operands = Operands(a, self._b, self._bias, torch.empty(problem.m, problem.n, dtype=dtype, device=a.device))
            for name, backend, config in self._table.candidates(problem):
                try:
                    backend.check(problem, a.device)
                    chosen = next(iter(backend.configs(problem, operands))) if config is None else config
                    return name, backend.prepare(problem, chosen, operands), dtype
                except Unsupported:
                    continue
        return "torch", None, dtype

    def _problems(self, a: Operand) -> list[Problem]:
        """What the table would call this product, best first. None, if it is of a kind that is never swept."""
        b, bias, (k, n) = self._b, self._bias, self._b.shape
        act, dtype = format_of(a), format_of(b)
        stored = b if isinstance(b, Tensor) else b.data
        layout = "nt" if _as_swept(stored.T) else "nn" if _as_swept(stored) else None
        if not (act and dtype and layout and a.shape[0] * n * k) or a.device != b.device:
            return []
        out = FORMATS[act].result
        if bias is not None and (bias.shape != (n,) or bias.dtype != torch_dtype(out) or not _as_swept(bias)):
            return []
        if isinstance(a, Quantized) and not _as_swept(a.data):
            return []
        options: dict[str, Any] = {"bias": bias is not None, "pdl": self._pdl}
        plain = Problem("mm", dtype, act, out, layout, 1, a.shape[0], n, k, **options)
        swept = [plain._replace(preshuffle=each) for each in ((True, False) if FORMATS[dtype].quantized else (False,))]
        return sorted(swept, key=lambda each: next(self._table.candidates(each), ("decode",))[0] == "decode")


def _as_swept(x: Tensor) -> bool:
    return x.is_contiguous() and x.data_ptr() % 16 == 0
