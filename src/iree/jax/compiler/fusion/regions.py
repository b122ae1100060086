"""Sets of operations that might run in one kernel, and how they grow."""

import functools
import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from iree.compiler import ir

from iree.jax.compiler.ir import ops

# Why an operation cannot join a region, or None if it can.
Objection = Callable[[ir.Operation], str | None]


def _compare(a: ir.Operation, b: ir.Operation) -> int:
    return -1 if a.is_before_in_block(b) else 1


# A key that orders operations as their block does. Its `obj` is the operation.
_IN_ORDER: Any = functools.cmp_to_key(_compare)


class Cut(NamedTuple):
    """The operation that a region ends before, and why."""

    op: ir.Operation
    reason: str


@dataclass(frozen=True)
class Region:
    """Operations of one block, in their order."""

    operations: Sequence[ir.Operation]
    cut: Cut | None = None


def with_consumers(seed: ir.Operation, objection: Objection, most: int) -> Region:
    """The region of `seed` and its consumers, up to the first operation that cannot join."""
    members, seen = [seed], {seed}
    waiting: list[Any] = []
    while True:
        for user in set(_users(members[-1])) - seen:
            seen.add(user)
            heapq.heappush(waiting, _IN_ORDER(user))
        if not waiting:
            return Region(members)
        op = heapq.heappop(waiting).obj
        if reason := objection(op) or (len(members) == most and f"it has {most} operations"):
            return Region(members, Cut(op, reason))
        members.append(op)


def _users(op: ir.Operation) -> list[ir.Operation]:
    """The operations that use `op`. A loop or a branch stands for the uses inside it."""
    return [ops.holder(user, op.block) for result in op.results for user in ops.users(result)]
