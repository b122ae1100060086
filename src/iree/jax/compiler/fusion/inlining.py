"""Puts the formula of an array in place of its loads."""

import functools
import weakref
from collections.abc import Sequence

from iree.jax.compiler import choices
from iree.jax.compiler.loops import expressions, indices, rewriting
from iree.jax.compiler.loops.elements import Formula
from iree.jax.compiler.loops.indices import Indices
from iree.jax.compiler.loops.nodes import Array, Expression, Index, Load, Node
from iree.jax.compiler.loops.statements import Compute, Nest
from iree.jax.compiler.loops.windows import Side, Window
from iree.jax.compiler.schedule import costs

_WINDOWS = weakref.WeakKeyDictionary[Compute, list[Window]]()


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
        for window in _reached(statement, load.index):
            value, is_inside = window.at(load.index), window.contains(load.index)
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


def _windows(statement: Compute) -> list[Window]:
    """The pieces of a concatenation or a pad. There are none unless all lie at known places."""
    if statement not in _WINDOWS:
        found = [Window.of(store) for nest in statement.nests for store in nest.stores]
        _WINDOWS[statement] = [x for x in found if x] if all(found) else []
    return _WINDOWS[statement]


def _reached(statement: Compute, index: Indices) -> list[Window]:
    """The windows that an index may lie in."""
    if all(not x.terms and isinstance(x.constant, int) for x in index):
        return [x for x in _windows(statement) if all(map(_has_step, x.sides, index))]
    return [x for x in _windows(statement) if x.contains(index) is not expressions.FALSE]


def _has_step(side: Side, index: Index) -> bool:
    return side.is_whole or side.start <= index.constant < side.start + side.length


def against_windows(statement: Compute, load: Load, reader: Nest, operations: int) -> str | None:
    """Why a nest of so many operations should not choose among the windows of an array itself."""
    windows = _reached(statement, load.index)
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
