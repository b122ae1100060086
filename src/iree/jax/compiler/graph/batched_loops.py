"""Marks the loops that `vmap` has batched, in which an item that has ended no longer changes.

Such a loop runs while any item goes on, and keeps the others' values with a `select`.
"""

import functools
from collections.abc import Iterator

from iree.compiler import ir

from iree.jax.compiler.ir import fingerprints, ops
from iree.jax.compiler.ir.control_flow import ANY_ACTIVE, WHILE

_AND, _BROADCAST = "stablehlo.and", "stablehlo.broadcast_in_dim"
# Python's stack limits the length of a test that is compared.
_DEEPEST = 100


def mark(module: ir.Module) -> None:
    for loop in ops.find(module.operation, WHILE):
        for term in _conjuncts(ops.terminator(loop.regions[0]).operands[0]):
            reduce = ops.producer(term)
            is_own = reduce and len(ops.users(term)) == 1 and reduce.parent == loop
            if not reduce or not is_own or not _is_any(reduce):
                continue
            if _Loop(loop, reduce.operands[0]).keeps_ended_items():
                reduce.attributes[ANY_ACTIVE] = ir.UnitAttr.get()


def _conjuncts(truth: ir.Value) -> Iterator[ir.Value]:
    """Itself, and all that it implies by being an `and`."""
    yield truth
    if (op := ops.producer(truth)) and op.name == _AND:
        for operand in op.operands:
            yield from _conjuncts(operand)


def _is_any(op: ir.Operation) -> bool:
    if op.name != "stablehlo.reduce" or len(op.results) > 1 or ops.splat_value(op.operands[1]) != 0:
        return False
    steps = [x.name for x in op.regions[0].blocks[0].operations]
    return steps == ["stablehlo.or", "stablehlo.return"]


class _Loop:
    def __init__(self, loop: ir.Operation, active: ir.Value) -> None:
        self._loop, self._active = loop, active
        self._test, self._body = (region.blocks[0] for region in loop.regions)
        self._same: dict[tuple[ir.Value, ir.Value], bool] = {}

    def keeps_ended_items(self) -> bool:
        """Any carry that still changes must matter neither to `active` nor after the loop."""
        tested: set[ir.Value] = set()
        for value in ops.operands_first(self._active, self._operands_in_test, tested):
            tested.add(value)
        carries = zip(self._test.arguments, self._loop.results, strict=True)
        return all(
            self._is_kept(position)
            for position, (argument, result) in enumerate(carries)
            if argument in tested or ops.is_used(result)
        )

    def _operands_in_test(self, value: ir.Value) -> list[ir.Value]:
        op = ops.producer(value)
        return ops.inputs(op) if op and op.block == self._test else []

    def _is_kept(self, position: int) -> bool:
        old, new = self._body.arguments[position], self._body.operations[-1].operands[position]
        if self._test.arguments[position] == self._active and self._implies_active(new):
            return True
        op = ops.producer(new)
        if not op or op.name != "stablehlo.select" or op.operands[2] != old:
            return False
        truth = op.operands[0]
        while (spread := ops.producer(truth)) and spread.name == _BROADCAST:
            axes = list(spread.attributes["broadcast_dimensions"])
            if axes != list(range(len(axes))) or self._implies_active(truth):
                break
            truth = spread.operands[0]
        shape = ops.shape(self._active)
        return ops.shape(old)[: len(shape)] == shape and self._implies_active(truth)

    def _implies_active(self, truth: ir.Value) -> bool:
        return any(self._are_same(self._active, x) for x in _conjuncts(truth))

    def _are_same(self, tested: ir.Value, other: ir.Value, depth: int = 0) -> bool:
        """Whether a value of the body is the same function of the carries as one of the test."""
        if (tested, other) not in self._same:
            self._same[tested, other] = tested == other or self._compare(tested, other, depth + 1)
        return self._same[tested, other]

    def _compare(self, tested: ir.Value, other: ir.Value, depth: int) -> bool:
        a, b = ops.producer(tested), ops.producer(other)
        if tested.type != other.type or depth > _DEEPEST:
            return False
        if a is None or b is None:
            homes = ops.home(tested), ops.home(other)
            is_carried = a is None and b is None and homes == (self._test, self._body)
            return (
                is_carried
                and ir.BlockArgument(tested).arg_number == ir.BlockArgument(other).arg_number
            )
        if ir.OpResult(tested).result_number != ir.OpResult(other).result_number:
            return False
        ours, theirs = (list(dict.fromkeys(ops.inputs(x))) for x in (a, b))
        if a.name == "stablehlo.custom_call" or len(ours) != len(theirs):
            return False
        is_alike = fingerprints.of([tested], ours) == fingerprints.of([other], theirs)
        return is_alike and all(map(functools.partial(self._are_same, depth=depth), ours, theirs))
