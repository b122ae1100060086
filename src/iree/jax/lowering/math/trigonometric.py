"""Sines, tangents and their inverse in float32 and float64, right for arguments of any size."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.lowering.math import floats
from iree.jax.lowering.math.floats import is_double, polynomial


def sin_and_cos(x: Array) -> tuple[Array, Array]:
    is_small = abs(x) <= math.pi / 4
    quadrant, angle = _reduce(jnp.where(is_small | ~jnp.isfinite(x), 1, abs(x)))
    angle = jnp.where(jnp.isfinite(x), jnp.where(is_small, abs(x), angle), np.nan)
    sin, cos = from_quadrant(jnp.where(is_small, 0, quadrant), angle)
    return jnp.where(jnp.signbit(x), -sin, sin), cos


def sin(x: Array) -> Array:
    return sin_and_cos(x)[0]


def cos(x: Array) -> Array:
    return sin_and_cos(x)[1]


def tan(x: Array) -> Array:
    return jnp.divide(*sin_and_cos(x))


def from_quadrant(quadrant: Array, angle: Array) -> tuple[Array, Array]:
    """The sine and cosine of `quadrant pi / 2 + angle`, for an angle within pi / 4."""
    terms, square = range(1, 10 if is_double(angle) else 6), angle * angle
    sin = angle + angle * square * polynomial(
        square, [(-1) ** n / math.factorial(2 * n + 1) for n in terms]
    )
    cos = 1 + square * polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in terms])
    sin, cos = jnp.where(quadrant & 1, cos, sin), jnp.where(quadrant & 1, -sin, cos)
    return jnp.where(quadrant & 2, -sin, sin), jnp.where(quadrant & 2, -cos, cos)


def _reduce(x: Array) -> tuple[Array, Array]:
    """Payne and Hanek's reduction of a number above 1/2, to a quadrant and an angle.

    It multiplies the mantissa, as an integer, by the three words of 1 / (2 pi) whose products fall
    just after the binary point. Earlier words only add whole turns.
    """
    info = np.finfo(x.dtype)
    width, word = info.bits, np.dtype(f"u{info.dtype.itemsize}").type
    mantissa = (x.view(word) & word(2**info.nmant - 1)) | word(2**info.nmant)
    skipped = floats.exponent_of(x) - info.nmant + width
    table = _turn_fraction(width, info.maxexp // width + 5)
    words = [
        lax.select_n(
            skipped // width,
            *(jnp.full(x.shape, word(entry)) for entry in table[k : len(table) - 3 + k]),
        )
        for k in range(4)
    ]
    shift = (skipped % width).astype(word)
    a, b, c = (words[k] << shift | words[k + 1] >> 1 >> (width - 1 - shift) for k in range(3))
    low = mantissa * b + _high_word(mantissa, c)
    high = mantissa * a + _high_word(mantissa, b) + (low < mantissa * b).astype(word)

    quadrant = (high + word(2 ** (width - 3))) >> (width - 2)
    high -= quadrant << (width - 2)
    is_negative = high >= word(2 ** (width - 1))
    high, low = jnp.where(is_negative, ~high, high), jnp.where(is_negative, ~low, low)
    angle = (high.astype(x.dtype) + low.astype(x.dtype) * 2.0**-width) * (2 * math.pi * 2.0**-width)
    return quadrant.astype(np.int32), jnp.where(is_negative, -angle, angle)


def _high_word(a: Array, b: Array) -> Array:
    half = 4 * a.dtype.itemsize
    mask = a.dtype.type(2**half - 1)
    first = (a >> half) * (b & mask) + ((a & mask) * (b & mask) >> half)
    second = (a & mask) * (b >> half) + (first & mask)
    high: Array = (a >> half) * (b >> half) + (first >> half) + (second >> half)
    return high


@functools.cache
def _turn_fraction(width: int, count: int) -> list[int]:
    """The words of 1 / (2 pi), starting with its whole part, which is zero."""
    precision = width * (count + 1)

    def arctan_of_inverse(n: int) -> int:
        return sum(
            (-1) ** k * (2**precision // (n ** (2 * k + 1) * (2 * k + 1)))
            for k in range(precision // 4)
        )

    pi = 16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239)  # Machin's formula.
    fraction = 2 ** (2 * precision) // (2 * pi)
    return [(fraction >> (precision - width * k)) % 2**width for k in range(count)]


def atan2(y: Array, x: Array) -> Array:
    large, small = jnp.maximum(abs(x), abs(y)), jnp.minimum(abs(x), abs(y))
    ratio = jnp.where(large == 0, 0, jnp.where(small == np.inf, 1, small / large))
    is_steep = ratio > math.tan(math.pi / 8)
    t = jnp.where(is_steep, (ratio - 1) / (ratio + 1), ratio)
    series = [(-1) ** n / (2 * n + 1) for n in range(1, 21 if is_double(x) else 9)]
    angle = t + t * (t * t) * polynomial(t * t, series)
    angle = jnp.where(is_steep, angle + math.pi / 4, angle)
    angle = jnp.where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return jnp.copysign(jnp.where(jnp.signbit(x), math.pi - angle, angle), y)
