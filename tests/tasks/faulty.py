"""Backends that go wrong in every way, for sweeps to load as a user's file."""

import ctypes
import os
import sys
import time
from pathlib import Path

import torch

from sweep.backends import Backend


def good(a, b):
    return a @ b


def slow(a, b):
    time.sleep(0.01)
    return a @ b


def raises(a, b):
    raise ValueError("tile 7 is missing")


def greedy(a, b):
    return torch.empty(1 << 50, device=a.device)


def aborts(a, b):
    print("assertion k % 64 failed", file=sys.stderr)
    os.abort()


def segfaults(a, b):
    ctypes.string_at(8)


def exits(a, b):
    sys.exit(4)


def hangs(a, b):
    for _ in range(60):
        ctypes.PyDLL(None).sleep(1)  # holds the interpreter's lock, as a hung launch does


def wrong_on_odd_rows(a, b):
    return slow(a, b) * (1 + len(a) % 2)


def fails_until_fixed(a, b):
    assert Path("fixed").exists(), "not yet"
    return a @ b


def fails_on_a_sick_node(a, b):
    assert "SICK" not in os.environ
    return slow(a, b)


class Candidates(Backend):
    def configs(self, problem, operands):
        return [{"is": what} for what in ("good", "aborts", "uncompilable", "endless")]

    def prepare(self, problem, config, operands):
        if config["is"] == "uncompilable":
            raise SyntaxError("no such instruction")
        if config["is"] == "endless":
            time.sleep(60)
        return lambda a, out: globals()[config["is"]](a, operands.b)
