"""A merge sort in which each element finds its own place, by a search of the neighbouring run."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.compiler.kernels import statements
from iree.jax.compiler.kernels.statements import Variable, while_
from iree.jax.compiler.kernels.values import Number, as_index, minimum, where
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives import sorting
from iree.jax.lowering.primitives.indexing import take_along
from iree.jax.lowering.primitives.registry import Rules, at_most, widened
from iree.jax.lowering.primitives.sizes import doublings

rule = Rules()


@rule("sort")
def _sort(*operands: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    order = stable_order(sorting.ranks(operands[:num_keys]), dimension)
    return [take_along(x, order, dimension) for x in operands]


def _extremes(x: Array, count: int, axis: int, are_largest: bool) -> tuple[Array, Array]:
    keys = sorting.rank(widened(x))
    order = stable_order([~keys if are_largest else keys], axis)
    order = lax.slice_in_dim(order, 0, count, axis=axis % x.ndim)
    return take_along(x, order, axis), order


sorting.add_top_k(rule, _extremes)


def stable_order(keys: Sequence[Array], axis: int) -> Array:
    """The positions that sort integers. The first key counts most."""
    digits = [jnp.moveaxis(_signed(x), axis, -1) for key in keys for x in sorting.digits(key)]
    *batch, size = digits[0].shape
    if at_most(size, 1):
        return jnp.zeros(keys[0].shape, np.int32)
    stacked = jnp.stack(digits, -2)

    def merge_runs(level: Array, order: Array) -> Array:
        run, outputs = [(1 << level)[None]], [((size,), np.int32)]
        return call(_merge, [stacked, order], outputs, batch=batch, shared=run, parts=size)[0]

    places = lax.broadcasted_iota(np.int32, (*batch, size), len(batch))
    return jnp.moveaxis(lax.fori_loop(np.int32(0), doublings(size), merge_runs, places), -1, axis)


def _signed(digit: Array) -> Array:
    return (digit ^ np.uint32(2**31) if digit.dtype == np.uint32 else digit).astype(np.int32)


def _merge(*arrays: statements.Array) -> None:
    """Moves one element of two adjacent sorted runs to its place in their merger."""
    keys, order, length, merged = arrays
    (size,), run = order.shape, as_index(length[0])
    place = statements.workgroup() % size
    start = place // run // 2 * run * 2
    is_first = place - start < run
    other = where(is_first, start + minimum(run, size - start), start)
    low, high, own = Variable(other), Variable(other + minimum(run, size - other)), order[place]
    with while_(lambda: low.value < high.value):
        middle = low.value + (high.value - low.value) // 2
        comes_before = _precedes(keys, order[middle], own)
        low.value = where(comes_before, middle + 1, low.value)
        high.value = where(comes_before, high.value, middle)
    merged[where(is_first, place, place - run) + (low.value - other)] = own


def _precedes(keys: statements.Array, first: Number, second: Number) -> Number:
    """Of equal keys, the earlier comes first."""
    found = first < second
    for digit in reversed(range(keys.shape[0])):
        a, b = keys[digit, as_index(first)], keys[digit, as_index(second)]
        found = (a < b) | ((a == b) & found)
    return found
