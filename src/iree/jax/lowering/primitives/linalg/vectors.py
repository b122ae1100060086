"""Work on rows that are padded to whole cache lines, in the target's vectors.

No loop here has a ragged end. One that is given a start begins with the cache line of that start.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from iree.jax.compiler.kernels import shuffles, values, variants
from iree.jax.compiler.kernels.statements import Variable, loop
from iree.jax.compiler.kernels.values import (
    Complex,
    Lanes,
    Number,
    maximum,
    minimum,
    multiply_add,
    size,
    sqrt,
    squared,
    where,
    with_sign,
)
from iree.jax.lowering.primitives.linalg.common import Row

_CACHE_LINE = 64
# So many real rows are worked on together, which share the loads of a vector.
_GROUP_ROWS = 4


def per_cache_line(dtype: Any) -> int:
    """The elements of a cache line. The parts of complex numbers lie in separate arrays."""
    return _CACHE_LINE // np.finfo(dtype).dtype.itemsize


def padded_length(length: int, dtype: Any) -> int:
    """A greater length of an odd number of cache lines, so that rows spread over a cache's sets."""
    line = per_cache_line(dtype)
    return (length // line + 1 | 1) * line


def group_rows(is_complex: bool) -> int:
    return _GROUP_ROWS // (1 + is_complex)


def lanes(x: Row) -> Iterator[int]:
    """Traces the loop's body for each number of lanes that a target's vectors may have."""
    for width in variants.vector_bytes():
        yield max(width // x.dtype.itemsize, 1)


def along(x: Row, start: Number = 0) -> Iterator[Lanes]:
    """Loops over the vectors of a row."""
    for count in lanes(x):
        with loop(_line_of(x, start), x.shape[-1], count) as j:
            yield Lanes(j, count)


def places(j: Lanes) -> Number:
    """The index of each lane."""
    return values.listed(j) if j.lanes > 1 else j.start


def clear(x: Row, start: Number = 0) -> None:
    for j in along(x, start):
        x[j] = 0


def copy(target: Row, source: Row, start: Number = 0) -> None:
    for j in along(target, start):
        target[j] = source[j]


def swap(first: Row, second: Row) -> None:
    for j in along(first):
        first[j], second[j] = second[j], first[j]


def add_product(total: Number, a: Number, b: Number) -> Number:
    if not isinstance(total, Complex):
        return multiply_add(a, b, total)
    return Complex(
        multiply_add(a.real, b.real, multiply_add(-a.imag, b.imag, total.real)),
        multiply_add(a.real, b.imag, multiply_add(a.imag, b.real, total.imag)),
    )


def sums_of_products(
    x: Row, start: Number, count: int, factors: Callable[[Lanes], Sequence[tuple[Number, Number]]]
) -> list[Number]:
    """Several sums along a row like `x`. `factors` gives two for each sum, and may store too."""
    results = [Variable(x.zero()) for _ in range(count)]
    for width in lanes(x):
        totals = [Variable(x.zero(width)) for _ in results]
        with loop(_line_of(x, start), x.shape[-1], width) as j:
            for total, pair in zip(totals, factors(Lanes(j, width)), strict=True):
                total.value = add_product(total.value, *pair)
        for result, total in zip(results, totals, strict=True):
            parts = [total.value.real, total.value.imag] if x.is_complex else [total.value]
            sums = [shuffles.across(part, operator.add) for part in parts]
            result.value = Complex(*sums) if x.is_complex else sums[0]
    return [result.value for result in results]


def power_of_two(x: Number, least: float) -> Number:
    """The power of two at or below `x`, kept between `least` and its inverse."""
    info, integers = np.finfo(x.dtype), np.dtype(f"i{x.dtype.itemsize}")
    bits = values.bitcast(minimum(maximum(x, least), 1 / least), integers)
    return values.bitcast(bits & -(2**info.nmant), x.dtype)


def make_reflection(x: Row, start: Number, v: Row, floor: float = 0) -> tuple[Number, Number]:
    """Writes the `v` that reflects `x[start:]`, with its 1 and with zeros before that.

    Returns `tau`, and the real number that it reflects to. Below `floor`, `tau` is zero.
    """

    def rest(j: Lanes) -> Number:
        return where(places(j) > start, x[j], 0)

    largest = Variable(x.zero().real)
    for width in lanes(x):
        found = Variable(x.zero(width).real)
        with loop(_line_of(x, start), x.shape[0], width) as index:
            found.value = maximum(found.value, size(rest(Lanes(index, width))))
        largest.value = shuffles.across(found.value, maximum)
    first = x[start]
    bound = maximum(largest.value, size(first))
    is_needed = ((largest.value != 0) | (first.imag != 0)) & ~(bound < floor)
    scale = power_of_two(bound, float(np.finfo(x.dtype).tiny))
    inverse = 1 / scale

    def square(j: Lanes) -> list[tuple[Number, Number]]:
        scaled = rest(j) * inverse
        return [(scaled.conjugate(), scaled)]

    (squares,), head = sums_of_products(x, start, 1, square), first * inverse
    beta = -with_sign(sqrt(squared(head) + squares.real), head.real)
    factor = where(is_needed, 1 / (head - beta), 0)
    for j in along(x, start):
        v[j] = where(places(j) == start, 1, rest(j) * inverse * factor)
    return where(is_needed, (beta - head) / beta, 0), where(is_needed, beta * scale, first.real)


def _line_of(x: Row, start: Number) -> Number:
    return start // x.per_cache_line * x.per_cache_line
