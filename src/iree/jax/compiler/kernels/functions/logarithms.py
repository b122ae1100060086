"""Logarithms, and the powers that are made of them."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from iree.jax.compiler.kernels.functions import exponentials, floats, series
from iree.jax.compiler.kernels.functions.floats import Pair, bits, from_bits, info, is_double
from iree.jax.compiler.kernels.values import Number, Value, like, where


def _split(x: Value) -> tuple[Value, Value]:
    """The exponent of a positive, normal number, for a mantissa between the roots of 1/2 and 2."""
    places, dtype = int(info(x).nmant), np.dtype(x.dtype)
    numbers = np.array([1, math.sqrt(0.5), 2**places], dtype)
    one, root, whole = numbers.view(f"u{dtype.itemsize}").tolist()
    moved = bits(x) + (one - root)
    # Few CPUs can convert a vector of 64-bit integers, so the bits go to the end of a float.
    biased = from_bits(floats.shift_right(moved, places) | whole)
    exponent = biased - (2**places + int(info(x).maxexp) - 1)
    return exponent, from_bits((moved & 2**places - 1) + root)


def _term(n: int) -> Fraction:
    return Fraction(2, 2 * n + 3)


def _later_term(n: int) -> Fraction:
    return Fraction(3, 2 * n + 5)


def _series(term: Callable[[int], Fraction], square: Value) -> Number:
    """In the square of s = (m - 1) / (m + 1), for a mantissa `m`, whose logarithm is 2 atanh(s)."""
    return series.polynomial(square, series.fit(term, 0, 0.0295, 7 if is_double(square) else 3))


def _near_one(mantissa: Value) -> Pair[Value]:
    """Its logarithm, as an exact part and a small one."""
    f = mantissa - 1
    s, half_square = f / (mantissa + 1), f * f * 0.5
    square = s * s
    return f, s * (square * _series(_term, square) + half_square) - half_square


def _with_special_values(x: Value, usual: Value) -> Number:
    not_positive = where(abs(x) < info(x).tiny, -math.inf, like(x, math.nan))
    return where(x < info(x).tiny, not_positive, where(x < math.inf, usual, x))


def log(x: Value, correction: Value | None = None) -> Number:
    """A small correction is added before the result is rounded."""
    (exponent, mantissa), ln2 = _split(x), exponentials.ln2_in_parts(x)
    exact, small = _near_one(mantissa)
    small = small if correction is None else small + correction
    return _with_special_values(x, exponent * ln2[0] + (exponent * ln2[1] + small + exact))


def log1p(x: Value) -> Number:
    near = x + 1
    return where(near == 1, x, log(near, (x - (near - 1)) / near))


def log2(x: Value) -> Number:
    """Exact for powers of two."""
    exponent, mantissa = _split(x)
    exact, small = _near_one(mantissa)
    return _with_special_values(x, (exact + small) * (1 / exponentials.LN2) + exponent)


def _long_log(x: Value) -> Pair[Value]:
    """The logarithm of a positive, normal number, as a sum with more places than one float has."""
    (exponent, mantissa), ln2 = _split(x), exponentials.ln2_in_parts(x)
    below, above = mantissa - 1, mantissa + 1
    inverse = 1 / above
    s = below * inverse
    s_high, above_high = floats.halves(s)[0], floats.halves(above)[0]
    above_low = mantissa - (above_high - 1)
    s_low = (below - s_high * above_high - s_high * above_low) * inverse
    # The mantissa's logarithm is 2/3 of s (3 + s**2 + 3/5 s**4 + ...).
    square, short_square = s * s, s_high * s_high
    rest = square * square * _series(_later_term, square) + s_low * (s + s_high)
    factor = floats.halves(3 + short_square + rest)[0]
    product, error = s_high * factor, s_low * factor + s * (3 - factor + short_square + rest)
    high = floats.halves(product * (2 / 3))[0]
    low = (product - 1.5 * high + error) * (2 / 3)
    total, lost = floats.ordered_sum(exponent * ln2[0], high)
    return total, low + (exponent * ln2[1] + lost)


def power(x: Value, y: Value) -> Number:
    size = abs(x)
    large, small = _long_log(size)
    rough = where(size < info(x).tiny, -math.inf, where(size < math.inf, large + small, size))
    high, (y_high, y_low) = floats.halves(large + small)[0], floats.halves(y)
    rest = y_low * high + y * (large - high + small)
    result = exponentials.exp_of_sum(y * rough, y_high * high, rest)
    result = where((size == 1) & (abs(y) == math.inf), 1, result)

    # From this size on all floats are whole. Up to twice that, the last bit says which are odd.
    whole = 2.0 ** int(info(y).nmant)
    rounded = where(abs(y) < whole, abs(y) + whole, abs(y))
    is_fraction = (abs(y) < whole) & (rounded - whole != abs(y))
    parity = floats.shift_left(bits(rounded), info(y).bits - 1)
    result = floats.flipped(result, where(is_fraction | (abs(y) >= 2 * whole), 0, parity & bits(x)))
    result = where(is_fraction & (x < 0) & (x > -math.inf), math.nan, result)
    return where((y == 0) | (x == 1), 1, result)


def cbrt(x: Value) -> Number:
    size = abs(x)
    root = exponentials.exp(log(size) * (1 / 3))
    root -= (root - size / (root * root)) * (1 / 3)
    return where((size < info(x).tiny) | (size == math.inf), x, floats.copysign(root, x))
