"""Collects the statements of the kernel that is being traced."""

import contextlib
import contextvars
import itertools
from collections.abc import Iterator
from typing import Any

from iree.jax.compiler.kernels import nodes
from iree.jax.compiler.kernels.nodes import Buffer, Kernel, Statement, Var


class Builder:
    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.buffers: list[Buffer] = []
        # The variables in scope. Loops and branches thread all of them; MLIR drops the unchanged.
        self.variables: list[Any] = []
        # The sizes that only a call decides: JAX's symbolic ones, or values that the host computes.
        self.sizes: dict[Any, Var] = {}
        # Each constant is defined once, before all other statements.
        self._constants: dict[tuple[str, int], Var] = {}
        # So is each size that is computed from others.
        self.prologue: list[Statement] = []
        self.derived: dict[Any, Var] = {}
        self._numbers = itertools.count(nodes.HAS_VECTORS.number + 1)

    def new_var(self, dtype: str, lanes: int = 1) -> Var:
        return Var(next(self._numbers), dtype, lanes)

    def new_buffer(
        self, dtype: str, length: int | Var, space: str = nodes.BINDING, offset: int = 0
    ) -> Buffer:
        self.buffers.append(Buffer(len(self.buffers), dtype, length, space, offset))
        return self.buffers[-1]

    def constant(self, dtype: str, bits: int) -> Var:
        if (dtype, bits) not in self._constants:
            self._constants[dtype, bits] = self.new_var(dtype)
        return self._constants[dtype, bits]

    def bits_of(self, var: Var) -> int | None:
        """The bits of a variable that is a constant, and otherwise None."""
        return next((bits for (_, bits), x in self._constants.items() if x == var), None)

    def size(self, size: Any) -> Var:
        if size not in self.sizes:
            self.sizes[size] = self.new_var(nodes.INDEX)
        return self.sizes[size]

    @contextlib.contextmanager
    def nested(self, statements: list[Statement] | None = None) -> Iterator[list[Statement]]:
        """Gives the list that takes the statements of a block."""
        outer, self.statements = self.statements, [] if statements is None else statements
        yield self.statements
        self.statements = outer

    def finish(self, label: str) -> Kernel:
        constants = (
            Statement("constant", (var,), (), detail=bits)
            for (_, bits), var in self._constants.items()
        )
        sizes, prologue = tuple(self.sizes.values()), (*constants, *self.prologue)
        return Kernel(label, sizes, tuple(self.buffers), prologue, tuple(self.statements))


_current: contextvars.ContextVar[Builder] = contextvars.ContextVar("builder")
current = _current.get


@contextlib.contextmanager
def building() -> Iterator[Builder]:
    token = _current.set(Builder())
    try:
        yield current()
    finally:
        _current.reset(token)
