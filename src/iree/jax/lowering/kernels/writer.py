"""Collects the MLIR text of the kernel that is being traced."""

import contextlib
import contextvars
import itertools
from collections.abc import Iterator
from typing import Any


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        # The variables in scope. Loops and branches thread all of them; MLIR drops the unchanged.
        self.variables: list[Any] = []
        # The symbolic sizes that the kernel is given.
        self.sizes: list[Any] = []
        self._numbers = itertools.count()

    def new_name(self) -> str:
        return f"%v{next(self._numbers)}"

    def define(self, operation: str) -> str:
        name = self.new_name()
        self.lines.append(f"{name} = {operation}")
        return name


_current: contextvars.ContextVar[Writer] = contextvars.ContextVar("writer")
current = _current.get


@contextlib.contextmanager
def writing() -> Iterator[Writer]:
    token = _current.set(Writer())
    try:
        yield current()
    finally:
        _current.reset(token)
