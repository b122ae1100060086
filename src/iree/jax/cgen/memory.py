"""Lays out a plan's globals: its weights, its state, and the constants that it computes."""

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from iree.jax.cgen import names
from iree.jax.cgen.weights import Weights
from iree.jax.compiler.ir.globals import Global
from iree.jax.compiler.plan import sizes, steps
from iree.jax.compiler.plan.steps import Buffer, Call, Check, Plan, Procedure, Role
from iree.jax.format.arrays import Array, as_bytes


class Members:
    """The instance's pointers to globals, which the levels of a library share."""

    def __init__(self) -> None:
        self._scope = names.Scope()
        self.names: dict[tuple[str, str], str] = {}

    def pointer(self, kind: str, symbol: str) -> str:
        if (kind, symbol) not in self.names:
            self.names[kind, symbol] = self._scope.claim(f"{kind} {symbol}")
        return f"m->{self.names[kind, symbol]}"


class Globals:
    """What the initializer stores lies in one block of `size` bytes.

    A state has a spare there too, if one of `procedures` must keep the old value until it returns.
    """

    def __init__(
        self,
        plan: Plan,
        procedures: Sequence[Procedure],
        given: Mapping[str, Global],
        weights: Weights,
        members: Members,
    ) -> None:
        self._plan, self._given, self._weights, self._members = plan, given, weights, members
        self._swapped = {x.name: self._kept_until_the_end(x) for x in procedures}
        spared = {symbol for symbols in self._swapped.values() for symbol in symbols}
        self._offsets: dict[str, int] = {}
        self.size = 0
        for symbol, buffer in plan.initializer.stores.items():
            for kind in ("global", "spare") if symbol in spared else ("global",):
                self._offsets[members.pointer(kind, symbol)] = self.size
                self.size += sizes.aligned(buffer.nbytes)

    def first_pointers(self) -> Iterator[str]:
        return (f"{pointer} = m->globals.data + {x};" for pointer, x in self._offsets.items())

    def swaps(self, procedure: Procedure) -> Iterator[str]:
        """The statements that make a call's new values the state."""
        for symbol in self._swapped[procedure.name]:
            old, new = (self._members.pointer(kind, symbol) for kind in ("global", "spare"))
            yield f"swap(&{old}, &{new});"

    def address(self, buffer: Buffer, procedure: Procedure) -> str:
        symbol = str(buffer.key)
        if buffer.role is Role.CONSTANT and (symbol in self._plan.tables or symbol in self._given):
            offset = self._weights.place(symbol, functools.partial(self._bytes_of, symbol))
            return f"m->weights + {offset}"
        is_spare = buffer.role is Role.NEXT and symbol in self._swapped.get(procedure.name, ())
        return self._members.pointer("spare" if is_spare else "global", symbol)

    def _bytes_of(self, symbol: str) -> Array:
        if symbol in self._plan.tables:
            return np.frombuffer(self._plan.tables[symbol], np.uint8)
        return as_bytes(self._given[symbol].stored_value)

    def _kept_until_the_end(self, procedure: Procedure) -> list[str]:
        """Only a check fails once the steps have begun. Without one, unread state is spent."""
        routines = [*called(self._plan, [procedure]), procedure]
        can_fail = any(isinstance(step, Check) for x in routines for step in steps.walk(x.steps))
        read = {buffer.key for x in routines for buffer in x.buffers if buffer.role is Role.STATE}
        stores = procedure.stores.items()
        new = (symbol for symbol, x in stores if x.role is Role.NEXT and x.nbytes)
        return [symbol for symbol in new if can_fail or symbol in read]


def called(plan: Plan, routines: Sequence[Procedure]) -> list[Procedure]:
    """The subroutines that `routines` lead to, each before those that call it."""
    found: dict[str, Procedure] = {}

    def visit(routine: Procedure) -> None:
        for step in steps.walk(routine.steps):
            if isinstance(step, Call) and step.name not in found:
                visit(plan.subroutines[step.name])
                found[step.name] = plan.subroutines[step.name]

    for routine in routines:
        visit(routine)
    return list(found.values())
