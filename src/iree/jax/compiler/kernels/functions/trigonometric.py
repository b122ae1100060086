"""Sines, cosines and the angle of a point, right for arguments of any size."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from iree.jax.compiler.kernels import formulas, values
from iree.jax.compiler.kernels.functions import floats, series
from iree.jax.compiler.kernels.functions.floats import (
    bits,
    info,
    is_double,
    shift_left,
    shift_right,
)
from iree.jax.compiler.kernels.values import Number, Value, like, where


def _sine_term(n: int) -> Fraction:
    return Fraction(-((-1) ** n), math.factorial(2 * n + 3))


def _cosine_term(n: int) -> Fraction:
    return Fraction((-1) ** n, math.factorial(2 * n + 4))


def _arctangent_term(n: int) -> Fraction:
    return Fraction(-((-1) ** n), 2 * n + 3)


def sin_and_cos(x: Value) -> tuple[Value, Value]:
    size, multiple_bits = abs(x), 20 if is_double(x) else 11
    moderate = _reduce_moderate(size, multiple_bits)
    quadrant, angle = _reduce_large.where(size > 2**multiple_bits, moderate, size)
    square, count = angle * angle, 6 if is_double(x) else 3
    odd, even = (
        series.polynomial(square, series.fit(term, 0, 0.618, count))
        for term in (_sine_term, _cosine_term)
    )
    sin, cos = angle * square * odd + angle, (even * square - 0.5) * square + 1
    is_upright, shift = (quadrant & 1) == 0, info(x).bits - 2
    return (
        floats.flipped(where(is_upright, sin, cos), shift_left(quadrant, shift) ^ bits(x)),
        floats.flipped(where(is_upright, cos, sin), shift_left(quadrant + 1, shift)),
    )


def _reduce_moderate(x: Value, multiple_bits: int) -> tuple[Value, Value]:
    """Cody and Waite's reduction. It subtracts pi / 2 in pieces whose multiples are exact."""
    rounded = x * (2 / math.pi) + floats.rounder(x)
    multiple, digits = rounded - floats.rounder(x), int(info(x).nmant) + 1 - multiple_bits
    for piece in series.pieces(series.pi(256) / 2, [count * digits - 1 for count in (1, 2, 3)]):
        x -= multiple * piece
    return bits(rounded), x


@formulas.Formula
def _reduce_large(x: Value) -> Sequence[Value]:
    # Angles in float32 often pass the limit, as with rotary embeddings, so they keep their vectors.
    return formulas.lane_by_lane(_reduce_any, x) if is_double(x) else _reduce_any(x)


def _reduce_any(x: Value) -> tuple[Value, Value]:
    """Payne and Hanek's reduction of a number above 1/2, to a quadrant and an angle.

    It multiplies the mantissa, as an integer, by the three words of 1 / (2 pi) whose products fall
    just after the binary point. Earlier words only add whole turns.
    """
    width, places = int(info(x).bits), int(info(x).nmant)
    mantissa = bits(x) & 2**places - 1 | 2**places
    skipped = shift_right(bits(x), places) - (int(info(x).maxexp) - 1 + places - width)
    words, shift = _words_of_a_turn(x, skipped), skipped & width - 1
    a, b, c = (
        shift_left(words[k], shift) | shift_right(shift_right(words[k + 1], 1), width - 1 - shift)
        for k in range(3)
    )
    low = mantissa * b + _high_word(mantissa, c)
    high = mantissa * a + _high_word(mantissa, b) + values.convert(low < mantissa * b, low.dtype)

    quadrant = shift_right(high + 2 ** (width - 3), width - 2)
    high -= shift_left(quadrant, width - 2)
    negation = 0 - shift_right(high, width - 1)
    first, second = (values.convert(word ^ negation, x.dtype) for word in (high, low))
    angle = (second * 2.0**-width + first) * (2 * math.pi * 2.0**-width)
    return quadrant, where(x < math.inf, floats.flipped(angle, negation), math.nan)


def _words_of_a_turn(x: Value, skipped: Value) -> list[Value]:
    """Four words of 1 / (2 pi), from the one with this bit. The first word is its whole part."""
    width = int(info(x).bits)
    last = (int(info(x).maxexp) - 1 - int(info(x).nmant)) // width + 1
    fraction = 1 / (2 * series.pi(width * (last + 6)))
    words = [like(skipped, int(fraction * 2 ** (width * k)) % 2**width) for k in range(last + 4)]
    for step in (2**n for n in reversed(range(last.bit_length()))):
        stays, later = (skipped & step * width) == 0, words[step:]
        chosen = [where(stays, a, b) for a, b in zip(words[: step + 3], later, strict=False)]
        words = chosen + words[len(chosen) : step + 3]
    return words


def _high_word(a: Value, b: Value) -> Number:
    half = 4 * np.dtype(a.dtype).itemsize
    (a_high, a_low), (b_high, b_low) = ((shift_right(x, half), x & 2**half - 1) for x in (a, b))
    first = a_high * b_low + shift_right(a_low * b_low, half)
    second = a_low * b_high + (first & 2**half - 1)
    return a_high * b_high + shift_right(first, half) + shift_right(second, half)


def atan2(y: Value, x: Value) -> Value:
    is_tall = abs(y) > abs(x)
    large, small = where(is_tall, abs(y), abs(x)), where(is_tall, abs(x), abs(y))
    ratio = where(small == large, where(large == 0, large, 1), small / large)
    is_steep = ratio > math.sqrt(2) - 1
    t = where(is_steep, (ratio - 1) / (ratio + 1), ratio)
    square, terms = t * t, series.fit(_arctangent_term, 0, 0.172, 11 if is_double(x) else 5)
    angle = t * square * series.polynomial(square, terms) + t
    angle = where(is_steep, angle + math.pi / 4, angle)
    angle = where(is_tall, math.pi / 2 - angle, angle)
    return floats.copysign(where(bits(x) >= floats.sign_bit(x), math.pi - angle, angle), y)
