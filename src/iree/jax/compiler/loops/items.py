"""Finds whether statements treat each item of a batch by itself, as a softmax treats its rows.

If so, they can be run a few items at a time, and the items can be shared among threads.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from iree.jax.compiler.ir import shapes
from iree.jax.compiler.ir.polynomials import Size, exact_quotient
from iree.jax.compiler.loops import indices, nodes, rewriting, statements
from iree.jax.compiler.loops.indices import Indices
from iree.jax.compiler.loops.nodes import Array, Axis, Index, Reduce, Scan, Shape, Total
from iree.jax.compiler.loops.statements import AnyActive, Branch, Compute, Loop, Nest, Statement


class Layout(NamedTuple):
    """The sizes before and after the axis of the items, in a reshape of an array."""

    outer: Shape
    inner: Shape

    @property
    def sizes(self) -> tuple[Size, Size]:
        return math.prod(self.outer), math.prod(self.inner)


class _Mixes(Exception):
    """An item depends on another, or may."""


@dataclass(frozen=True)
class Batch:
    """`layouts` has the arrays with a part for each item. Any other is the same for all."""

    count: Size
    layouts: dict[Array, Layout]
    statements: tuple[Statement, ...]

    @property
    def item(self) -> Axis:
        return Axis(nodes.ITEM, self.count)

    def parts(self, array: Array, index: Indices) -> tuple[Index, Index, Index]:
        """The places of an element: among the outer axes, the items, and the inner axes."""
        outer, inner = self.layouts[array]
        index = indices.reshaped(index, array.shape, (*outer, self.count, *inner))
        before, item, after = index[: len(outer)], index[len(outer)], index[len(outer) + 1 :]
        return indices.ravel(before, outer), item, indices.ravel(after, inner)


def counts(array: Array) -> Iterator[Size]:
    """The numbers of items that its leading axes make."""
    return (math.prod(array.shape[: axis + 1]) for axis in shapes.long_axes(array.shape))


def batch(given: Sequence[Statement], count: Size, owned: Iterable[Array] = ()) -> Batch | None:
    """The statements with an axis for the item in their nests, if no item needs another.

    `owned` are further arrays of which an item may read only its own part.
    """
    inside = list(statements.walk(given))
    has_loop = any(isinstance(x, Loop) for x in inside)
    arrays = [*owned, *(x for statement in inside for x in _written(statement))]
    found = {x: layout for x in arrays if (layout := _layout(x.shape, count, has_loop))}
    try:
        separated = _Separator(Batch(count, found, ())).statements(given)
    except _Mixes:
        return None
    return Batch(count, found, separated)


def _written(statement: Statement) -> Iterator[Array]:
    """Its results, and all that may share their memory."""
    yield from (*statement.results, *statement.bases.values(), *getattr(statement, "carried", ()))
    yield from (x for block in statement.blocks for x in block.results)


def _layout(shape: Shape, count: Size, is_in_loop: bool) -> Layout | None:
    """A loop stacks its results along a first axis, so there the items need not lead."""
    for axis in shapes.long_axes(shape):
        if math.prod(shape[: axis + 1]) == count:
            return Layout((), shape[axis + 1 :])
    for axis in shapes.long_axes(shape):
        if is_in_loop and shape[axis] == count:
            return Layout(shape[:axis], shape[axis + 1 :])
        rest = exact_quotient(math.prod(shape[: axis + 1]), count)
        if not is_in_loop and rest and exact_quotient(count, math.prod(shape[:axis])):
            return Layout((), (rest, *shape[axis + 1 :]))
    return None


class _Separator:
    def __init__(self, found: Batch) -> None:
        self._batch, self._layouts, self._item = found, found.layouts, indices.of(found.item)

    def statements(self, given: Iterable[Statement]) -> tuple[Statement, ...]:
        return tuple(map(self._statement, given))

    def _statement(self, statement: Statement) -> Statement:
        self._require_alike(statement.bases.keys(), statement.bases.values())
        if isinstance(statement, Compute):
            separate = self._any_active if isinstance(statement, AnyActive) else self._nest
            return dataclasses.replace(statement, nests=tuple(map(separate, statement.nests)))
        if isinstance(statement, Loop):
            self._require_alike(statement.carried, statement.body.results)
        elif isinstance(statement, Branch):
            for arm in statement.arms:
                self._require_alike(statement.results, arm.results)
        else:
            raise _Mixes
        return statement.with_blocks(
            dataclasses.replace(x, statements=self.statements(x.statements))
            for x in statement.blocks
        )

    def _require_alike(self, arrays: Iterable[Array], others: Iterable[Array]) -> None:
        for pair in zip(arrays, others, strict=True):
            a, b = (self._layouts[x].sizes if x in self._layouts else None for x in pair)
            if a != b:
                raise _Mixes

    def _nest(self, nest: Nest) -> Nest:
        if (store := nest.stores[0]).array in self._layouts:
            used = self._batch.parts(store.array, store.index)[1].axes
            scanned = (x.along for x in nest.nodes if isinstance(x, Scan))
            if not used.isdisjoint([*nest.ordered, *scanned]):
                raise _Mixes
            nest = nest.substituted(*self._replacing(nest.axes, used))
        for store in nest.stores:
            if (store.array in self._layouts) != (self._batch.item in nest.axes):
                raise _Mixes
        self._require_own([(x.array, x.index) for x in nest.accesses])
        return nest

    def _any_active(self, nest: Nest) -> Nest:
        """Its reduction is over the item's axis, and so takes only the items that are being run."""
        (store,) = nest.stores
        if not isinstance(store.value, Total):
            return self._nest(nest)
        reduce = store.value.reduce
        if not (layout := _layout(tuple(x.size for x in reduce.over), self._batch.count, True)):
            return self._nest(nest)
        used = reduce.over[len(layout.outer) : len(reduce.over) - len(layout.inner)]
        steps, over = self._replacing(reduce.over, frozenset(used))
        terms = tuple(rewriting.substituted(reduce.terms, steps))
        total = Total(Reduce(tuple(over), terms, reduce.starts, reduce.combiner, reduce.block), 0)
        nest = Nest((), (dataclasses.replace(store, value=total),))
        self._require_own([(x.array, x.index) for x in nest.loads])
        return nest

    def _replacing(
        self, axes: Sequence[Axis], used: frozenset[Axis]
    ) -> tuple[dict[Axis, Index], list[Axis]]:
        """What the `used` axes are in terms of the item's, and the axes that there are then."""
        old, count = [x for x in axes if x in used], self._batch.count
        if not old or not (rest := exact_quotient(indices.count(old), count)):
            raise _Mixes
        new = [self._batch.item, *[Axis(nodes.BESIDE_ITEM, rest)] * (rest != 1)]
        index, shape = tuple(map(indices.of, new)), tuple(x.size for x in new)
        steps = indices.reshaped(index, shape, tuple(x.size for x in old))
        kept = [y for x in axes for y in (new if x is old[-1] else () if x in used else (x,))]
        return dict(zip(old, steps, strict=True)), kept

    def _require_own(self, accesses: Iterable[tuple[Array, Indices]]) -> None:
        for array, index in accesses:
            if array in self._layouts and self._batch.parts(array, index)[1] is not self._item:
                raise _Mixes
