"""Moves the sums that a scan adds up, such as the gradients of its weights, to after the scan.

A small matmul in each iteration reads and writes its whole total. One matmul over all iterations
does so once, and has long sums. It needs its operands stacked, and a gradient has stacked one.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.graph import dead_code
from iree.jax.compiler.graph.scans import Scan
from iree.jax.compiler.ir import contractions, control_flow, ops, reductions, stablehlo

_DOT = "stablehlo.dot_general"
_VIEWS = "stablehlo.reshape", "stablehlo.slice", "stablehlo.transpose"


class _Total(NamedTuple):
    """The carry at `position`, to which each iteration adds a sum through some views."""

    position: int
    views: Sequence[ir.Operation]


def defer(module: ir.Module) -> None:
    scans = filter(None, map(Scan.of, ops.find(module.operation, control_flow.WHILE)))
    if sum(map(_defer_sums, scans)):
        dead_code.remove(module)


def _defer_sums(scan: Scan) -> bool:
    totals = _find_totals(scan)
    stacks = _Stacks(scan)
    for value in totals:
        stacks.add_if_worthwhile(value.owner.operation)
    deferred = {x: own for x, own in totals.items() if stacks.has_all(_terms(x.owner.operation))}
    if not deferred:
        return False
    loop, whole = stacks.build([term for x in deferred for term in _terms(x.owner.operation)])
    following = next(op for op in loop.block.operations if loop.is_before_in_block(op))
    for value, own in deferred.items():
        with ir.InsertionPoint(following), value.owner.location:
            copies = {value: _over_all_iterations(value.owner.operation, whole, scan.count)}
            for position, views in own:
                added = copies[value]
                for view in views:
                    if view.result not in copies:
                        copies[view.result] = view.clone(ip=ir.InsertionPoint.current).result
                        copies[view.result].owner.operands[0] = added
                    added = copies[view.result]
                total = ops.build("stablehlo.add", added.type, loop.operands[position], added)
                loop.results[position].replace_all_uses_with(total)
    return True


def _find_totals(scan: Scan) -> dict[ir.Value, list[_Total]]:
    """The sums in the body that are only added to carries, each with those carries."""
    steps = ((position, scan.only_step(position)) for position in range(len(scan.body.arguments)))
    adds = {op.result: i for i, op in steps if op and op.name == "stablehlo.add"}

    def totals_of(value: ir.Value, views: Sequence[ir.Operation]) -> list[_Total] | None:
        found = []
        for user in ops.users(value):
            if user.name in _VIEWS and (later := totals_of(user.result, [*views, user])):
                found += later
            elif len(user.results) == 1 and user.result in adds:
                found.append(_Total(adds[user.result], views))
            else:
                return None
        return found

    sums = (op.result for op in scan.body.operations if _is_sum(op.operation))
    return {value: totals for value in sums if (totals := totals_of(value, []))}


def _is_sum(op: ir.Operation) -> bool:
    reduction = reductions.read(op)
    is_sum = reduction.combiner == "add" if reduction else op.name == _DOT
    return is_sum and not ops.is_dynamic(*op.operands) and ops.size(op.result) > 0


def _terms(op: ir.Operation) -> list[ir.Value]:
    return list(op.operands)[: 2 if op.name == _DOT else 1]


class _Stacks:
    """The values of the body that are to be had for all iterations, in the order of one index."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._index: ir.Value | None = None
        self._new: set[ir.Value] = set()

    def add_if_worthwhile(self, op: ir.Operation) -> None:
        """Has an operand of a matmul stacked, if that takes little memory beside the other's."""
        if op.name != _DOT or ops.size(op.result) < choices.SMALLEST_DEFERRED_SUM:
            return
        for given, other in _terms(op), _terms(op)[::-1]:
            source = self._scan.source(given)
            if not source or (self._index and self._index != source[1]):
                continue
            most = min(ops.size(op.result), ops.size(given) * choices.MOST_STACK_GROWTH)
            if ops.home(other) == self._scan.body and ops.size(other) <= most:
                self._index = source[1]
                self._new.add(other)

    def has_all(self, values: Sequence[ir.Value]) -> bool:
        return all(x in self._new or self._given(x) for x in values)

    def build(self, values: Sequence[ir.Value]) -> tuple[ir.Operation, dict[ir.Value, ir.Value]]:
        """Replaces the loop by one that stacks these. Returns it, and the stack of each."""
        loop, given = self._scan.loop, {x: stack for x in values if (stack := self._given(x))}
        new = {x: self._new_carry(x) for x in dict.fromkeys(values) if x not in given}
        for carry in new.values():
            loop = control_flow.add_result(loop, carry)
        return loop, given | dict(zip(reversed(new), reversed(list(loop.results)), strict=False))

    def _given(self, value: ir.Value) -> ir.Value | None:
        source = self._scan.source(value)
        return source[0] if source and self._index and source[1] == self._index else None

    def _new_carry(self, value: ir.Value) -> list[ir.Value]:
        """The first and the next value of a carry that stacks `value`."""
        scan, shape, index = self._scan, ops.shape(value), self._index
        assert index
        with ir.InsertionPoint(scan.loop), value.location:
            zero = stablehlo.splat(ops.reshaped_type(value, []), 0)
            first = stablehlo.broadcast(zero, [scan.count, *shape], [])
        _, stack = (x.add_argument(first.type, value.location) for x in (scan.test, scan.body))
        with ir.InsertionPoint(scan.body.operations[-1]), value.location:
            corner = index, *[stablehlo.splat(index.type, 0)] * len(shape)
            part = stablehlo.reshape(value, [1, *shape])
            updated = ops.build("stablehlo.dynamic_update_slice", stack.type, stack, part, *corner)
        return [first, updated]


def _over_all_iterations(
    op: ir.Operation, stacks: Mapping[ir.Value, ir.Value], count: int
) -> ir.Value:
    """Inserts a sum like `op` that runs over the first axis of its operands' stacks too."""
    given = [stablehlo.reshape(stacks[x], [count, *ops.shape(x)]) for x in _terms(op)]
    if op.name == _DOT:
        sides = ([[a + 1 for a in axes] for axes in contractions.axes(op, i)] for i in (0, 1))
        return contractions.dot(given, [contractions.Axes(b, f, [0, *d]) for b, f, d in sides])
    zero = stablehlo.splat(op.operands[1].type, 0)
    copy = op.clone(ip=ir.InsertionPoint.current)
    copy.operands[0], copy.operands[1] = given[0], zero
    copy.attributes["dimensions"] = ops.ints([0, *(a + 1 for a in op.attributes["dimensions"])])
    return copy.result
