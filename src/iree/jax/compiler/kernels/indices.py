"""Indices into arrays, and the loops that give them.

Along one axis or more, an index may be a vector: `Lanes` if its elements are evenly spaced, and
otherwise a value with several lanes.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.ir.shapes import Shape, long_axes, row_major
from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.values import Lanes, Number, Value

Index = tuple[Number, ...]


def lane_count(*index: Number) -> int:
    return max((i.lanes for i in index if isinstance(i, Lanes | Value)), default=1)


def cover(
    length: Size, width: int, start: Number = 0, stop: Number | None = None
) -> Iterator[Number]:
    """Covers an axis with vectors, or its part between multiples of `width`.

    The axis ends in a shorter vector, or if its length is dynamic, in single elements.
    """
    whole = length // width * width
    end = whole if stop is None else values.minimum(stop, whole)
    if whole == width and stop is None:
        yield Lanes.of(start, width, width)
    elif whole != 0:
        with statements.loop(start, end, width) as index:
            yield Lanes.of(index, width, width)
    if (rest := length - whole) == 0:
        return
    with contextlib.nullcontext() if stop is None else statements.when(stop >= length):
        if isinstance(rest, int):
            yield Lanes.of(whole, rest, width)
        else:
            with statements.loop(whole, length) as index:
                yield index


def split(span: Number, width: int) -> list[Number]:
    """Splits adjacent lanes, which begin at a multiple of `width`, into vectors of at most that."""
    start, count = start_of(span), lane_count(span)
    return [Lanes.of(start + i, min(width, count - i), width) for i in range(0, count, width)]


def moved(span: Number, offset: Number, alignment: int) -> Number:
    """Shifts adjacent lanes by `offset`. Their start and it must be multiples of `alignment`."""
    return Lanes.of(start_of(span) + offset, lane_count(span), alignment)


def start_of(span: Number) -> Number:
    return span.start if isinstance(span, Lanes) else span


def ravel(index: Sequence[Number], shape: Shape) -> Number:
    """The row-major position of an index, which ignores the axes of length one.

    Such an axis may stand for one of any length, of which one place is in use at a time.
    """
    steps = zip(index, shape, row_major(shape), strict=True)
    return sum(i * stride for i, size, stride in steps if size != 1)


def unravel(position: Number, shape: Shape) -> list[Number]:
    """The index of a position that lies within `shape`."""
    index: list[Number] = [0] * len(shape)
    for number, axis in enumerate(long_axes(shape)):
        step = position // stride if (stride := math.prod(shape[axis + 1 :])) != 1 else position
        index[axis] = step % shape[axis] if number else step
    return index


def clamped(start: Value, limit: Number) -> Value:
    """A start as an index from 0 to `limit`."""
    dtype = np.dtype(start.dtype)
    if dtype.itemsize < 4 or not isinstance(limit, int) or limit >= 2**31:
        start = values.convert(start, dtype := np.dtype(f"{dtype.kind}8"))
    top = limit if isinstance(limit, int) else values.convert(values.constant(limit), dtype)
    return values.as_index(values.minimum(values.maximum(start, 0), top))
