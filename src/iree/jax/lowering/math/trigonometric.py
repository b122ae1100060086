"""Sines, tangents and their inverse in float32 and float64, right for arguments of any size."""

import functools
import math
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.lowering.math import floats
from iree.jax.lowering.math.floats import is_double, polynomial


def sin_and_cos(x: Array) -> tuple[Array, Array]:
    multiple_bits = 20 if is_double(x) else 11
    is_large = abs(x) > 2**multiple_bits
    quadrant, angle = _reduce_moderate(abs(x), multiple_bits)
    # All that is costly lies behind one choice, so a CPU skips it unless a vector needs it.
    joined = jnp.where(is_large, _joined(*_reduce_large(abs(x))), 0)
    quadrant, angle = (
        jnp.where(is_large, *pair) for pair in zip(_parts(joined), (quadrant, angle), strict=True)
    )
    sin, cos = from_quadrant(quadrant, jnp.where(jnp.isfinite(x), angle, np.nan))
    return _flipped(sin, floats.bits_of(x)), cos


def sin(x: Array) -> Array:
    return sin_and_cos(x)[0]


def cos(x: Array) -> Array:
    return sin_and_cos(x)[1]


def tan(x: Array) -> Array:
    return jnp.divide(*sin_and_cos(x))


def from_quadrant(quadrant: Array, angle: Array) -> tuple[Array, Array]:
    """The sine and cosine of `quadrant pi / 2 + angle`, for an angle within pi / 4."""
    square, counts = angle * angle, (9, 9) if is_double(angle) else (4, 5)
    odd, even = (
        polynomial(square, [(-1) ** n / math.factorial(2 * n + first) for n in range(1, count + 1)])
        for first, count in zip((1, 0), counts, strict=True)
    )
    sin, cos = angle + angle * square * odd, 1 + square * even
    sin, cos = jnp.where(quadrant & 1, cos, sin), jnp.where(quadrant & 1, sin, cos)
    quadrant, shift = quadrant.astype(floats.bits_of(angle).dtype), 8 * angle.dtype.itemsize - 2
    return _flipped(sin, quadrant << shift), _flipped(cos, quadrant + 1 << shift)


def _flipped(x: Array, signs: Array) -> Array:
    """Negated where an integer is negative."""
    return (floats.bits_of(x) ^ signs & np.iinfo(signs.dtype).min).view(x.dtype)


def _reduce_moderate(x: Array, multiple_bits: int) -> tuple[Array, Array]:
    """Cody and Waite's reduction. It subtracts pi / 2 in pieces whose multiples are exact."""
    multiple = jnp.floor(x * (2 / math.pi) + 0.5)
    rest, digits = _pi(256) / 2, np.finfo(x.dtype).nmant + 1 - multiple_bits
    for count in range(1, 5):
        unit = 2 ** (count * digits - 1)
        piece = Fraction(round(rest * unit), unit) if count < 4 else rest
        x, rest = x - multiple * float(piece), rest - piece
    # This sum has it in its last bits. A conversion would spend time on what is out of range.
    return floats.bits_of(multiple + 2.0 ** np.finfo(x.dtype).nmant).astype(np.int32), x


def _joined(quadrant: Array, angle: Array) -> Array:
    """The quadrant takes the first two bits of the exponent, which are 01 in any reduced angle."""
    bits = floats.bits_of(angle)
    return bits ^ (((quadrant & 3) ^ 1).astype(bits.dtype) << (8 * angle.dtype.itemsize - 3))


def _parts(joined: Array) -> tuple[Array, Array]:
    shift = 8 * joined.dtype.itemsize - 3
    bits = joined & ~(3 << shift) | 1 << shift
    return (joined >> shift).astype(np.int32), bits.view(f"f{joined.dtype.itemsize}")


def _reduce_large(x: Array) -> tuple[Array, Array]:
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


def _turn_fraction(width: int, count: int) -> list[int]:
    """The words of 1 / (2 pi), starting with its whole part, which is zero."""
    fraction = 1 / (2 * _pi(width * (count + 1)))
    return [int(fraction * 2 ** (width * k)) % 2**width for k in range(count)]


@functools.cache
def _pi(bits: int) -> Fraction:
    """By Machin's formula."""

    def arctan_of_inverse(n: int) -> int:
        terms = range(bits // 4)
        return sum((-1) ** k * (2**bits // (n ** (2 * k + 1) * (2 * k + 1))) for k in terms)

    return Fraction(16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239), 2**bits)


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
