"""Moves and combines the lanes of a kernel's vectors."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iree.jax.compiler.kernels.values import BOOL, INDEX, Value, define

# On x86, moving elements within a group of so many bytes is cheaper than moving them across groups.
_GROUP_BYTES = 16


def gathered(scalars: Sequence[Value]) -> Value:
    return define("from_lanes", scalars, scalars[0].dtype, len(scalars))


def part(vector: Value, start: int, count: int) -> Value:
    """Some adjacent lanes."""
    return vector if count == vector.lanes else shuffled(vector, range(start, start + count))


def shuffled(vector: Value, lanes: Iterable[int]) -> Value:
    chosen = tuple(map(int, lanes))
    return define("lanes", [vector], vector.dtype, len(chosen), detail=chosen)


def picked(first: Value, second: Value, lanes: Iterable[int]) -> Value:
    """Lanes of two vectors. Those of the second are numbered after those of the first."""
    chosen = tuple(map(int, lanes))
    return define("lanes", [first, second], first.dtype, len(chosen), detail=chosen)


def joined(first: Value, second: Value) -> Value:
    """The lanes of two vectors, one after the other."""
    return picked(first, second, range(first.lanes + second.lanes))


def any_lane(mask: Value) -> Value:
    return mask if mask.lanes == 1 else define("any_lane", [mask], BOOL)


def first_lane(mask: Value) -> Value:
    """The index of the first of at least 8 lanes that is true. If none is, their number."""
    return define("first_lane", [mask], INDEX)


def across(vector: Value, combine: Callable[..., Any]) -> Any:
    """Combines a vector's lanes."""
    if vector.lanes == 1:
        return vector
    half = vector.lanes // 2
    folded = across(combine(part(vector, 0, half), part(vector, half, half)), combine)
    return combine(folded, part(vector, 2 * half, 1)) if vector.lanes % 2 else folded


def transposed(matrix: Value, rows: int) -> Value:
    """The transpose of a row-major matrix that lies in one vector."""
    # Interleaving two halves is what every CPU has an instruction for.
    while rows > 1:
        factor = rows if rows % 2 else 2
        order = np.arange(matrix.lanes).reshape(factor, -1).T.ravel().tolist()
        matrix, rows = shuffled(matrix, order), rows // factor
    return matrix


def transposed_square(rows: Sequence[Value]) -> list[Value]:
    """The columns of a square matrix, whose side is a power of two."""
    found, side = list(rows), len(rows)
    for distance in halvings(side):
        low, high = exchanges(side, distance, np.dtype(rows[0].dtype).itemsize)
        for i in (i for i in range(side) if not i & distance):
            pair = found[i], found[i + distance]
            found[i], found[i + distance] = picked(*pair, low), picked(*pair, high)
    return found


def halvings(count: int) -> list[int]:
    """Half of a power of two, half of that, and so on down to 1."""
    return [count >> shift for shift in range(1, count.bit_length())]


def exchanges(lanes: int, distance: int, itemsize: int) -> NDArray[np.int_]:
    """The lanes to pick from two vectors, so that elements `distance` apart face each other.

    That holds if the distances are taken in the order of `halvings`. Each pick is one instruction:
    it either moves whole groups of 16 bytes, or interleaves the elements within such groups.
    """
    group = min(_GROUP_BYTES // itemsize, lanes)
    group, unit = (2 * distance, distance) if distance >= group else (group, 1)
    both = np.arange(2 * lanes).reshape(2, lanes // group, 2, -1, unit)
    return both.transpose(2, 1, 3, 0, 4).reshape(2, lanes)
