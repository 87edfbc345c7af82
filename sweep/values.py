"""Reading what the user typed for an axis."""

from collections.abc import Callable, Collection, Hashable
from typing import Any

from sweep.errors import SweepError, unknown

MAX_SIZE = 2**31 - 1


def axis[T: Hashable](key: str, value: Any, read: Callable[[str, Any], T]) -> tuple[T, ...]:
    """One value or a list of them, without repeats."""
    values = value if isinstance(value, list) else [value]
    if not values or value is None or value == "":
        raise SweepError(f"{key} is empty: give it at least one value.")
    return tuple(dict.fromkeys(read(key, each) for each in values))


def size(key: str, value: Any) -> int:
    if type(value) is not int or not 1 <= value <= MAX_SIZE:
        raise SweepError(f"{key} must be a whole number from 1 to {MAX_SIZE:,}, not '{value}'.")
    return value


def flag(key: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise unknown(f"{key} value", value, ["true", "false"])
    return value


def one_of(choices: Collection[str]) -> Callable[[str, Any], str]:
    def read(key: str, value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            raise unknown(key, value, choices)
        return value

    return read
