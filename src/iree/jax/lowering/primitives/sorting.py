"""Sorts, as a merge sort. IREE's own is a bubble sort, and its top-k breaks ties differently."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.compiler.kernels import statements
from iree.jax.compiler.kernels.statements import Variable, loop, when, while_
from iree.jax.compiler.kernels.values import Number, as_index, maximum, minimum, where
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.indexing import take_along
from iree.jax.lowering.primitives.registry import Rules, at_most, is_complex, is_float, widened

rule = Rules()

# Up to this many, inserting into a sorted list is about as fast as a sort on its worst input.
_MOST_INSERTED = 128


@rule("sort")
def _sort(*operands: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    parts = [p for x in operands[:num_keys] for p in ((x.real, x.imag) if is_complex(x) else (x,))]
    # Zeros of either sign are equal, and so are all NaNs, which come last.
    keys = [
        _rank(jnp.where(x != x, np.nan, jnp.where(x == 0, 0, x)) if is_float(x) else x)
        for x in map(widened, parts)
    ]
    order = _stable_order(keys, dimension)
    return [take_along(x, order, dimension) for x in operands]


@rule("top_k")
def _top_k(x: Array, *, k: int, axis: int = -1, **_: Any) -> tuple[Array, Array]:
    return _first(k, ~_rank(x), x, axis)


@rule("approx_top_k")
def _approx_top_k(x: Array, **params: Any) -> tuple[Array, Array]:
    """Exact, as on XLA's CPU."""
    axis = params["reduction_dimension"]
    count = jax.eval_shape(functools.partial(lax.approx_top_k_p.bind, **params), x)[0].shape[axis]
    return _first(count, ~_rank(x) if params["is_max_k"] else _rank(x), x, axis)


def _first(count: int, key: Array, x: Array, axis: int) -> tuple[Array, Array]:
    if isinstance(count, int) and 0 < count <= _MOST_INSERTED:
        rows = jnp.moveaxis(key, axis, -1)
        outputs = [((count,), np.int32), ((count,), rows.dtype)]
        order = jnp.moveaxis(call(_smallest, [rows], outputs, batch=rows.shape[:-1])[0], -1, axis)
    else:
        order = lax.slice_in_dim(_stable_order([key], axis), 0, count, axis=axis % x.ndim)
    return take_along(x, order, axis), order


def _rank(x: Array) -> Array:
    """Integers in the order of `x`. For floats that is IEEE's total order."""
    if not is_float(x):
        return x
    x = widened(x)
    bits = lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))
    return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _stable_order(keys: Sequence[Array], axis: int) -> Array:
    keys = [jnp.moveaxis(key, axis, -1) for key in keys]
    *batch, size = keys[0].shape
    if at_most(size, 1):
        return jnp.moveaxis(jnp.zeros(keys[0].shape, np.int32), -1, axis)
    (orders,) = call(_merge_sort, keys, [((2, size), np.int32)], batch=batch)
    return jnp.moveaxis(orders[..., 0, :], -1, axis)


def _smallest(keys: statements.Array, order: statements.Array, kept: statements.Array) -> None:
    """Keeps the smallest keys so far in a sorted list, which most keys do not enter."""
    last = order.shape[0] - 1

    def insert(i: Number, end: Number) -> None:
        key, place = keys[i], Variable(end)
        with while_(lambda: (place.value > 0) & (key < kept[maximum(place.value, 1) - 1])):
            kept[place.value], order[place.value] = kept[place.value - 1], order[place.value - 1]
            place.value -= 1
        kept[place.value], order[place.value] = key, i

    with loop(0, last + 1) as i:
        insert(i, i)
    with loop(last + 1, keys.shape[0]) as i, when(keys[i] < kept[last]):
        insert(i, last)


def _merge_sort(*arrays: statements.Array) -> None:
    """Merges runs of indices back and forth between two rows, and ends in the first."""
    *keys, orders = arrays
    size = orders.shape[1]
    passes, run = Variable(0), Variable(1)
    with while_(lambda: run.value < size):
        passes.value += 1
        run.value *= 2
    with loop(0, size) as i:
        orders[passes.value % 2, i] = i
    run.value = 1
    with loop(0, passes.value, reverse=True) as remaining:
        source, target, start = orders[(remaining + 1) % 2], orders[remaining % 2], Variable(0)
        with while_(lambda: start.value < size):
            middle = minimum(start.value + run.value, size)
            end = minimum(middle + run.value, size)
            left, right = Variable(start.value), Variable(middle)
            with loop(start.value, end) as i:
                a, b = source[minimum(left.value, size - 1)], source[minimum(right.value, size - 1)]
                takes_right = (left.value >= middle) | ((right.value < end) & _precedes(keys, b, a))
                target[i] = where(takes_right, b, a)
                left.value += where(takes_right, 0, 1)
                right.value += where(takes_right, 1, 0)
            start.value = end
        run.value *= 2


def _precedes(keys: Sequence[statements.Array], first: Number, second: Number) -> Number:
    a, b = keys[0][as_index(first)], keys[0][as_index(second)]
    return (a < b) | ((a == b) & _precedes(keys[1:], first, second)) if keys[1:] else a < b
