"""Indices into arrays, and the loops that give them.

Along one axis or more, an index may be a vector: `Lanes` if its elements are evenly spaced, and
otherwise a value with several lanes.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.values import Lanes, Number, Value

Index = tuple[Number, ...]
Shape = Sequence[Size]


def lane_count(*index: Number) -> int:
    return max((i.lanes for i in index if isinstance(i, Lanes | Value)), default=1)


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def last_long_axis(shape: Shape) -> int | None:
    return max(long_axes(shape), default=None)


def everywhere(shape: Shape, lanes: int, row: Index = ()) -> Iterator[Index]:
    """Loops over a shape, with vectors along its last long axis. Traces the body once or twice.

    Every index begins with `row`.
    """
    shape = shape[len(row) :]
    last = last_long_axis(shape)
    with contextlib.ExitStack() as stack:
        index = [
            stack.enter_context(statements.loop(0, size)) if size != 1 and axis != last else 0
            for axis, size in enumerate(shape)
        ]
        if last is None:
            yield *row, *index
            return
        for span in cover(shape[last], lanes):
            yield *row, *index[:last], span, *index[last + 1 :]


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
    """Adjacent lanes, which begin at a multiple of `width`, as vectors of at most that."""
    start, count = start_of(span), lane_count(span)
    return [Lanes.of(start + i, min(width, count - i), width) for i in range(0, count, width)]


def moved(span: Number, offset: Number, alignment: int) -> Number:
    """Adjacent lanes, where their start and the offset are multiples of `alignment`."""
    return Lanes.of(start_of(span) + offset, lane_count(span), alignment)


def start_of(span: Number) -> Number:
    return span.start if isinstance(span, Lanes) else span


@dataclass(frozen=True)
class Grid:
    """Shares a matrix among workgroups, about `elements` to each, in vectors of `width`."""

    rows: Size
    length: Size
    elements: int
    width: int

    @property
    def workgroups(self) -> Size:
        return polynomials.ceil_divide(self.rows, self._rows_each) * self._parts

    def indices(self, workgroup: Value) -> Iterator[Index]:
        if self.rows == 1:
            yield from ((0, span) for span in self._spans(workgroup))
            return
        first = workgroup // self._parts * self._rows_each
        with statements.loop(first, values.minimum(first + self._rows_each, self.rows)) as row:
            yield from ((row, span) for span in self._spans(workgroup % self._parts))

    def _spans(self, part: Value) -> Iterator[Number]:
        if self._parts == 1:
            return cover(self.length, self.width)
        return cover(self.length, self.width, part * self._part, (part + 1) * self._part)

    @property
    def _part(self) -> int:
        return math.ceil(self.elements / self.width) * self.width

    @property
    def _parts(self) -> Size:
        return polynomials.ceil_divide(self.length, self._part)

    @property
    def _rows_each(self) -> Size:
        return polynomials.apply("max", self._part // self.length, 1)


def row_major(shape: Shape) -> tuple[Size, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def ravel(index: Sequence[Number], shape: Shape) -> Number:
    """An axis of one stands for an axis of any length, of which one place is in use at a time."""
    steps = zip(index, shape, row_major(shape), strict=True)
    return sum(i * stride for i, size, stride in steps if size != 1)


def unravel(position: Number, shape: Shape) -> list[Number]:
    """The index of a position that lies within `shape`."""
    index: list[Number] = [0] * len(shape)
    for number, axis in enumerate(long_axes(shape)):
        step = position // stride if (stride := math.prod(shape[axis + 1 :])) != 1 else position
        index[axis] = step % shape[axis] if number else step
    return index


def groups(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The smallest sets of long axes that a reshape is known to turn into each other."""
    sources, targets = long_axes(old), long_axes(new)
    while sources and targets:
        ours, theirs = (
            list(itertools.accumulate((shape[a] for a in axes), lambda a, b: a * b))
            for shape, axes in ((old, sources), (new, targets))
        )
        common = next((size for size in ours[:-1] if size in theirs[:-1]), None)
        i, j = (len(x) if common is None else x.index(common) + 1 for x in (ours, theirs))
        yield sources[:i], targets[:j]
        sources, targets = sources[i:], targets[j:]


def reshaped(index: Index, old: Shape, new: Shape) -> Index:
    """The same elements in another shape."""
    if tuple(old) == tuple(new):
        return index
    result: list[Number] = [0] * len(new)
    for ours, theirs in groups(old, new):
        sizes, new_sizes = [old[a] for a in ours], [new[a] for a in theirs]
        position = ravel([index[a] for a in ours], sizes)
        if len(theirs) == 1:
            steps = [position]
        elif isinstance(position, Lanes) and _stay_in_a_row(position, sizes[-1], new_sizes[-1]):
            steps = unravel(position.start, new_sizes)
            alignment = math.gcd(position.alignment, polynomials.divisor(new_sizes[-1]))
            steps[-1] = Lanes(steps[-1], position.lanes, alignment)
        else:
            steps = unravel(values.listed(position), new_sizes)
        for axis, step in zip(theirs, steps, strict=True):
            result[axis] = step
    return tuple(result)


def _stay_in_a_row(position: Lanes, old_row: Size, new_row: Size) -> bool:
    if position.step != 1:
        return False
    is_whole = isinstance(old_row, int) and not polynomials.divisor(new_row) % old_row
    aligned = math.gcd(position.alignment, polynomials.divisor(new_row))
    return is_whole or old_row == new_row or position.lanes <= aligned
