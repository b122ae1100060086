"""Puts the formula of an array in place of its loads."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from iree.jax.compiler import choices
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.loops import expressions, indices, rewriting
from iree.jax.compiler.loops.elements import Formula
from iree.jax.compiler.loops.indices import Indices
from iree.jax.compiler.loops.nodes import Array, Axis, Expression, Index, Load, Node
from iree.jax.compiler.loops.statements import Compute, Nest
from iree.jax.compiler.schedule import costs


class _Side(NamedTuple):
    """What a window covers of one axis of its array. `axis` runs through it, unless it is one."""

    start: Size
    length: Size
    axis: Axis | None


class _Window(NamedTuple):
    sides: Sequence[_Side]
    element: Expression


class Inliner:
    def __init__(self) -> None:
        self._statements: dict[Array, Compute] = {}
        self.element = functools.cache(self._element)

    def add(self, statement: Compute) -> None:
        self._statements[statement.results[0]] = statement

    def _element(self, load: Load) -> Expression:
        """What a load of an array that was added stands for. That may load further such arrays."""
        statement = self._statements[load.array]
        if statement.element:
            return Formula(load.array.shape, statement.element).at(load.index)
        found: Expression | None = None
        for window, is_inside in _reached(statement, load.index):
            pairs = zip(window.sides, load.index, load.array.shape, strict=True)
            steps = {side.axis: _within(side, i, size) for side, i, size in pairs if side.axis}
            (value,) = rewriting.substituted([window.element], steps)
            found = value if found is None else expressions.select(is_inside, value, found)
        assert found
        return found

    def expanded(self, nest: Nest) -> Nest:
        """With no load left of the arrays that were added."""

        def is_added(node: Node) -> bool:
            return isinstance(node, Load) and node.array in self._statements

        def operands(node: Node) -> Sequence[Node]:
            return [self.element(node)] if is_added(node) else node.operands

        changes: rewriting.Changes = {}
        for node in rewriting.walk(nest.roots, operands):
            if is_added(node):
                changes[node] = changes.get(element := self.element(node), element)
            elif (new := rewriting.rebuilt(node, changes)) is not node:
                changes[node] = new
        return _relaxed(nest.changed(changes)) if changes or nest.ordered else nest


def _relaxed(nest: Nest) -> Nest:
    """A scatter needs no order if its places turn out to follow from its axes alone."""
    own = ({indices.lone_axis(x) for x in store.index} for store in nest.stores)
    is_free = nest.ordered and all(axes.issuperset(nest.axes) for axes in own)
    return Nest(nest.axes, nest.stores) if is_free else nest


def has_formula(statement: Compute) -> bool:
    """Whether an element of its one result can be computed by itself."""
    return statement.element is not None or bool(_windows(statement))


@functools.lru_cache(maxsize=1)
def _windows(statement: Compute) -> list[_Window]:
    """The pieces of a concatenation or a pad. There are none unless all lie at known places."""
    found = []
    for nest in statement.nests:
        for store in nest.stores:
            sides = []
            for index, size in zip(store.index, store.array.shape, strict=True):
                axis = indices.lone_axis(index)
                if index.terms not in ((), ((axis, 1),)):
                    return []
                sides.append(side := _Side(index.constant, axis.size if axis else 1, axis))
                if side.length != size and not all(isinstance(x, int) for x in (*side[:2], size)):
                    return []
            found.append(_Window(sides, store.value))
    return found


def _reached(statement: Compute, index: Indices) -> Iterator[tuple[_Window, Expression]]:
    """The windows that an index may lie in, each with whether it does."""
    for window in _windows(statement):
        is_inside: Expression = expressions.TRUE
        for side, step, size in zip(window.sides, index, statement.results[0].shape, strict=True):
            if side.length != size:
                last = side.start + side.length - 1
                is_within = expressions.is_within(expressions.signed(step), side.start, last)
                is_inside = expressions.both(is_inside, is_within)
        if is_inside is not expressions.FALSE:
            yield window, is_inside


def _within(side: _Side, index: Index, size: Size) -> Index:
    """An index into a window. One that lies outside still reads memory that exists."""
    if side.length == size:
        return index
    return expressions.clamped(
        expressions.signed(indices.shifted(index, -side.start)), side.length - 1
    )


def against_windows(statement: Compute, load: Load, reader: Nest, operations: int) -> str | None:
    """Why a nest of so many operations should not choose among the windows of an array itself."""
    windows = [window for window, _ in _reached(statement, load.index)]
    if len(windows) > 2 * choices.MOST_PARTS:
        return f"a reader would choose among its {len(windows)} parts"
    for place, index in enumerate(load.index):
        if len({window.sides[place][:2] for window in windows}) == 1:
            continue
        axis = indices.lone_axis(index)
        if not axis or axis not in reader.axes or reader.ordered or not isinstance(axis.size, int):
            return "it has several parts, and a reader does not go through them in order"
        is_cut = axis is costs.vector_axis(reader.axes)
        if is_cut and (operations > choices.MOST_CUT_OPERATIONS or axis.size < 2 * choices.LANES):
            return "it has several parts, which would cut a reader's vectors"
        if not is_cut and not costs.vector_axis(reader.axes):
            return "it has several parts, and is too small for vectors across them"
    return None
