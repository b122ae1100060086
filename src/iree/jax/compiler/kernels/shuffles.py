"""Moves and combines the lanes of a kernel's vectors."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from iree.jax.compiler.kernels.values import Value, define


def gathered(scalars: Sequence[Value]) -> Value:
    return define("from_lanes", scalars, scalars[0].dtype, len(scalars))


def part(vector: Value, start: int, count: int) -> Value:
    """Some adjacent lanes."""
    return vector if count == vector.lanes else shuffled(vector, range(start, start + count))


def shuffled(vector: Value, lanes: Iterable[int]) -> Value:
    picked = tuple(map(int, lanes))
    return define("lanes", [vector], vector.dtype, len(picked), detail=picked)


def joined(first: Value, second: Value) -> Value:
    """The lanes of two vectors, one after the other."""
    lanes = first.lanes + second.lanes
    return define("lanes", [first, second], first.dtype, lanes, detail=tuple(range(lanes)))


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
    side, half = len(rows), len(rows) // 2
    zipped = [lane + second for lane in range(side) for second in (0, side)]
    for _ in range(side.bit_length() - 1):
        rows = [
            define("lanes", [a, b], a.dtype, side, detail=tuple(lanes))
            for a, b in zip(rows[:half], rows[half:], strict=True)
            for lanes in (zipped[:side], zipped[side:])
        ]
    return list(rows)
