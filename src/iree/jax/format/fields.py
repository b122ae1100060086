"""Reads JSON that may be damaged. Whatever does not fit is a ValueError."""

import reprlib
from typing import Any, TypeVar

T = TypeVar("T")


def field(data: Any, name: str, kind: type[T]) -> T:
    if not isinstance(data, dict) or name not in data:
        raise ValueError(f"the field {name!r} is missing")
    return checked(data[name], name, kind)


def optional(data: Any, name: str, kind: type[T]) -> T | None:
    return None if isinstance(data, dict) and data.get(name) is None else field(data, name, kind)


def items(data: Any, name: str, *kinds: type) -> tuple[Any, ...]:
    return tuple(checked(item, name, *kinds) for item in field(data, name, list))


def checked(value: Any, name: str, *kinds: type[T]) -> T:
    if type(value) not in kinds:
        raise ValueError(f"the field {name!r} holds {reprlib.repr(value)}")
    return value  # type: ignore[no-any-return]


def distinct(names: Any, what: str) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f"two {what} are the same")
