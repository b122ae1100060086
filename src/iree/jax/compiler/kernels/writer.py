"""Collects the MLIR text of the kernel that is being traced."""

import contextlib
import contextvars
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

# In a body: the workgroup's number, and a constant that is false where the target lacks vectors,
# so that their code folds away.
WORKGROUP = "%workgroup"
HAS_VECTORS = "%has_vectors"
_NAME = re.compile(r"%\w+")


def array_name(index: int) -> str:
    """In a body, the operands and then the results that are not updates."""
    return f"%array{index}"


def binding_name(index: int) -> str:
    return f"%binding{index}"


def size_name(index: int) -> str:
    return f"%size{index}"


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        # The variables in scope. Loops and branches thread all of them; MLIR drops the unchanged.
        self.variables: list[Any] = []
        # The symbolic sizes that the kernel is given.
        self.sizes: list[Any] = []
        self.memrefs: list[str] = []
        self._numbers = itertools.count()

    def attributes(self) -> dict[str, str]:
        return {"body": "\n".join(self.lines), "memrefs": "\n".join(self.memrefs)}

    def inline(self, body: str, workgroup: str, arrays: Sequence[str]) -> None:
        """Adds another kernel's body, for one workgroup and the arrays with these names."""
        given = {array_name(index): name for index, name in enumerate(arrays)}
        given |= {WORKGROUP: workgroup, HAS_VECTORS: HAS_VECTORS}
        prefix = self.new_name()
        self.lines.append(_NAME.sub(lambda m: given.get(m[0], f"{prefix}_{m[0][1:]}"), body))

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
