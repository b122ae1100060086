"""Reads and writes adjacent lines of a matrix as vectors, which have one element of each line."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from iree.jax.compiler import choices
from iree.jax.compiler.kernels import shuffles, values
from iree.jax.compiler.kernels.statements import Array, loop, when
from iree.jax.compiler.kernels.values import INDEX, Lanes, Number, Value

# They take the number of a vector of lines, the place of an element in them, and its plane.
Consumer = Callable[[Number, Number, int, Value], None]
Producer = Callable[[Number, Number, int], Value]


class Stored(NamedTuple):
    """A matrix that holds one of the `planes`, real or imaginary, or else both in turn."""

    matrix: Array
    planes: tuple[int, ...]

    @property
    def step(self) -> int:
        return len(self.planes)


@dataclass(frozen=True)
class Columns:
    """Some `vectors` of columns from `first` on. Only a single vector may lack its last columns."""

    parts: Sequence[Stored]
    first: Value
    lanes: int
    vectors: int

    def read(self, consume: Consumer) -> None:
        for row, vector, (matrix, planes), spans in self._spans():
            found = [matrix[row].load(*span) for span in spans]
            if len(planes) == 2:
                picks = np.arange(2 * self.lanes).reshape(-1, 2).T
                found = [shuffles.picked(found[0], found[1], x) for x in picks]
            for plane, value in zip(planes, found, strict=True):
                consume(vector, row, plane, value)

    def write(self, produce: Producer) -> None:
        for row, vector, (matrix, planes), spans in self._spans():
            found = [produce(vector, row, plane) for plane in planes]
            if len(planes) == 2:
                picks = np.arange(2 * self.lanes).reshape(2, -1).T.reshape(2, -1)
                found = [shuffles.picked(found[0], found[1], x) for x in picks]
            for (span, mask), value in zip(spans, found, strict=True):
                matrix[row].store(span, value, mask)

    def _spans(self) -> Iterator[tuple[Value, Value, Stored, list[tuple[Number, Value | None]]]]:
        """Gives a row, the number of a vector, a part, and the places of that with their masks."""
        for row, masks in self._rows():
            with loop(0, self.vectors) as vector:
                for part in self.parts:
                    start = (self.first + vector * self.lanes) * part.step
                    starts = [start + i * self.lanes for i in range(part.step)]
                    if self._are_rows_far_apart():
                        for x in starts[:: max(part.matrix.per_cache_line // self.lanes, 1)]:
                            part.matrix.prefetch(row + choices.FFT_ROWS_PREFETCHED, x)
                    spans = (Lanes.of(x, self.lanes) for x in starts)
                    yield row, vector, part, list(zip(spans, masks, strict=True))

    def _rows(self) -> Iterator[tuple[Value, Sequence[Value | None]]]:
        (length, width), step = self.parts[0].matrix.shape, self.parts[0].step
        if _is_multiple(width, self.lanes * step):
            with loop(0, length) as row:
                yield row, [None] * step
            return
        # Masks are slow on some CPUs, so only the last columns get one.
        left = width - self.first * step
        with when(left >= self.lanes * step), loop(0, length) as row:
            yield row, [None] * step
        with when(left < self.lanes * step):
            places = values.counting(self.lanes, INDEX)
            masks = [places < left - i * self.lanes for i in range(step)]
            with loop(0, length) as row:
                yield row, masks

    def _are_rows_far_apart(self) -> bool:
        """Whether a large matrix's rows lie too far apart for a CPU to prefetch them itself."""
        matrix = self.parts[0].matrix
        length, width = matrix.shape
        if self.lanes == 1 or not isinstance(width, int):
            return False
        return bool(length * width * matrix.dtype.itemsize >= choices.SMALLEST_PREFETCHED_FFT)


@dataclass(frozen=True)
class Rows:
    """`lanes` rows from `first` on, which are transposed in registers, a square at a time.

    The last row of the matrix stands in for any after it.
    """

    parts: Sequence[Stored]
    first: Value
    lanes: int

    def read(self, consume: Consumer) -> None:
        rows = self._rows()
        for start, count, mask in self._squares():
            for part in self.parts:
                square = [part.matrix[row].load(Lanes.of(start, self.lanes), mask) for row in rows]
                columns = shuffles.transposed_square(square)
                for place, vector in zip(_places(part, start, count), columns, strict=False):
                    consume(0, *place, vector)

    def write(self, produce: Producer) -> None:
        rows = self._rows()
        for start, count, mask in self._squares():
            for part in self.parts:
                square = [produce(0, *place) for place in _places(part, start, count)]
                square += square[-1:] * (self.lanes - count)
                for row, vector in zip(rows, shuffles.transposed_square(square), strict=True):
                    part.matrix[row].store(Lanes.of(start, self.lanes), vector, mask)

    def _rows(self) -> list[Value]:
        count, rows = self.parts[0].matrix.shape[0], [self.first + k for k in range(self.lanes)]
        if _is_multiple(count, self.lanes):
            return rows
        return [values.minimum(row, count - 1) for row in rows]

    def _squares(self) -> Iterator[tuple[Number, int, Value | None]]:
        """Gives the first column of each, how many columns it has, and their mask."""
        length = self.parts[0].matrix.shape[1]
        if length < self.lanes:
            yield 0, length, values.counting(self.lanes, INDEX) < length
            return
        with loop(0, length, self.lanes) as start:
            # The last square overlaps the one before.
            last = length - self.lanes
            yield values.minimum(start, last) if length % self.lanes else start, self.lanes, None


def _places(part: Stored, start: Number, count: int) -> list[tuple[Number, int]]:
    """The element and the plane of each of some columns, the first of which begins an element."""
    first = start // part.step
    return [(first + k // part.step, part.planes[k % part.step]) for k in range(count)]


def _is_multiple(count: Number, lanes: int) -> bool:
    return lanes == 1 or (isinstance(count, int) and count % lanes == 0)
