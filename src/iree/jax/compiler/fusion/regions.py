"""Sets of operations that might run in one kernel, and how they grow."""

import functools
import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from iree.compiler import ir

from iree.jax.compiler.ir import ops

# Why an operation cannot join a region, or None if it can.
Objection = Callable[[ir.Operation], str | None]


def _compare(a: ir.Operation, b: ir.Operation) -> int:
    return -1 if a.is_before_in_block(b) else 1


# A key that orders operations as their block does. Its `obj` is the operation.
in_order: Any = functools.cmp_to_key(_compare)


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
    members = [seed]
    for op in followers([seed]):
        if reason := objection(op) or (len(members) == most and f"it has {most} operations"):
            return Region(members, Cut(op, reason))
        members.append(op)
    return Region(members)


def followers(seeds: Sequence[ir.Operation]) -> Iterator[ir.Operation]:
    """The operations of their block that follow from `seeds`, in the block's order."""
    seen: set[ir.Operation] = set()
    waiting: list[Any] = []
    while True:
        for user in {user for op in seeds for user in _users(op)} - seen:
            seen.add(user)
            heapq.heappush(waiting, in_order(user))
        if not waiting:
            return
        seeds = [heapq.heappop(waiting).obj]
        yield seeds[0]


def _users(op: ir.Operation) -> list[ir.Operation]:
    """The operations that use `op`. A loop or a branch stands for the uses inside it."""
    return [ops.holder(user, op.block) for result in op.results for user in ops.users(result)]
