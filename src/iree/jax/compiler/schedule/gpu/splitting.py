"""Cuts a statement that is too much for one launch: a long reduction, or one of many arrays."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from iree.jax.compiler import choices
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.loops import expressions, indices, rewriting
from iree.jax.compiler.loops.nodes import Array, Expression, Load, Node, Reduce, Total
from iree.jax.compiler.loops.statements import Block, Compute, Nest, Statement, Store


def split_reductions(block: Block) -> Block:
    """A long reduction first reduces each of its parts. One of dynamic length may be long."""
    return _rewritten(block, _with_short_reductions)


def split_wide(block: Block) -> Block:
    """What has more arrays than a launch can bind, as a concatenation may, is done in turns."""
    return _rewritten(block, _with_few_arrays)


def _rewritten(block: Block, split: Callable[[Compute], Iterator[Compute]]) -> Block:
    found: list[Statement] = []
    for statement in block.statements:
        inner = statement.with_blocks(_rewritten(x, split) for x in statement.blocks)
        found += split(inner) if isinstance(inner, Compute) else [inner]
    return Block(tuple(found), block.results)


def _with_short_reductions(statement: Compute) -> Iterator[Compute]:
    nests = []
    for nest in statement.nests:
        shorter = dict[Node, Node]()
        # A term may have the total of an earlier one.
        for old in nest.reductions:
            reduce = rewriting.rewritten([old], shorter).get(old, old)
            if _is_long(reduce):
                partials, first, shorter[old] = _in_parts(reduce, nest)
                # What the statement overwrites is still its base here.
                first = _renamed(first, statement.bases)
                yield Compute(statement.op, partials, (first,), {}, statement.origins)
        nests.append(nest.changed(rewriting.rewritten(nest.roots, shorter)) if shorter else nest)
    yield dataclasses.replace(statement, nests=tuple(nests))


def _is_long(reduce: Reduce) -> bool:
    return not polynomials.is_never_negative(choices.GPU_MOST_TERMS - indices.count(reduce.over))


def _in_parts(reduce: Reduce, nest: Nest) -> tuple[tuple[Array, ...], Nest, Reduce]:
    """The arrays of the parts' totals, the nest that fills them, and the reduction of those."""
    count, kept = indices.count(reduce.over), [x for x in nest.axes if x in reduce.axes]
    parts = polynomials.ceil_divide(count, choices.GPU_MOST_TERMS)
    each = polynomials.apply("min", count, choices.GPU_MOST_TERMS)
    each = polynomials.ceil_divide(count, parts) if isinstance(count, int) else each
    shape = (parts, *(x.size for x in kept))
    partials = tuple(Array(x.dtype, shape) for x in reduce.terms)

    axes, index = indices.over(shape)
    over, (step,) = indices.over((each,), is_reduced=True)
    position = expressions.signed(indices.total([(index[0], each), (step, 1)]))
    place = indices.unravel(expressions.clamped(position, count - 1), [x.size for x in reduce.over])
    moves = dict(zip(kept, index[1:], strict=True)), dict(zip(reduce.over, place, strict=True))
    starts = rewriting.substituted(expressions.identities(reduce), moves[0])
    is_inside = expressions.is_within(position, 0, count - 1)

    def guarded(x: Expression, otherwise: Expression) -> Expression:
        """It is moved in two steps, since another reduction in it may have the same axes."""
        (moved,) = functools.reduce(rewriting.substituted, moves, [x])
        return expressions.select(is_inside, moved, otherwise)

    if factors := expressions.factors_of(reduce):
        a, b = (guarded(x, starts[0]) for x in factors)
        terms = [expressions.apply("multiply", a.dtype, a, b)]
    else:
        terms = list(map(guarded, reduce.terms, starts))
    first = Reduce(over, tuple(terms), tuple(starts), reduce.combiner, reduce.block)
    stores = tuple(Store(x, index, Total(first, number)) for number, x in enumerate(partials))

    over, (part,) = indices.over((parts,), is_reduced=True)
    totals = tuple(Load(x, (part, *map(indices.of, kept))) for x in partials)
    second = Reduce(over, totals, reduce.starts, reduce.combiner, reduce.block)
    return partials, Nest(axes, stores), second


def _with_few_arrays(statement: Compute) -> Iterator[Compute]:
    if _fit(statement.nests):
        yield statement
        return
    launches: list[list[Nest]] = []
    for whole in statement.nests:
        # A nest that updates must compute all its values before it stores one.
        for nest in [whole] if _fit([whole]) or statement.bases else _store_by_store(whole):
            if launches and _fit([*launches[-1], nest]):
                launches[-1].append(nest)
            else:
                launches.append([nest])
    written = [dict.fromkeys(x.array for nest in nests for x in nest.stores) for nests in launches]
    bases = dict(statement.bases)
    for number, nests in enumerate(launches):
        later = {x for arrays in written[number + 1 :] for x in arrays}
        own = {x: Array(x.dtype, x.shape) if x in later else x for x in written[number]}
        yield dataclasses.replace(
            statement,
            results=tuple(own.values()),
            nests=tuple(_renamed(x, own) for x in nests),
            updated={new: bases[x] for x, new in own.items() if x in bases},
        )
        bases |= own


def _fit(nests: Sequence[Nest]) -> bool:
    return len({x.array for nest in nests for x in nest.accesses}) <= choices.GPU_MOST_ARRAYS


def _store_by_store(nest: Nest) -> list[Nest]:
    """A reduction of several arrays is taken apart too, if each has an operation of its own."""

    def alone(node: Node) -> Node:
        if not isinstance(node, Total) or not (names := expressions.operations_of(node.reduce)):
            return node
        reduce, own = node.reduce, slice(node.number, node.number + 1)
        combiner = expressions.combiner(names[node.number], node.dtype)
        return Total(
            Reduce(reduce.over, reduce.terms[own], reduce.starts[own], combiner, reduce.block), 0
        )

    stores = nest.changed(rewriting.rewritten(nest.roots, {}, alone)).stores
    return [Nest(nest.axes, (store,)) for store in stores]


def _renamed(nest: Nest, arrays: Mapping[Array, Array]) -> Nest:
    """With other arrays of the same sizes in place of some."""

    def moved(access: Load | Store) -> tuple[Array, indices.Indices]:
        new = arrays.get(access.array, access.array)
        return new, indices.reshaped(access.index, access.array.shape, new.shape)

    loads = {x: Load(*moved(x)) for x in nest.loads if x.array in arrays}
    nest = nest.changed(rewriting.rewritten(nest.roots, loads))
    stores = (Store(*moved(x), x.value, x.guard, x.combiner) for x in nest.stores)
    return Nest(nest.axes, tuple(stores), nest.ordered)
