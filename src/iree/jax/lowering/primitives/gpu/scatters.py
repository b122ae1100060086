"""Scatters without races. Updates of one place are sorted together, and combined in a tree."""

import math
import operator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.compiler.choices import GPU_LONGEST_SERIAL
from iree.jax.lowering.primitives import indexing
from iree.jax.lowering.primitives.gpu.sorting import stable_order
from iree.jax.lowering.primitives.indexing import Axes, scatter_in_order
from iree.jax.lowering.primitives.registry import Rules, at_most, widened

rule = Rules()

# The key of an update that is dropped.
_OUTSIDE = np.iinfo(np.int32).max


def _scatter(
    combiner: str | None, x: Array, indices: Array, updates: Array, axes: Axes, is_unique: bool
) -> Array:
    window = dict(zip(axes.spanned, updates.shape[indices.ndim - 1 :], strict=True))
    items = [source for _, source in axes.batched]
    count = math.prod(n for axis, n in enumerate(indices.shape[:-1]) if axis not in items)
    steps = count * math.prod(window.get(axis, 1) for axis in axes.indexed)
    is_unique = is_unique or at_most(count, 1)
    is_plain = not indexing.mixes_parts(combiner, x)
    if (is_plain and (is_unique or at_most(steps, GPU_LONGEST_SERIAL))) or not axes.indexed:
        return scatter_in_order(combiner, x, indices, updates, axes, is_unique)

    places, is_inside, updates, axes = _listed(x, indices, updates, axes)
    sizes = [x.shape[axis] for axis in axes.indexed]
    flat = sum(places[:, k] * math.prod(sizes[k + 1 :]) for k in range(len(sizes)))
    keys = jnp.where(is_inside, flat, _OUTSIDE)
    order = stable_order([keys], 0)
    keys, places, updates = (_rows(y, order) for y in (keys, places, updates))
    if combiner:
        updates = _totals(combiner, keys, widened(updates)).astype(x.dtype)
    is_last = keys != lax.pad(keys, np.int32(_OUTSIDE), [(-1, 1, 0)])
    places = jnp.where(is_last[:, None], places, -1)
    if is_plain:
        return scatter_in_order(combiner, x, places, updates, axes, is_unique=True)
    totals, is_hit = (
        scatter_in_order(None, jnp.zeros(x.shape, y.dtype), places, y, axes, is_unique=True)
        for y in (updates, jnp.ones(updates.shape, bool))
    )
    return jnp.where(is_hit, getattr(jnp, str(combiner))(x, totals), x)


def _listed(
    x: Array, indices: Array, updates: Array, axes: Axes
) -> tuple[Array, Array, Array, Axes]:
    """The same scatter as one list of places, whether each is inside, and their updates.

    Two windows are then equal or apart, since none spans an axis that places differ along.
    """
    rank, shape = indices.ndim - 1, updates.shape
    moved = [axis for axis in axes.spanned if axis in axes.indexed]
    kept = [axis for axis in axes.spanned if axis not in moved]
    order = [*range(rank), *(rank + axes.spanned.index(axis) for axis in (*moved, *kept))]
    updates = updates.transpose(order)
    listing, window = updates.shape[: rank + len(moved)], updates.shape[rank + len(moved) :]
    columns, is_inside = [], jnp.ones(listing, bool)
    for k, axis in enumerate(axes.indexed):
        start = lax.broadcast_in_dim(indices[..., k], listing, range(rank))
        span = shape[rank + axes.spanned.index(axis)] if axis in moved else 1
        is_inside &= (start >= 0) & (start <= x.shape[axis] - span)
        step = (
            lax.broadcasted_iota(np.int32, listing, rank + moved.index(axis))
            if axis in moved
            else 0
        )
        columns.append(start + step)
    columns += (lax.broadcasted_iota(np.int32, listing, source) for _, source in axes.batched)
    count = math.prod(listing)
    return (
        jnp.stack(columns, -1).reshape(count, len(columns)),
        is_inside.reshape(count),
        updates.reshape(count, *window),
        Axes([*axes.indexed, *(axis for axis, _ in axes.batched)], kept, []),
    )


def _totals(combiner: str, keys: Array, updates: Array) -> Array:
    """Each update, combined with the earlier ones of its key. Each pass doubles their number."""
    combine: Any = getattr(jnp, combiner)
    if combiner == "subtract":
        combine = operator.ne if updates.dtype == bool else operator.add
    places = lax.iota(np.int32, keys.shape[0])

    def has_earlier(distance: Array) -> Array:
        return (places >= distance) & (_rows(keys, places - distance) == keys) & (keys != _OUTSIDE)

    def double(state: tuple[Array, Array]) -> tuple[Array, Array]:
        distance, totals = state
        joins = lax.broadcast_in_dim(has_earlier(distance), totals.shape, [0])
        return 2 * distance, jnp.where(
            joins, combine(_rows(totals, places - distance), totals), totals
        )

    return lax.while_loop(lambda x: has_earlier(x[0]).any(), double, (jnp.int32(1), updates))[1]


def _rows(x: Array, numbers: Array) -> Array:
    return jnp.take(x, numbers, 0, mode="clip")


indexing.add_scatters(rule, _scatter)
