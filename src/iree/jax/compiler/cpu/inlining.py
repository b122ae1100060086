"""Decides which arrays of a block a kernel stores, and which it may overwrite."""

import bisect
import collections
from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler.cpu import elements, elementwise
from iree.jax.compiler.ir import ops, table
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import calls

# These read each element of an operand once, as it is computed.
_READS_ONCE = ("stablehlo.concatenate", "stablehlo.pad", "stablehlo.reduce")
# Python's stack limits the length of an expression.
_DEEPEST = 50


class Schedule:
    """An operation is either a step, which stores its results, or is computed where it is read."""

    def __init__(self, block: ir.Block) -> None:
        self._block = block
        self._operations = [op.operation for op in block.operations]
        self._places = {op: place for place, op in enumerate(self._operations)}
        # For what is not a step: the steps that compute it, and how far below them it lies.
        self._readers: dict[ir.Operation, set[ir.Operation]] = {}
        self._depths: dict[ir.Operation, int] = {}
        for op in reversed(self._operations):
            self._place(op)

    @property
    def steps(self) -> list[ir.Operation]:
        """Without the terminator."""
        return [op for op in self._operations[:-1] if op not in self._readers]

    def groups(self) -> list[list[ir.Operation]]:
        """The steps in an order, with elementwise ones together where they can share a loop."""
        groups: list[list[ir.Operation]] = []
        # For each shape, the groups since the last other step. That one may overwrite an array.
        open_groups: dict[tuple[ops.Size, ...], list[int]] = {}
        earliest: dict[ir.Operation, int] = collections.defaultdict(int)
        for step in self.steps:
            if not elementwise.function_of(step):
                groups.append([step])
                open_groups.clear()
                continue
            alike = open_groups.setdefault(ops.shape(step.result), [])
            if not alike or alike[-1] < earliest[step]:
                alike.append(len(groups))
                groups.append([])
            place = alike[bisect.bisect_left(alike, earliest[step])]
            groups[place].append(step)
            for user in ops.users(step.result):
                # Through a view, a reader may need any element.
                after = place + (not elementwise.function_of(user))
                for reader in self._readers_through(user):
                    earliest[reader] = max(earliest[reader], after)
        return groups

    def read_after(self, group: Sequence[ir.Operation]) -> list[ir.Value]:
        """The results of a group that other steps read."""
        members = set(group)
        return [
            op.result
            for op in group
            if not all(self._readers_through(user) <= members for user in ops.users(op.result))
        ]

    def may_overwrite(self, step: ir.Operation, index: int) -> bool:
        """Whether a step is the last to need an operand that has memory of its own."""
        value = step.operands[index]
        op = ops.producer(value)
        if ops.home(value) != self._block or op in self._readers:
            return False
        others = [
            reader
            for use in value.uses
            if (use.owner.operation, use.operand_number) != (step, index)
            for reader in self._readers_through(use.owner.operation)
        ]
        return all(self._places[reader] < self._places[step] for reader in others)

    def _place(self, op: ir.Operation) -> None:
        is_view = elements.is_view(op)
        if not is_view and not elementwise.function_of(op):
            return
        users = ops.users(op.result)
        readers = {reader for user in users for reader in self._readers_through(user)}
        depth = 1 + max((self._depths.get(user, 0) for user in users), default=0)
        if is_view:
            # An update must not read what it overwrites, even through a view.
            is_inline = op.name in table.named(Trait.FREE) or not any(
                map(calls.updated_operands, users)
            )
        else:
            is_inline = len(readers) <= 1 and all(map(self._reads_once, users))
        if is_inline and depth <= _DEEPEST:
            self._readers[op], self._depths[op] = readers, depth

    def _reads_once(self, user: ir.Operation) -> bool:
        return user.block == self._block and bool(
            user.name in _READS_ONCE or elementwise.function_of(user)
        )

    def _readers_through(self, user: ir.Operation) -> set[ir.Operation]:
        user = ops.holder(user, self._block)
        return self._readers.get(user, {user})
