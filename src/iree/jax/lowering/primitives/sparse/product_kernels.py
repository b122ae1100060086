"""The kernels that multiply a sparse matrix by a dense one.

They treat indices as JAX does. A negative one counts from the end. An entry whose row is outside
the matrix is dropped, and one whose column is outside is multiplied by zeros.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.core import max_dim, min_dim

from iree.jax.compiler import choices
from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.indices import clamped
from iree.jax.compiler.kernels.statements import Array, Variable, each, loop, when
from iree.jax.compiler.kernels.values import Complex, Lanes, Number, Value, as_index, minimum
from iree.jax.lowering.kernel_call import call

_CACHE_LINE = 64


class Rows(NamedTuple):
    """A matrix whose row `i` has the entries from `starts[i]` up to `starts[i + 1]`.

    If it `is_sound`, the kernel need not check these or the columns.
    """

    data: Any
    columns: Any
    starts: Any
    is_sound: bool = False


class Entries(NamedTuple):
    """A matrix of `height` rows as entries in any order. `places[:, side]` are their rows."""

    data: jax.Array
    places: jax.Array
    side: int
    height: Any


def times_rows(matrix: Rows, x: jax.Array) -> jax.Array:
    """`matrix @ x`. Each row of the result is summed in registers, and written once."""
    height, count, width = matrix.starts.shape[0] - 1, matrix.data.shape[0], x.shape[1]
    time = _time(count + height, x)
    workgroups, share = _shared(height, time)

    def sparse_matmul(data: Array, columns: Array, starts: Array, x: Array, out: Array) -> None:
        with loop(*share()) as i:
            bounds = starts[i], starts[i + 1]
            start, stop = (as_index(b) if matrix.is_sound else clamped(b, count) for b in bounds)
            for j in each(0, x.shape[1], _widths(x, width)):
                total = Variable(x.zero(j.lanes))
                with loop(start, stop) as entry:
                    column = as_index(columns[entry])
                    term = x[column, j] if matrix.is_sound else _row_or_zeros(x, column, j)
                    total.value = add_product(total.value, data[entry], term)
                out[i, j] = total.value

    result = ((height, width), x.dtype)
    return call(sparse_matmul, [*matrix[:3], x], [result], parts=workgroups, time=time)[0]


def times_entries(matrix: Entries, x: jax.Array) -> jax.Array:
    """`matrix @ x`. Each workgroup adds a part of the entries into a result of its own."""
    count, width, time = matrix.data.shape[0], x.shape[1], _time(2 * matrix.data.shape[0], x)
    parts = min_dim(
        count // (choices.ENTRIES_PER_PARTIAL_ROW * max_dim(matrix.height, 1)),
        min_dim(count // choices.FEWEST_ENTRIES_OF_A_PART, choices.MOST_SPARSE_PARTS),
    )
    # Equal parts keep the threads busy equally long, and most CPUs have a power of two of those.
    parts = 1 << max(parts, 1).bit_length() - 1 if isinstance(parts, int) else max_dim(parts, 1)
    step = (count + parts - 1) // parts

    def sparse_scatter(data: Array, places: Array, x: Array, out: Array) -> None:
        flat = out.reshape(out.shape[0] * out.shape[1])
        for i in each(0, flat.shape[0], [out.per_cache_line]):
            flat[i] = 0
        with loop(*_own_range(step, count)) as entry:
            row, column = (as_index(places[entry, matrix.side ^ k]) for k in (0, 1))

            def add(i: Value) -> None:
                for j in each(0, x.shape[1], _widths(x, width)):
                    out[i, j] = add_product(out[i, j], data[entry], _row_or_zeros(x, column, j))

            _if_inside(row, out.shape[0], add)

    result, given = ((matrix.height, width), x.dtype), [matrix.data, matrix.places, x]
    (sums,) = call(sparse_scatter, [], [result], batch=(parts,), shared=given, time=time)
    return sums.sum(0, dtype=x.dtype)


def sorted_into_rows(matrix: Entries) -> Rows:
    """Sorts the entries by counting. Those of one row keep their order."""
    count = matrix.data.shape[0]

    def sort_into_rows(data: Array, places: Array, moved: Array, to: Array, ends: Array) -> None:
        # Row `i` is counted at `i + 2`, and filled from `i + 1`, which leaves its start at `i`.
        def tally(_: Value, i: Value) -> None:
            ends[i + 2] += 1

        def move(entry: Value, i: Value) -> None:
            place = ends[i + 1]
            ends[i + 1] = place + 1
            moved[as_index(place)], to[as_index(place)] = (
                data[entry],
                places[entry, 1 - matrix.side],
            )

        def for_entries(action: Callable[[Value, Value], None]) -> None:
            with loop(0, count) as entry:
                row = as_index(places[entry, matrix.side])
                _if_inside(row, ends.shape[0] - 2, functools.partial(action, entry))

        with loop(0, ends.shape[0]) as i:
            ends[i] = 0
        for_entries(tally)
        total = Variable(ends.zero())
        with loop(0, ends.shape[0]) as i:
            ends[i] = total.value = total.value + ends[i]
        for_entries(move)

    types = [((count,), matrix.data.dtype), ((count,), np.int32), ((matrix.height + 2,), np.int32)]
    data, columns, ends = call(sort_into_rows, [matrix.data, matrix.places], types)
    return Rows(data, columns, ends[:-1])


def sampled(a: jax.Array, b: jax.Array, places: jax.Array) -> jax.Array:
    """The elements of `a @ b.T` at some places."""
    time = _time(2 * places.shape[0], a)
    workgroups, share = _shared(places.shape[0], time)

    def sampled_matmul(a: Array, b: Array, places: Array, out: Array) -> None:
        with loop(*share()) as entry:
            i, k = (as_index(places[entry, side]) for side in (0, 1))
            out[entry] = statements.total(
                0, a.shape[1], a.zero(), lambda j: _row_or_zeros(a, i, j) * _row_or_zeros(b, k, j)
            )

    result = (places.shape[:1], a.dtype)
    return call(sampled_matmul, [a, b, places], [result], parts=workgroups, time=time)[0]


def add_product(total: Number, a: Number, b: Number) -> Number:
    return total + a * b if isinstance(total, Complex) else values.multiply_add(a, b, total)


def _row_or_zeros(x: Array, i: Value, j: Lanes) -> Number:
    with statements.scope():
        found = Variable(x.zero(j.lanes))

        def read(i: Value) -> None:
            found.value = x[i, j]

        _if_inside(i, x.shape[0], read)
    return found.value


def _if_inside(index: Value, size: Number, action: Callable[[Value], None]) -> None:
    """Acts on an index that lies in an axis. Branches cost less than choices, as few others do."""
    with when(is_plain := (index >= 0) & (index < size)):
        action(index)
    with when(~is_plain), when((index < 0) & (index + size >= 0)):
        action(index + size)


def _widths(x: Array, width: Any) -> Sequence[int]:
    """The vectors that cover a row, each of which takes one pass over the row's entries."""
    widest = choices.SPARSE_SUM_LINES * x.per_cache_line // len(x.planes)
    if not isinstance(width, int):
        return widest, widest // 4
    return [n for n in (widest, width % widest) if 1 < n <= width]


def _time(steps: Any, x: jax.Array) -> Any:
    """The time to multiply so many entries by a row of `x`."""
    lines = (x.shape[1] * x.dtype.itemsize + _CACHE_LINE - 1) // _CACHE_LINE
    return steps * lines * choices.SPARSE_LINE


def _shared(count: Any, time: Any) -> tuple[Any, Callable[[], tuple[Number, Number]]]:
    """The workgroups that share so many items, and what gives a workgroup's own range of them."""
    is_static = isinstance(time, int)
    step = -(-count * choices.WORKGROUP // time) if is_static else choices.DYNAMIC_SPARSE_ROWS
    return max_dim((count + step - 1) // step, 1), functools.partial(_own_range, step, count)


def _own_range(step: Any, count: Any) -> tuple[Number, Number]:
    first = statements.workgroup() * values.extent(step)
    return first, minimum(first + values.extent(step), count)
