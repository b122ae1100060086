"""Traces the stores of one step of a nest."""

import contextlib
import functools
from collections.abc import Sequence

import numpy as np

from iree.jax.compiler.kernels import elementwise, shuffles, statements, values
from iree.jax.compiler.kernels.indices import lane_count
from iree.jax.compiler.kernels.values import Lanes
from iree.jax.compiler.loops import expressions
from iree.jax.compiler.loops.statements import Store
from iree.jax.compiler.schedule.evaluation import Scope


def write(stores: Sequence[Store], scope: Scope) -> None:
    """They are flat. All is computed first, since a nest may load the elements that it stores."""
    columns: dict[object, list[Store]] = {}
    for store in stores:
        for root in (store.value, store.guard, *store.index):
            scope.value(root)
        columns.setdefault((store.array, store.index[0].terms), []).append(store)
    for group in columns.values():
        if not _interleave(group, scope):
            for store in group:
                _store(store, scope)


def _interleave(group: Sequence[Store], scope: Scope) -> bool:
    """Stores the columns of a narrow matrix as adjacent vectors, if these are all of them."""
    first, count = group[0].index[0], len(group)
    place = scope.known[first]
    is_plain = all(x.guard is expressions.TRUE and not x.combiner for x in group)
    if (
        count == 1
        or not is_plain
        or not isinstance(place, Lanes)
        or not isinstance(place.step, int)
    ):
        return False
    if place.step != count or not all(isinstance(x.index[0].constant, int) for x in group):
        return False
    ordered = sorted(group, key=lambda x: x.index[0].constant)
    if ordered[-1].index[0].constant - ordered[0].index[0].constant != count - 1:
        return False
    memory, lanes = scope.memory[group[0].array], place.lanes
    vectors = (values.filled(scope.known[x.value], memory.dtype, lanes) for x in ordered)
    order = np.arange(count * lanes).reshape(count, lanes).T.ravel()
    rows = shuffles.shuffled(functools.reduce(shuffles.joined, vectors), order)
    start = scope.known[ordered[0].index[0]].start
    memory.store(Lanes(start, count * lanes), rows, scope.mask(lanes, count))
    return True


def _store(store: Store, scope: Scope) -> None:
    memory, place, value = (
        scope.memory[store.array],
        scope.known[store.index[0]],
        scope.known[store.value],
    )
    guard, mask = scope.known[store.guard], scope.mask(lane_count(place))
    if guard.lanes > 1:
        mask = guard if mask is None else guard & mask
    is_branch = guard.lanes == 1 and store.guard is not expressions.TRUE
    with statements.when(guard) if is_branch else contextlib.nullcontext():
        if store.combiner:
            combine = elementwise.function(store.combiner, store.array.dtype, store.array.dtype)
            assert combine
            value = combine(memory.load(place, mask), value)
        memory.store(place, value, mask)
