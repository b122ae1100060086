"""What the decompositions share: scaling, operations on rows, and plane rotations.

Kernels hold a matrix transposed wherever they work on its columns, so that vectors run along rows.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import max_dim, min_dim

from iree.jax.compiler.kernels import statements
from iree.jax.compiler.kernels.statements import each, total
from iree.jax.compiler.kernels.values import Number, hypot, size, sqrt, squared, where, with_sign
from iree.jax.lowering.primitives.registry import is_complex

Row = statements.Array
Matrix = statements.Array


def normalized(a: Array) -> tuple[Array, Array, Array]:
    """Each matrix over a power of two near its largest entry, that power, and whether it is finite.

    Squares of entries then cannot overflow. A matrix that is not finite becomes zeros.
    """
    largest = jnp.maximum(abs(a.real), abs(a.imag)).max((-2, -1), initial=0)
    is_finite, info = jnp.isfinite(largest), np.finfo(a.dtype)
    bounded = jnp.clip(jnp.where(is_finite, largest, 1), info.tiny, 1 / info.tiny)
    bits = lax.bitcast_convert_type(bounded, np.dtype(f"i{info.dtype.itemsize}"))
    scale = lax.bitcast_convert_type(bits >> info.nmant << info.nmant, info.dtype)
    return (
        jnp.where(is_finite[..., None, None], a * (1 / scale)[..., None, None], 0),
        scale,
        is_finite,
    )


def or_nan(succeeded: Array, *results: Array) -> list[Array]:
    """The results, with NaN for each matrix of the batch that failed."""
    return [
        jnp.where(
            jnp.expand_dims(succeeded, range(succeeded.ndim, x.ndim)),
            x,
            complex(np.nan, np.nan) if is_complex(x) else np.nan,
        )
        for x in results
    ]


def diagonal(a: Array, offset: int = 0) -> Array:
    """As `jnp.diagonal` of each matrix, which cannot take symbolic sizes."""
    down, right = max(-offset, 0), max(offset, 0)
    count = max_dim(min_dim(a.shape[-2] - down, a.shape[-1] - right), 0)
    steps = lax.iota(np.int32, count)
    return a.at[..., steps + down, steps + right].get(mode="clip")


def identity_like(a: Array, rows: int, columns: int) -> Array:
    return jnp.broadcast_to(jnp.eye(rows, columns, dtype=a.dtype), (*a.shape[:-2], rows, columns))


def padded(a: Array, *sizes: int) -> Array:
    """The array with its last axes cut to these sizes, or filled up with zeros."""
    shape = (*a.shape[: a.ndim - len(sizes)], *sizes)
    margins = [(0, new - old, 0) for new, old in zip(shape, a.shape, strict=True)]
    return lax.pad(a, np.zeros((), a.dtype), margins)


def planes(x: Matrix) -> list[Matrix]:
    """The real parts of an array, and its imaginary parts if it has them."""
    return [dataclasses.replace(x, planes=(plane,)) for plane in x.planes]


def shifted(x: Matrix, elements: Number) -> Matrix:
    """An array of the same shape that begins so many elements later."""
    return dataclasses.replace(x, offset=x.offset + elements)


def dot(left: Row, right: Row, start: Number, stop: Number) -> Number:
    """The inner product, which conjugates `left`."""
    return total(start, stop, left.zero(), lambda j: left[j].conjugate() * right[j])


def subtract_multiple(target: Row, factor: Number, row: Row, start: Number, stop: Number) -> None:
    for j in each(start, stop):
        target[j] -= factor * row[j]


def swap_rows(first: Row, second: Row) -> None:
    for j in each(0, first.shape[0]):
        first[j], second[j] = second[j], first[j]


def givens(x: Number, y: Number) -> tuple[Number, Number, Number]:
    """The `c` and `s` with which `rotated(x, y, c, s)` is `(r, 0)`, and that `r`."""
    # Not `hypot`: its root of a number just above 1 tends to round down, and thousands of
    # rotations that are all slightly too long add up.
    scale = 0.7 * (size(x) + size(y))
    x, y = where(scale == 0, 1, x / scale), where(scale == 0, 0, y / scale)
    length = sqrt(squared(x) + squared(y))
    return x / length, y / length, length * scale


def rotated(x: Number, y: Number, c: Number, s: Number) -> tuple[Number, Number]:
    return c.conjugate() * x + s.conjugate() * y, c * y - s * x


def rotate_rows(upper: Row, lower: Row, c: Number, s: Number, start: Number = 0) -> None:
    for j in each(start, upper.shape[0]):
        upper[j], lower[j] = rotated(upper[j], lower[j], c, s)


def wilkinson_shift(a: Number, b: Number, c: Number) -> Number:
    """The eigenvalue of the real `[[a, b], [b, c]]` that is nearer to `c`."""
    half = (a - c) / 2
    return where(b == 0, c, c - b * (b / (half + with_sign(hypot(half, b), half))))


def is_negligible(off_diagonal: Number, neighbours: Number, dtype: Any) -> Number:
    """For a normalized matrix. `neighbours` is the size of the diagonal entries beside it."""
    epsilon = float(np.finfo(dtype).eps) / 2
    return off_diagonal <= epsilon * (neighbours + epsilon)
