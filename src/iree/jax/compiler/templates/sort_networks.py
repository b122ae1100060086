"""Sorting networks on vectors of signed integers. They never branch on the data.

They are Batcher's. A sequence is bitonic if it, or a rotation of it, rises and then falls.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from iree.jax.compiler.kernels import shuffles, statements
from iree.jax.compiler.kernels.statements import Array, Variable, loop, when, while_
from iree.jax.compiler.kernels.values import Lanes, Number, Value, maximum, minimum


def sort_columns(matrix: Array, length: Number, radix: int) -> None:
    """Sorts each column of a matrix whose rows are vectors, with `radix` of them in registers.

    The radix divides `length`. The matrix has a power of two of rows, and those from `length` on
    hold the largest integer. Each stride has code of its own, since addresses would cost as much
    as comparisons if they were computed.
    """
    with loop(0, length, radix) as start:
        _apply(_sort_vectors, matrix, [start + i for i in range(radix)])
    blocks = [2 * half for half in shuffles.halvings(matrix.shape[0]) if half >= radix]
    if not blocks:
        return
    strides = [radix**power for power in range(len(blocks) + 1) if radix**power < blocks[0]]
    with statements.scope():
        block = Variable(radix)
        with while_(lambda: block.value < length):
            block.value *= 2
            for size in blocks:
                with when(block.value == size):
                    _join_halves(matrix, length, size, max(x for x in strides if x < size))
            for stride in reversed(strides[:-1]):
                with when(block.value > stride * radix):
                    _cut_blocks(matrix, length, stride * radix, stride)


def _join_halves(matrix: Array, length: Number, block: int, part: int) -> None:
    """As `_cut_blocks`, for blocks with sorted halves. The second is read backwards."""
    with loop(0, length, block) as start, loop(0, part) as i:
        low = [start + i + row for row in range(0, block // 2, part)]
        high = [start - i + (row + part - 1) for row in range(block // 2, block, part)]
        _apply(_across_vectors, matrix, low + high[::-1], low + high)


def _cut_blocks(matrix: Array, length: Number, block: int, part: int) -> None:
    """Cuts each bitonic block of rows into bitonic parts, which are in order among themselves."""
    with loop(0, length, block) as start, loop(0, part) as i:
        _apply(_across_vectors, matrix, [start + i + row for row in range(0, block, part)])


def _apply(
    network: Callable[[list[Value]], list[Value]],
    matrix: Array,
    sources: Sequence[Value],
    targets: Sequence[Value] = (),
) -> None:
    """Passes some rows through a network, into other rows or else the same."""
    span = Lanes(0, matrix.shape[1])
    vectors = network([matrix[row, span] for row in sources])
    for row, vector in zip(targets or sources, vectors, strict=True):
        matrix[row, span] = vector


class Bitonic:
    """Sorts a bitonic sequence that lies in an even number of vectors."""

    def __init__(self, vectors: Sequence[Value]) -> None:
        lanes, itemsize = vectors[0].lanes, np.dtype(vectors[0].dtype).itemsize
        found = _across_vectors(vectors)
        self._pairs = list(zip(found[::2], found[1::2], strict=True))
        # The rank within its pair of vectors that each lane ends with.
        ranks = np.arange(2 * lanes)
        for distance in shuffles.halvings(lanes):
            picks = shuffles.exchanges(lanes, distance, itemsize)
            self._pairs = [
                _ordered(*(shuffles.picked(*pair, x) for x in picks)) for pair in self._pairs
            ]
            ranks = ranks[picks.ravel()]
        self._order = np.argsort(ranks)

    def sorted(self, is_falling: bool) -> list[Value]:
        step = -1 if is_falling else 1
        picks = self._order[::step].reshape(2, -1)
        return [shuffles.picked(*pair, x) for pair in self._pairs[::step] for x in picks]


def _across_vectors(vectors: Sequence[Value]) -> list[Value]:
    """Sorts each lane, if it is bitonic."""
    found = list(vectors)
    for distance in shuffles.halvings(len(found)):
        for i in (i for i in range(len(found)) if not i & distance):
            found[i], found[i + distance] = _ordered(found[i], found[i + distance])
    return found


def _sort_vectors(vectors: Sequence[Value]) -> list[Value]:
    """Sorts each lane."""
    found = list(vectors)
    for low, high in _odd_even_pairs(len(found)):
        found[low], found[high] = _ordered(found[low], found[high])
    return found


def _odd_even_pairs(count: int, first: int = 0) -> Iterator[tuple[int, int]]:
    """The comparisons of the odd-even merge sort, for a power of two."""
    if count > 1:
        yield from _odd_even_pairs(count // 2, first)
        yield from _odd_even_pairs(count // 2, first + count // 2)
        yield from _merging_pairs(range(first, first + count))


def _merging_pairs(places: range) -> Iterator[tuple[int, int]]:
    if len(places) == 2:
        yield places[0], places[1]
        return
    yield from _merging_pairs(places[::2])
    yield from _merging_pairs(places[1::2])
    yield from zip(places[1:-1:2], places[2::2], strict=True)


def _ordered(a: Value, b: Value) -> tuple[Value, Value]:
    return minimum(a, b), maximum(a, b)
