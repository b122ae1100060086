"""Sets of operations that might run in one kernel, and how they grow."""

import functools
import heapq
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from iree.compiler import ir

from iree.jax.compiler.cpu import elements
from iree.jax.compiler.ir import ops

# Why an operation cannot join a region, or None if it can.
Objection = Callable[[ir.Operation], str | None]


def _compare(a: ir.Operation, b: ir.Operation) -> int:
    return -1 if a.is_before_in_block(b) else 1


# Each wraps an operation, which is then its `obj`.
_IN_ORDER: Any = functools.cmp_to_key(_compare)
_IN_REVERSE: Any = functools.cmp_to_key(lambda a, b: _compare(b, a))


class Cut(NamedTuple):
    """The operation that a region ends before, and why."""

    op: ir.Operation
    reason: str


@dataclass(frozen=True)
class Region:
    """Operations of one block, in their order."""

    operations: Sequence[ir.Operation]
    cut: Cut | None = None

    @property
    def inputs(self) -> list[ir.Value]:
        """What its operations read from outside it."""
        own = {x for op in self.operations for x in op.results}
        return list(dict.fromkeys(x for op in self.operations for x in op.operands if x not in own))

    @property
    def outputs(self) -> list[ir.Value]:
        members, block = set(self.operations), self.operations[0].block
        results = (x for op in self.operations for x in op.results)
        return [
            x for x in results if any(ops.holder(u, block) not in members for u in ops.users(x))
        ]

    @functools.cached_property
    def nested(self) -> list[ir.Operation]:
        """Its operations, and those in their regions."""
        return [inner for op in self.operations for inner in (ops.find(op) if op.regions else [op])]

    def replace_outside(self, old: ir.Value, new: ir.Value) -> None:
        old.replace_all_uses_except(new, self.nested)


def with_consumers(seed: ir.Operation, objection: Objection, most: int) -> Region:
    """What follows from `seed`, up to the first operation that cannot join."""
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


def with_producers(region: Region, objection: Objection) -> Region:
    """Adds what nothing but the region needs, and drops the views that it does not need itself."""
    members, seen = set(region.operations), set(region.operations)
    waiting = sorted(map(_IN_REVERSE, members))
    while waiting:
        op = heapq.heappop(waiting).obj
        if op in members and elements.is_view(op) and members.isdisjoint(_users(op)):
            members.remove(op)
        elif op in members or (not objection(op) and members.issuperset(_users(op))):
            members.add(op)
            for producer in _producers(op) - seen:
                seen.add(producer)
                heapq.heappush(waiting, _IN_REVERSE(producer))
    return Region(sorted(members, key=_IN_ORDER), region.cut)


def connected_parts(region: Region) -> list[Region]:
    rest, parts = set(region.operations), []
    for start in filter(rest.__contains__, region.operations):
        rest.remove(start)
        part = [start]
        for op in part:
            joined = rest.intersection([*_producers(op), *_users(op)])
            rest -= joined
            part += joined
        parts.append(Region(sorted(part, key=_IN_ORDER)))
    return parts


def enclose(region: Region) -> ir.Operation:
    """Moves the operations into a new one, which returns the region's outputs."""
    outputs, last = region.outputs, region.operations[-1]
    with ir.InsertionPoint(last), last.location:
        holder = ir.Operation.create("stablehlo.case", [x.type for x in outputs], regions=1)
    for inner, outer in zip(outputs, holder.results, strict=True):
        region.replace_outside(inner, outer)
    with ir.InsertionPoint(holder.regions[0].blocks.append()):
        end = ir.Operation.create("stablehlo.return", operands=outputs)
    for op in region.operations:
        op.move_before(end)
    move_users_after(holder)
    return holder


def move_users_after(op: ir.Operation) -> None:
    pending = [op]
    while pending:
        for user in _users(moved := pending.pop()):
            if user.is_before_in_block(moved):
                user.move_after(moved)
                pending.append(user)


def _producers(op: ir.Operation) -> set[ir.Operation]:
    found: Iterable[ir.Operation | None] = map(ops.producer, op.operands)
    return {producer for producer in found if producer and producer.block == op.block}


def _users(op: ir.Operation) -> list[ir.Operation]:
    """For a use inside a loop or a branch, the operation beside `op` that holds it."""
    return [ops.holder(user, op.block) for result in op.results for user in ops.users(result)]
