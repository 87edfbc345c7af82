"""Errors that reach the user as one short message."""

import difflib
from collections.abc import Iterable

SYNONYMS = {"gpu": "cuda", "yes": "true", "no": "false", "half": "fp16", "float16": "fp16", "bfloat16": "bf16"}


class SweepError(Exception):
    """Bad input, or a sweep that cannot run. The message names the cause and what to do next."""


def unknown(what: str, value: object, choices: Iterable[str], hint: str = "", listed: bool = True) -> SweepError:
    """The error for a value outside `choices`, with the nearest valid one."""
    valid = sorted(choices)
    typed = str(value).lower()
    nearest = difflib.get_close_matches(SYNONYMS.get(typed, typed), valid, n=1, cutoff=0.5)
    parts = [
        f"unknown {what} '{value}'.",
        f"Did you mean '{nearest[0]}'?" if nearest else "",
        f"Choose from: {', '.join(valid)}." if valid and listed else "",
        hint,
    ]
    return SweepError(" ".join(filter(None, parts)))


def printable(text: str) -> str:
    """Users' text with control characters spelt out, so that it cannot drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
