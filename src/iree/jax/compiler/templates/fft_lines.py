"""Reads and writes adjacent lines of a matrix as vectors, which have one element of each line.

A matrix is given as its planes: one if it is real, and two if it is complex.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from iree.jax.compiler.kernels import shuffles, values
from iree.jax.compiler.kernels.statements import Array, loop, when
from iree.jax.compiler.kernels.values import INDEX, Lanes, Number, Value

# They take the number of a vector of lines, the place of an element in them, and its plane.
Consumer = Callable[[Number, Number, int, Value], None]
Producer = Callable[[Number, Number, int], Value]


@dataclass(frozen=True)
class Columns:
    """Some `vectors` of columns from `first` on. Only a single vector may lack its last columns."""

    planes: Sequence[Array]
    first: Value
    lanes: int
    vectors: int

    def read(self, consume: Consumer) -> None:
        for row, mask in self._rows():
            with loop(0, self.vectors) as vector:
                span = Lanes.of(self.first + vector * self.lanes, self.lanes)
                for number, plane in enumerate(self.planes):
                    consume(vector, row, number, plane[row].load(span, mask))

    def write(self, produce: Producer) -> None:
        for row, mask in self._rows():
            with loop(0, self.vectors) as vector:
                span = Lanes.of(self.first + vector * self.lanes, self.lanes)
                for number, plane in enumerate(self.planes):
                    plane[row].store(span, produce(vector, row, number), mask)

    def _rows(self) -> Iterator[tuple[Value, Value | None]]:
        length, count = self.planes[0].shape
        if _is_multiple(count, self.lanes):
            with loop(0, length) as row:
                yield row, None
            return
        # Masks are slow on some CPUs, so only the last columns get one.
        is_whole = self.first + self.lanes <= count
        with when(is_whole), loop(0, length) as row:
            yield row, None
        with when(~is_whole):
            mask = values.counting(self.lanes, INDEX) < count - self.first
            with loop(0, length) as row:
                yield row, mask


@dataclass(frozen=True)
class Rows:
    """`lanes` rows from `first` on, which are transposed in registers, a square at a time.

    The last row of the matrix stands in for any after it.
    """

    planes: Sequence[Array]
    first: Value
    lanes: int

    def read(self, consume: Consumer) -> None:
        rows = self._rows()
        for start, count, mask in self._squares():
            for number, plane in enumerate(self.planes):
                square = [plane[row].load(Lanes.of(start, self.lanes), mask) for row in rows]
                for k, vector in enumerate(shuffles.transposed_square(square)[:count]):
                    consume(0, start + k, number, vector)

    def write(self, produce: Producer) -> None:
        rows = self._rows()
        for start, count, mask in self._squares():
            for number, plane in enumerate(self.planes):
                square = [produce(0, start + k, number) for k in range(count)]
                square += square[-1:] * (self.lanes - count)
                for row, vector in zip(rows, shuffles.transposed_square(square), strict=True):
                    plane[row].store(Lanes.of(start, self.lanes), vector, mask)

    def _rows(self) -> list[Value]:
        count, rows = self.planes[0].shape[0], [self.first + k for k in range(self.lanes)]
        if _is_multiple(count, self.lanes):
            return rows
        return [values.minimum(row, count - 1) for row in rows]

    def _squares(self) -> Iterator[tuple[Number, int, Value | None]]:
        """Gives the first column of each, how many columns it has, and their mask."""
        length = self.planes[0].shape[1]
        if length < self.lanes:
            yield 0, length, values.counting(self.lanes, INDEX) < length
            return
        with loop(0, length, self.lanes) as start:
            # The last square overlaps the one before.
            last = length - self.lanes
            yield values.minimum(start, last) if length % self.lanes else start, self.lanes, None


def _is_multiple(count: Number, lanes: int) -> bool:
    return lanes == 1 or (isinstance(count, int) and count % lanes == 0)
