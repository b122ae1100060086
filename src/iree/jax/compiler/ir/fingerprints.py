"""Tells whether two parts of a module compute the same function, as equal layers do.

`given` must be exactly the arrays that a kernel loads: of these, only the types are compared.
"""

from collections.abc import Hashable, Iterable, Sequence

from iree.compiler import ir

from iree.jax.compiler.ir import ops


def of(results: Iterable[ir.Value], given: Sequence[ir.Value]) -> Hashable:
    """Covers every operation between `given` and `results`."""
    walk = _Walk(given)
    return tuple(map(walk.number, results)), tuple(walk.parts)


class _Walk:
    def __init__(self, given: Sequence[ir.Value]) -> None:
        self._numbers: dict[ir.Value, int] = {}
        self.parts: list[Hashable] = []
        self._define(given)

    def number(self, value: ir.Value) -> int:
        if value not in self._numbers:
            for x in ops.operands_first(value, lambda x: x.owner.operands, self._numbers):
                self._add(x.owner.operation)
        return self._numbers[value]

    def _add_regions(self, op: ir.Operation) -> None:
        for block in (block for region in op.regions for block in region.blocks):
            self._define(block.arguments)
            for inner in block.operations:
                self._add(inner.operation)

    def _add(self, op: ir.Operation) -> None:
        attributes, operands = op.attributes, tuple(map(self.number, op.operands))
        named = ((name, attributes[name]) for name in attributes)
        self.parts.append((op.name, len(op.regions), operands, *named))
        self._add_regions(op)
        self._define(op.results)

    def _define(self, values: Iterable[ir.Value]) -> None:
        for value in values:
            self._numbers[value] = len(self.parts)
            self.parts.append(value.type)
