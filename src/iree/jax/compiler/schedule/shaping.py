"""Changes the axes of a nest so that its indices become linear. It computes the same elements."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator

from iree.jax.compiler import choices
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.loops import indices, rewriting
from iree.jax.compiler.loops.indices import Indices
from iree.jax.compiler.loops.nodes import (
    Array,
    Axis,
    Clamp,
    Index,
    IndexValue,
    Load,
    Node,
    Quotient,
    Remainder,
    Scan,
)
from iree.jax.compiler.loops.statements import Nest, Store
from iree.jax.compiler.schedule import costs

# Gives the flat array that holds an array, and the place of an element in it.
Locate = Callable[[Array, Indices], tuple[Array, Index]]


def scanned_axes(nest: Nest) -> set[Axis]:
    return {node.along for node in nest.nodes if isinstance(node, Scan)}


def flattened(nest: Nest, locate: Locate) -> Nest:
    """With every load and store into flat memory."""

    def moved(node: Node) -> Node:
        if not isinstance(node, Load):
            return node
        memory, position = locate(node.array, node.index)
        return Load(memory, (position,))

    def placed(store: Store) -> Store:
        memory, position = locate(store.array, store.index)
        return dataclasses.replace(store, array=memory, index=(position,))

    nest = nest.changed(rewriting.rewritten(nest.roots, {}, moved))
    return Nest(nest.axes, tuple(map(placed, nest.stores)), nest.ordered)


def without_divisions(nest: Nest, fixed: Collection[Axis]) -> Nest:
    """Splits each axis that a reshape has merged from two, unless it is `fixed`."""
    while found := next(_splits(nest, {*fixed, *scanned_axes(nest)}), None):
        axis, count, length = found
        reduced = (x for reduce in nest.reductions for x in reduce.over)
        used = (x for x in (*nest.axes, *reduced, *nest.nodes) if isinstance(x, Axis))
        free = 1 + max(abs(x.number) for x in used)
        first = free if axis.number >= 0 else -free - 1
        parts = Axis(first, count), Axis(first + 1, length)
        axes = [new for old in nest.axes for new in (parts if old is axis else (old,))]
        nest = nest.substituted({axis: indices.total(zip(parts, (length, 1), strict=True))}, axes)
    return nest


def _splits(nest: Nest, fixed: Collection[Axis]) -> Iterator[tuple[Axis, Size, Size]]:
    own = {*nest.axes, *(axis for reduce in nest.reductions for axis in reduce.over)}
    for node in (x for x in nest.nodes if isinstance(x, Quotient | Remainder)):
        for term, factor in node.index.terms:
            if isinstance(term, Axis) and term in own and term not in fixed:
                length = polynomials.exact_quotient(node.divisor, factor)
                count = length and polynomials.exact_quotient(term.size, length)
                if count and 1 not in (count, length) and polynomials.least(length) >= 0:
                    yield term, count, length


def in_parts(nest: Nest, fixed: Collection[Axis]) -> list[Nest]:
    """Cuts the vector axis where a concatenation or a pad that the nest reads changes its source.

    In each part the choice is then known, and the loads are adjacent.
    """
    axis = costs.vector_axis(nest.axes)
    # The windows of a scatter may overlap, so their parts would be stored out of order.
    if not axis or not isinstance(axis.size, int) or axis in fixed or nest.ordered:
        return [nest]
    cuts = sorted({0, axis.size, *(x for x in _cuts(nest, axis) if 0 < x < axis.size)})
    if not 2 < len(cuts) <= choices.MOST_PARTS + 1 or scanned_axes(nest):
        return [nest]
    alike: dict[tuple[Axis, ...], list[Store]] = {}
    for start, stop in itertools.pairwise(cuts):
        own = [Axis(axis.number, stop - start)] * (stop - start > 1)
        axes = [new for old in nest.axes for new in (own if old is axis else (old,))]
        part = nest.substituted({axis: indices.total(((x, 1) for x in own), start)}, axes)
        alike.setdefault(part.axes, []).extend(part.stores)
    return [Nest(axes, tuple(stores), nest.ordered) for axes, stores in alike.items()]


def _cuts(nest: Nest, axis: Axis) -> Iterator[int]:
    """The steps at which an index that is clamped enters or leaves its range."""
    for node in nest.nodes:
        if isinstance(node, Clamp) and isinstance(node.value, IndexValue):
            index = node.value.index
            stride, start = index.stride(axis), index.constant
            is_static = all(isinstance(x, int) for x in (stride, start, node.limit))
            if is_static and indices.lone_axis(index) is axis:
                # The first step that is past each edge, in the direction of the stride.
                edges = (0, node.limit + 1) if stride > 0 else (node.limit, -1)
                yield from (-((start - edge) // stride) for edge in edges)
