"""Reads what a store writes into a window of an array as a function of that array's index."""

from typing import NamedTuple

from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.loops import expressions, indices, rewriting
from iree.jax.compiler.loops.indices import Indices
from iree.jax.compiler.loops.nodes import Axis, Expression, Index
from iree.jax.compiler.loops.statements import Store


class Side(NamedTuple):
    """What a window covers of an axis of `size`. `axis` runs through it, unless it has one step."""

    start: Size
    length: Size
    size: Size
    axis: Axis | None

    @property
    def is_whole(self) -> bool:
        return bool(self.length == self.size)

    def within(self, index: Index) -> Index:
        """An index into the window. One that lies outside still reads memory that exists."""
        if self.is_whole:
            return index
        moved = expressions.signed(indices.shifted(index, -self.start))
        return expressions.clamped(moved, self.length - 1)


class Window(NamedTuple):
    sides: tuple[Side, ...]
    element: Expression

    @classmethod
    def of(cls, store: Store) -> "Window | None":
        """None unless the store fills a box, whose edges are known where it has any."""
        sides = []
        for index, size in zip(store.index, store.array.shape, strict=True):
            axis = indices.lone_axis(index)
            side = Side(index.constant, axis.size if axis else 1, size, axis)
            is_known = side.is_whole or all(isinstance(x, int) for x in side[:3])
            if index.terms not in ((), ((axis, 1),)) or not is_known:
                return None
            sides.append(side)
        return cls(tuple(sides), store.value) if store.guard is expressions.TRUE else None

    def contains(self, index: Indices) -> Expression:
        found: Expression = expressions.TRUE
        for side, step in zip(self.sides, index, strict=True):
            if not side.is_whole:
                last = side.start + side.length - 1
                is_within = expressions.is_within(expressions.signed(step), side.start, last)
                found = expressions.both(found, is_within)
        return found

    def at(self, index: Indices) -> Expression:
        """Its element at an index of the array, or some other if it does not contain that."""
        pairs = zip(self.sides, index, strict=True)
        steps = {side.axis: side.within(step) for side, step in pairs if side.axis}
        found: Expression = rewriting.substituted([self.element], steps)[0]
        return found
