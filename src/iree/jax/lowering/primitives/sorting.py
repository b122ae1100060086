"""Sorts and `top_k`. IREE's own sort is a bubble sort, and its top-k breaks ties differently.

The merge sort here takes one thread. Most CPUs replace it by `templates.sort_kernel`.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim

from iree.jax.compiler import choices
from iree.jax.compiler.ir.polynomials import TYPICAL
from iree.jax.compiler.kernels import statements
from iree.jax.compiler.kernels.shuffles import any_lane
from iree.jax.compiler.kernels.statements import Variable, each, loop, when, while_
from iree.jax.compiler.kernels.values import Number, as_index, bitcast, maximum, minimum, where
from iree.jax.compiler.templates import sort_layout
from iree.jax.compiler.templates.sort_kernel import SORTED_VALUES, STABLE_ORDER
from iree.jax.compiler.templates.sort_words import total_order
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.indexing import take_along
from iree.jax.lowering.primitives.registry import Rules, at_most, is_complex, is_float, widened

rule = Rules()

Comparison = Callable[[Number, Number], Number]


@rule("sort")
def _sort(*operands: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    if len(operands) == 1 and not is_complex(operands[0]):
        return [_sorted_values(operands[0], dimension)]
    order = _stable_order(ranks(operands[:num_keys]), dimension)
    return [take_along(x, order, dimension) for x in operands]


def ranks(keys: Sequence[Array]) -> list[Array]:
    """Integers that sort as the keys do."""
    parts = (p for x in keys for p in ((x.real, x.imag) if is_complex(x) else (x,)))
    return [rank(_without_ties(x) if is_float(x) else x) for x in map(widened, parts)]


def add_top_k(rules: Rules, extremes: Callable[[Array, int, int, bool], Any]) -> None:
    @rules("top_k")
    def top_k(x: Array, *, k: int, axis: int = -1, **_: Any) -> Any:
        return extremes(x, k, axis, True)

    @rules("approx_top_k")
    def approx_top_k(x: Array, **params: Any) -> Any:
        """Exact, as on XLA's CPU."""
        axis, bind = (
            params["reduction_dimension"],
            functools.partial(lax.approx_top_k_p.bind, **params),
        )
        return extremes(x, jax.eval_shape(bind, x)[0].shape[axis], axis, params["is_max_k"])


def _extremes(x: Array, count: int, axis: int, are_largest: bool) -> tuple[Array, Array]:
    rows = jnp.moveaxis(widened(x), axis, -1)
    group = _choose_group(rows.shape, count)
    if group is None:

        def top_k(*arrays: statements.Array) -> None:
            _keep_first(operator.gt if are_largest else operator.lt, *arrays)

        outputs = [((count,), np.int32), ((count,), jax.eval_shape(rank, rows).dtype)]
        order = call(top_k, [rows], outputs, batch=rows.shape[:-1])[0]
    else:
        order = _smallest(~rank(rows) if are_largest else rank(rows), count, group)
    order = jnp.moveaxis(order, -1, axis)
    return take_along(x, order, axis), order


add_top_k(rule, _extremes)


def _choose_group(shape: Sequence[int], count: int) -> int | None:
    """The fastest `group` for `_smallest`, or None if insertions are faster than any."""
    if is_symbolic_dim(count) or not count:
        return 1
    can_insert, length = count <= choices.MOST_INSERTED, shape[-1]
    if is_symbolic_dim(length):
        return None if can_insert else 1

    def sorting(size: int) -> int:
        return int(sort_layout.time_of(size, size, choices.LANES))

    times: dict[int | None, float] = {}
    if can_insert:
        # In a random order, element i is among the first so far with a chance of count / i.
        insertions = count * (1 + math.log(length / count))
        times[None] = insertions * (choices.INSERTION + count / 2 * choices.INSERTION_STEP)
    times[1] = sorting(length)
    group = 2 ** round(math.log2(length / count) / 2)
    if group >= choices.SHORTEST_TOP_K_GROUP:
        times[group] = sorting(length // group) + sorting(count * group) + length * choices.ELEMENT
    rows = math.prod(TYPICAL if is_symbolic_dim(size) else size for size in shape[:-1])
    short = (x for x in times if rows * times[x] < choices.SHORTEST_TUNED_TOP_K)
    return next(short, min(times, key=times.__getitem__))


def _smallest(keys: Array, count: int, group: int = 1) -> Array:
    """The positions of the smallest keys of each row, in their stable order.

    Of all groups of adjacent keys, they can lie only in the `count` whose own smallest come first.
    """
    if group == 1:
        return lax.slice_in_dim(_stable_order([keys], -1), 0, count, axis=keys.ndim - 1)
    *batch, length = keys.shape
    last = True if keys.dtype == bool else np.iinfo(keys.dtype).max
    padding = [(0, 0, 0)] * len(batch) + [(0, -length % group, 0)]
    groups = lax.pad(keys, keys.dtype.type(last), padding)
    groups = groups.reshape(*batch, -(-length // group), group)
    chosen = _sorted_values(_smallest(groups.min(-1), count), -1)
    found = _smallest(
        take_along(groups, chosen[..., None], -2).reshape(*batch, count * group), count
    )
    return take_along(chosen, found // group, -1) * group + found % group


def _without_ties(x: Array) -> Array:
    """Zeros and subnormal numbers are equal on XLA's CPU, and so are all NaNs, which come last."""
    return jnp.where(x != x, np.nan, jnp.where(abs(x) < np.finfo(x.dtype).tiny, 0, x))


def rank(x: Array) -> Array:
    """Integers in the order of `x`. For floats that is IEEE's total order."""
    if not is_float(x):
        return x
    bits = lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))
    return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _sorted_values(x: Array, axis: int) -> Array:
    if at_most(size := x.shape[axis], 1):
        return x

    def sort(given: statements.Array, result: statements.Array, spare: statements.Array) -> None:
        def precedes(a: Number, b: Number) -> Number:
            if not is_float(x):
                return a < b
            tiny = np.finfo(given.dtype).tiny
            is_less = (a < b) & ((a <= -tiny) | (b >= tiny))
            return is_less | ((a == a) & (b != b))

        _merge_sort(lambda i: given[i], precedes, result, spare)

    wide = widened(x) if is_float(x) or x.dtype.itemsize >= 4 else x.astype(np.int32)
    rows, outputs = jnp.moveaxis(wide, axis, -1), [((size,), wide.dtype)] * 2
    result, _ = call(sort, [rows], outputs, batch=rows.shape[:-1], meaning=SORTED_VALUES)
    return jnp.moveaxis(result, -1, axis).astype(x.dtype)


def _stable_order(keys: Sequence[Array], axis: int) -> Array:
    rows = [jnp.moveaxis(digit, axis, -1) for key in keys for digit in digits(key)]
    *batch, size = rows[0].shape
    if at_most(size, 1):
        return jnp.zeros(keys[0].shape, np.int32)

    def sort(*arrays: statements.Array) -> None:
        *keys, order, spare = arrays
        _merge_sort(lambda i: i, functools.partial(_precedes, keys), order, spare)

    order, _ = call(sort, rows, [((size,), np.int32)] * 2, batch=batch, meaning=STABLE_ORDER)
    return jnp.moveaxis(order, -1, axis)


def digits(key: Array) -> list[Array]:
    """Keys of up to 32 bits that give the same order, the most significant first."""
    if key.dtype.itemsize <= 4:
        return [key]
    bias = 2**31 * (key.dtype.kind == "u")
    return [((key >> 32) ^ bias).astype(np.int32), (key ^ 2**31).astype(np.int32)]


def _keep_first(
    precedes: Comparison, given: statements.Array, order: statements.Array, kept: statements.Array
) -> None:
    """Keeps the first keys so far in a sorted list, which most keys do not enter."""
    last = order.shape[0] - 1

    def key_at(i: Number) -> Number:
        x = given[i]
        return total_order(bitcast(x, kept.dtype)) if x.is_float else x

    def insert(i: Number, end: Number) -> None:
        key, place = key_at(i), Variable(end)
        with while_(lambda: (place.value > 0) & precedes(key, kept[maximum(place.value, 1) - 1])):
            kept[place.value], order[place.value] = kept[place.value - 1], order[place.value - 1]
            place.value -= 1
        kept[place.value], order[place.value] = key, i

    with loop(0, last + 1) as i:
        insert(i, i)
    for span in each(last + 1, given.shape[0], (16,)):
        enters = any_lane(precedes(key_at(span), kept[last]))
        with (
            when(enters),
            loop(span.start, span.start + span.lanes) as i,
            when(precedes(key_at(i), kept[last])),
        ):
            insert(i, last)


def _merge_sort(
    item: Callable[[Number], Number],
    precedes: Comparison,
    result: statements.Array,
    spare: statements.Array,
) -> None:
    """Sorts the item of each index into `result`. Each pass merges the runs of a copy."""
    (size,) = result.shape
    with loop(0, size) as i:
        result[i] = item(i)
    run = Variable(1)
    with while_(lambda: run.value < size):
        with loop(0, size) as i:
            spare[i] = result[i]
        start = Variable(0)
        with while_(lambda: start.value < size):
            middle = minimum(start.value + run.value, size)
            end = minimum(middle + run.value, size)
            left, right = Variable(start.value), Variable(middle)
            with loop(start.value, end) as i:
                a, b = spare[minimum(left.value, size - 1)], spare[minimum(right.value, size - 1)]
                takes_right = (left.value >= middle) | ((right.value < end) & precedes(b, a))
                result[i] = where(takes_right, b, a)
                left.value += where(takes_right, 0, 1)
                right.value += where(takes_right, 1, 0)
            start.value = end
        run.value *= 2


def _precedes(keys: Sequence[statements.Array], first: Number, second: Number) -> Number:
    a, b = keys[0][as_index(first)], keys[0][as_index(second)]
    return (a < b) | ((a == b) & _precedes(keys[1:], first, second)) if keys[1:] else a < b
