"""Makes an update of a large array cost what it touches, where JAX has written a whole pass."""

import collections
import dataclasses
from collections.abc import Callable, Sequence

from iree.jax.compiler.fusion import dependencies
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.kernels import dtypes
from iree.jax.compiler.loops import expressions, indices, statements
from iree.jax.compiler.loops.elements import Formula
from iree.jax.compiler.loops.nodes import Apply, Array, Expression, Load
from iree.jax.compiler.loops.statements import Block, Compute, Nest, Statement, Store
from iree.jax.compiler.loops.windows import Window
from iree.jax.compiler.schedule import costs


def narrow(block: Block) -> Block:
    """Folds a choice between an array and its update, or a sum with one of zeros, into the update.

    `vmap` makes the first of a `cond` or a `while_loop`, and a gradient the second of a slice.
    """
    inner = [x.with_blocks(map(narrow, x.blocks)) for x in block.statements]
    uses = collections.Counter([*block.results, *(x for s in inner for x in s.inputs)])
    makers: dict[Array, Statement] = {}
    found: list[Statement] = []
    for statement in inner:
        is_large = isinstance(statement, Compute) and not dependencies.is_small(
            statement.results[0]
        )
        chain = is_large and _Rewriter(statement, makers, uses).narrowed()
        for step in chain or _as_maps(statement, makers, uses):
            found.append(step)
            makers |= dict.fromkeys(step.results, step)
            uses.update(step.bases.values() if chain and step is not chain[0] else ())
    return statements.without_unused(Block(tuple(found), block.results))


def _as_maps(
    statement: Statement, makers: dict[Array, Statement], uses: collections.Counter[Array]
) -> list[Statement]:
    """Turns an update of most of an array, at a known place, into a choice for each element.

    It then fuses with what makes the array. And a stencil, which updates an array from that array's
    own elements, takes one pass in place of two.
    """
    if not isinstance(statement, Compute) or not statement.bases or statement.nests[1:]:
        return [statement]
    (nest,), size = statement.nests, statement.results[0].size
    if not isinstance(size, int) or nest.ordered or 2 * indices.typical_count(nest.axes) <= size:
        return [statement]
    found: list[Statement] = []
    for store in nest.stores:
        base, window = statement.bases[store.array], Window.of(store)
        is_computed = isinstance(x := makers.get(base), Compute) and x.is_map and uses[base] == 1
        if not window or not (is_computed or _is_made_from(statement, base, makers)):
            return [statement]
        axes, index = indices.over(store.array.shape)
        old = expressions.load(base, indices.reshaped(index, store.array.shape, base.shape))
        new, is_inside = window.at(index), window.contains(index)
        new = expressions.apply(store.combiner, old.dtype, old, new) if store.combiner else new
        filled = Nest(axes, (Store(store.array, index, expressions.select(is_inside, new, old)),))
        # Its own loop is cut at the window's edges, which a reader's loop might not allow.
        is_pinned = statement.is_pinned or costs.vector_axis(axes) in is_inside.axes
        origins = statement.origins
        found.append(Compute(statement.op, (store.array,), (filled,), {}, origins, is_pinned))
    return found


def _is_made_from(statement: Compute, array: Array, makers: dict[Array, Statement]) -> bool:
    """Whether elementwise work leads from an array to what a statement loads."""
    pending, seen = [statement], set[Array]()
    while pending:
        new = [x for x in pending.pop().read if x not in seen and not dependencies.is_small(x)]
        if array in new:
            return True
        seen.update(new)
        found = (makers.get(x) for x in new)
        pending += (x for x in found if isinstance(x, Compute) and x.element)
    return False


class _Rewriter:
    def __init__(
        self, statement: Statement, makers: dict[Array, Statement], uses: collections.Counter[Array]
    ) -> None:
        assert isinstance(statement, Compute)
        self._statement, self._makers, self._uses = statement, makers, uses
        self._result = statement.results[0]

    def narrowed(self) -> list[Statement] | None:
        element = self._statement.element
        if not isinstance(element, Apply) or element.name not in ("add", "select"):
            return None
        *truth, a, b = element.arguments
        for new, old in ((a, b), (b, a)):
            updated, other = self._whole(new), self._whole(old)
            if not updated or not other or not (chain := self._chain(updated, other)):
                continue
            start = next(iter(chain[0].bases.values()))
            if truth and start is other:
                holds = (
                    truth[0] if new is a else expressions.apply("not", expressions.BOOL, truth[0])
                )
                return self._moved(chain, other, lambda x, holds=holds: self._guarded(x, holds))
            if not truth and self._is_zero(start) and _only_adds(chain):
                return self._moved(
                    chain, other, lambda store: dataclasses.replace(store, combiner="add")
                )
        return None

    def _whole(self, x: Expression) -> Array | None:
        """The array, if this loads each of its elements in their order."""
        if not isinstance(x, Load) or x.array.size != self._result.size:
            return None
        own = indices.ravel(indices.over(self._result.shape)[1], self._result.shape)
        return x.array if indices.ravel(x.index, x.array.shape) is own else None

    def _chain(self, array: Array, stop: Array) -> list[Compute]:
        """The small updates that lead to an array, which nothing else reads on the way."""
        chain: list[Compute] = []
        while array is not stop and self._uses[array] == 1:
            step = self._makers.get(array)
            if not isinstance(step, Compute) or list(step.bases) != list(step.results) != [array]:
                break
            if not step.bases or len(step.results) > 1:
                break
            chain.insert(0, step)
            array = step.bases[array]
        touched = sum(indices.typical_count(nest.axes) for x in chain for nest in x.nests)
        return chain if 2 * touched <= polynomials.typical(self._result.size) else []

    def _is_zero(self, array: Array) -> bool:
        maker = self._makers.get(array)
        element = maker.element if isinstance(maker, Compute) else None
        return element is not None and expressions.is_zero(element)

    def _guarded(self, store: Store, holds: Expression) -> Store:
        shape = self._result.shape
        there = Formula(shape, holds).at(indices.reshaped(store.index, store.array.shape, shape))
        return dataclasses.replace(store, guard=expressions.both(store.guard, there))

    def _moved(
        self, chain: Sequence[Compute], base: Array, change: Callable[..., Store]
    ) -> list[Statement]:
        """The updates on another base, of which the last gives this statement's result."""
        moved: list[Statement] = []
        for step in chain:
            shape = self._result.shape
            result = self._result if step is chain[-1] else Array(self._result.dtype, shape)
            nests = []
            for nest in step.nests:
                stores = (
                    dataclasses.replace(
                        x, array=result, index=indices.reshaped(x.index, x.array.shape, shape)
                    )
                    for x in nest.stores
                )
                nests.append(Nest(nest.axes, tuple(map(change, stores)), nest.ordered))
            changes = {"results": (result,), "nests": tuple(nests), "updated": {result: base}}
            moved.append(dataclasses.replace(step, **changes))  # type: ignore[arg-type]
            base = result
        return moved


def _only_adds(chain: Sequence[Compute]) -> bool:
    """Whether updates of zeros do what additions would. The first may set each element once."""
    dtype = chain[0].results[0].dtype
    may_repeat = chain[1:] or any(nest.ordered for nest in chain[0].nests)
    # A large narrow float would lose each of the terms that are added to it one by one.
    if may_repeat and dtypes.computed_as(dtype) != dtype:
        return False
    return all(
        store.combiner == "add" or (step is chain[0] and not store.combiner and not nest.ordered)
        for step in chain
        for nest in step.nests
        for store in nest.stores
    )
