"""The kernels that multiply a sparse matrix by a dense one.

They treat indices as JAX does. A negative one counts from the end. An entry whose row is outside
the matrix is dropped, and one whose column is outside is multiplied by zeros.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.core import max_dim, min_dim

from iree.jax.compiler import choices
from iree.jax.compiler.kernels import shuffles, statements, values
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
            for spans in _passes(x, width):
                totals = [Variable(x.zero(j.lanes)) for j in spans]
                with loop(start, stop) as entry:
                    terms = _read(x, as_index(columns[entry]), spans, matrix.is_sound)
                    for total, term in zip(totals, terms, strict=True):
                        total.value = add_product(total.value, data[entry], term)
                for j, total in zip(spans, totals, strict=True):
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
                for spans in _passes(x, width):
                    for j, term in zip(spans, _read(x, column, spans), strict=True):
                        out[i, j] = add_product(out[i, j], data[entry], term)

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
            moved[as_index(place)] = data[entry]
            to[as_index(place)] = places[entry, 1 - matrix.side]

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
    width, time = a.shape[1], _time(2 * places.shape[0], a)
    workgroups, share = _shared(places.shape[0], time)

    def sampled_matmul(a: Array, b: Array, places: Array, out: Array) -> None:
        with loop(*share()) as entry:
            i, k = (as_index(places[entry, side]) for side in (0, 1))
            total = Variable(a.zero())
            for spans in _passes(a, width):
                pairs = zip(_read(a, i, spans), _read(b, k, spans), strict=True)
                total.value += sum(_sum_of_lanes(left * right) for left, right in pairs)
            out[entry] = total.value

    result = (places.shape[:1], a.dtype)
    return call(sampled_matmul, [a, b, places], [result], parts=workgroups, time=time)[0]


def add_product(total: Number, a: Number, b: Number) -> Number:
    return total + a * b if isinstance(total, Complex) else values.multiply_add(a, b, total)


def _sum_of_lanes(x: Number) -> Number:
    if isinstance(x, Complex):
        return Complex(_sum_of_lanes(x.real), _sum_of_lanes(x.imag))
    return shuffles.across(x, operator.add)


def _read(x: Array, i: Value, spans: Sequence[Lanes], is_inside: bool = False) -> list[Number]:
    """Some vectors of a row, or zeros if there is no such row."""
    if is_inside:
        return [x[i, j] for j in spans]
    with statements.scope():
        found = [Variable(x.zero(j.lanes)) for j in spans]

        def read(i: Value) -> None:
            for variable, j in zip(found, spans, strict=True):
                variable.value = x[i, j]

        _if_inside(i, x.shape[0], read)
    return [variable.value for variable in found]


def _if_inside(index: Value, size: Number, action: Callable[[Value], None]) -> None:
    """Acts on an index that lies in an axis. Branches cost less than choices, as few others do."""
    with when(is_plain := (index >= 0) & (index < size)):
        action(index)
    with when(~is_plain), when((index < 0) & (index + size >= 0)):
        action(index + size)


def _passes(x: Array, width: Any) -> Iterator[list[Lanes]]:
    """Covers a row of `x`, each time with as many vectors as can stay in registers."""
    most = choices.SPARSE_SUM_LINES * x.per_cache_line // len(x.planes)
    if isinstance(width, int):
        widths = [n for n in (most, width % most) if 1 < n <= width]
    else:
        widths = [most, most // 4]
    for j in each(0, x.shape[1], widths):
        # Across a branch, LLVM takes a vector apart into scalars unless its length is a power of 2.
        lengths = [1 << bit for bit in range(j.lanes.bit_length()) if j.lanes >> bit & 1]
        yield [Lanes(j.start + j.lanes // (2 * n) * 2 * n, n) for n in lengths]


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
