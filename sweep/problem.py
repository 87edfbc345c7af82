"""What is multiplied, and who competes: C[M,N] = A[M,K] @ B[K,N], with A the activation and B the weight."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

from sweep.formats import FORMATS

OPS = ("mm", "bmm")
# First letter: A is stored M×K (n) or K×M (t). Second letter: B is stored K×N (n) or N×K (t).
LAYOUTS = ("nt", "nn", "tn", "tt")


def digest(text: str | bytes) -> str:
    return hashlib.sha256(text.encode() if isinstance(text, str) else text).hexdigest()[:16]


class Problem(NamedTuple):
    op: str
    dtype: str
    act_dtype: str
    out_dtype: str
    layout: str
    batch: int
    m: int
    n: int
    k: int
    bias: bool
    pdl: bool

    @property
    def id(self) -> str:
        """Stored runs are resumed by this id, so the text that it hashes must never change."""
        return digest(
            f"{self.op} {self.dtype} {self.act_dtype} {self.out_dtype} {self.layout} "
            f"{self.batch} {self.m} {self.n} {self.k} {self.bias:d} {self.pdl:d}"
        )

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def bytes(self) -> int:
        """Least traffic: each input read once and the output written once."""
        a = self.m * self.k * FORMATS[self.act_dtype].size
        b = self.k * self.n * FORMATS[self.dtype].size
        out_size = FORMATS[self.out_dtype].size
        return self.batch * (a + b + self.m * self.n * out_size) + self.bias * self.n * out_size


class Usage(NamedTuple):
    """Where a problem came from."""

    routine: str
    model: str | None
    label: str
    calls: int  # per forward pass
    tokens: int | None
    tp: int | None


class Contender(NamedTuple):
    backend: str
    autotune: bool


@dataclass(frozen=True, slots=True)
class Task:
    """The unit of scheduling: one problem and all who race on it."""

    problem: Problem
    usage: Usage
    contenders: tuple[Contender, ...]


def case_id(problem_id: str, contender: Contender, device: str) -> str:
    return digest(f"{problem_id} {contender.backend} {contender.autotune:d} {device}")


def shape_text(op: str, batch: int, m: int, n: int, k: int) -> str:
    """The shape as `mnk=` takes it."""
    return f"{batch}x{m}x{n}x{k}" if op == "bmm" and batch > 1 else f"{m}x{n}x{k}"
