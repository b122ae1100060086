"""Checks that a block of the loop IR is well formed. It runs on what fusion has made."""

from collections.abc import Iterable, Sequence

from iree.jax.compiler.loops import expressions
from iree.jax.compiler.loops.nodes import (
    COMBINING,
    Apply,
    Array,
    Clamp,
    Index,
    Load,
    Node,
    Reduce,
    Scan,
)
from iree.jax.compiler.loops.statements import Block, Branch, Compute, Loop, Nest, Statement

# The dtype of these operations' results is not that of their operands.
_CONVERTING = "bitcast_convert", "compare", "convert", "is_finite"


class Malformed(Exception):
    """A pass over the loop IR has a bug."""


def verify(block: Block, given: Iterable[Array]) -> None:
    defined = set(given)
    for statement in block.statements:
        _require(defined.issuperset(statement.inputs), "an array is read before it is defined")
        _require(defined.isdisjoint(statement.results), "an array is defined twice")
        _statement(statement)
        defined.update(statement.results)
    _require(defined.issuperset(block.results), "a result is not defined")


def _statement(statement: Statement) -> None:
    _require_alike(list(statement.bases), list(statement.bases.values()))
    for block in statement.blocks:
        verify(block, [*statement.inputs, *getattr(statement, "carried", ())])
    if isinstance(statement, Compute):
        for nest in statement.nests:
            _nest(nest, statement)
    elif isinstance(statement, Loop):
        _require_alike(statement.carried, statement.results)
        _require_alike(statement.carried, statement.body.results)
        _require([x.dtype for x in statement.test.results] == [bool], "a test gives no boolean")
    elif isinstance(statement, Branch):
        for arm in statement.arms:
            _require_alike(arm.results, statement.results)


def _nest(nest: Nest, statement: Compute) -> None:
    _require(all(root.axes <= {*nest.axes} for root in nest.roots), "an axis has no loop")
    for store in nest.stores:
        _require(store.array in statement.results, "a store is not into a result")
        _require(store.value.dtype == store.array.dtype, "a store has the wrong dtype")
        _require(store.guard.dtype == expressions.BOOL, "a guard is not a boolean")
        is_partial = store.combiner or store.guard is not expressions.TRUE
        _require(not is_partial or store.array in statement.bases, "elements are left undefined")
        used = nest.ordered.union(*(i.axes for i in store.index))
        _require(used.issuperset(nest.axes), "unordered steps store the same element")
        _index(store.array, store.index)
    own = {(store.array, store.index) for store in nest.stores}
    for node in nest.nodes:
        _node(node)
        if isinstance(node, Load) and node.array in statement.results:
            is_safe = node.array in statement.bases and (node.array, node.index) in own
            _require(is_safe and not nest.ordered, "a result is loaded where it is not stored")
    for reduce in nest.reductions:
        inner = (x for x in nest.reductions if x.axes & {*reduce.over, COMBINING})
        _require(next(inner, None) is None, "a reduction lies within another")


def _node(node: Node) -> None:
    match node:
        case Load(array, index):
            _index(array, index)
        case Apply(name, dtype, arguments):
            given = {x.dtype for x in arguments[name == "select" :]}
            is_kept = name.split()[0] in _CONVERTING or given == {dtype}
            _require(len(given) == 1 and is_kept, f"the dtypes of `{name}` differ")
        case Clamp(value):
            _require(value.dtype.kind in "iu", "an index is not an integer")
        case Reduce(_, terms, starts, combiner):
            kinds = [[x.dtype for x in xs] for xs in (terms, starts, combiner)]
            _require(kinds[0] == kinds[1] == kinds[2], "the dtypes of a reduction differ")
        case Scan(name):
            _require(name in expressions.ASSOCIATIVE, "a scan is not associative")


def _index(array: Array, index: Sequence[Index]) -> None:
    _require(len(index) == len(array.shape), "an index has the wrong rank")
    for step, size in zip(index, array.shape, strict=True):
        for room in (step.bounds[0], size - 1 - step.bounds[1]) if step.bounds else ():
            _require(not isinstance(room, int) or room >= 0, "an index leaves its array")


def _require_alike(arrays: Sequence[Array], others: Sequence[Array]) -> None:
    """Equal dynamic sizes need not be spelled alike."""
    for a, b in zip(arrays, others, strict=True):
        is_static = isinstance(a.size, int) and isinstance(b.size, int)
        _require(a.dtype == b.dtype and (a.size == b.size or not is_static), "two arrays differ")


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise Malformed(f"in the loop IR, {fault}")
