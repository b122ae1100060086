"""IEEE 754's float64 in integer arithmetic, rounded to nearest even. A double is its uint64 bits.

There is no branch, and no shift by 64 or more.
"""

from typing import Any, NamedTuple

import numpy as np

from iree.jax.compiler.kernels import values
from iree.jax.compiler.kernels.functions.floats import bits, from_bits, shift_left, shift_right
from iree.jax.compiler.kernels.values import Number, Value, maximum, minimum, where

_WORD, _SIGNED, _DOUBLE = map(np.dtype, (np.uint64, np.int64, np.float64))
_SIGN, _INFINITY, _NAN, _ONE = 1 << 63, 0x7FF << 52, 0xFFF << 51, 0x3FF << 52


class _Parts(NamedTuple):
    """The magnitude is `mantissa * 2**exponent`. `sign` is 0 or 1."""

    sign: Value
    exponent: Value
    mantissa: Value


def _unpack(x: Value, dtype: np.dtype[Any] = _DOUBLE) -> _Parts:
    """With the mantissa's highest bit at place 52."""
    info = np.finfo(dtype)
    size = x & (1 << info.bits - 1) - 1
    biased = maximum(shift_right(size, info.nmant), 1)
    exponent = _signed(biased) - (info.maxexp - 1 + info.nmant)
    mantissa = size - shift_left(biased - 1, info.nmant)
    return _normalized(_Parts(shift_right(x, info.bits - 1), exponent, mantissa), 52)


def _normalized(parts: _Parts, place: int) -> _Parts:
    """Raises the mantissa's highest bit to `place`. Zero gets an exponent below all others."""
    sign, exponent, mantissa = parts
    for count in (32, 16, 8, 4, 2, 1):
        has_room = mantissa < 1 << place + 1 - count
        mantissa = where(has_room, shift_left(mantissa, count), mantissa)
        exponent = where(has_room, exponent - count, exponent)
    return _Parts(sign, where(mantissa == 0, -(2**16), exponent), mantissa)


def _pack(parts: _Parts, dtype: np.dtype[Any] = _DOUBLE) -> Value:
    """For a mantissa below 2**63. If bits have been lost, its last one is set, below two spare."""
    info, (sign, exponent, mantissa) = np.finfo(dtype), _normalized(parts, 62)
    biased, dropped = exponent + (62 + info.maxexp - 1), 62 - info.nmant
    mantissa = _shifted_out(mantissa, maximum(1 - biased, 0))
    is_odd = shift_right(mantissa, dropped) & 1
    rounded = shift_right(mantissa + is_odd + ((1 << dropped - 1) - 1), dropped)
    largest = 2 * info.maxexp - 1
    # The mantissa's highest bit adds one to the exponent.
    size = shift_left(_unsigned(minimum(maximum(biased, 1), largest) - 1), info.nmant) + rounded
    packed: Value = minimum(size, largest << info.nmant) | shift_left(sign, info.bits - 1)
    return packed


def _shifted_out(mantissa: Value, count: Value) -> Value:
    count = _unsigned(minimum(count, 63))
    kept = shift_right(mantissa, count)
    return _sticky(kept, shift_left(kept, count) != mantissa)


def _sticky(mantissa: Value, is_inexact: Value) -> Value:
    marked: Value = where(is_inexact, mantissa | 1, mantissa)
    return marked


def _signed(x: Value) -> Value:
    return values.bitcast(x, _SIGNED)


def _unsigned(x: Value) -> Value:
    return values.bitcast(x, _WORD)


def negate(x: Value) -> Number:
    return x ^ _SIGN


def absolute(x: Value) -> Number:
    return x & _SIGN - 1


def is_nan(x: Value) -> Number:
    return absolute(x) > _INFINITY


def is_infinite(x: Value) -> Number:
    return absolute(x) == _INFINITY


def rank(x: Value) -> Number:
    """An integer that is ordered as numbers are."""
    return where(x < _SIGN, _signed(x), -_signed(absolute(x)))


def add(x: Value, y: Value) -> Number:
    is_larger = absolute(x) >= absolute(y)
    x, y = where(is_larger, x, y), where(is_larger, y, x)
    a, b = _unpack(x), _unpack(y)
    large = shift_left(a.mantissa, 9)
    small = _shifted_out(shift_left(b.mantissa, 9), a.exponent - b.exponent)
    total = where(a.sign == b.sign, large + small, large - small)
    finite = _pack(_Parts(where(total == 0, a.sign & b.sign, a.sign), a.exponent - 9, total))
    return where(absolute(x) < _INFINITY, finite, where(is_nan(x) | (x == negate(y)), _NAN, x))


def multiply(x: Value, y: Value) -> Number:
    a, b = _unpack(x), _unpack(y)
    (a1, a0), (b1, b0) = ((shift_right(m, 26), m & 2**26 - 1) for m in (a.mantissa, b.mantissa))
    # The product is `high * 2**52 + low`.
    middle = a1 * b0 + a0 * b1
    low = a0 * b0 + shift_left(middle & 2**26 - 1, 26)
    high = a1 * b1 + shift_right(middle, 26)
    product = _sticky(shift_left(high, 8) + shift_right(low, 44), low & 2**44 - 1 != 0)
    finite = _pack(_Parts(a.sign ^ b.sign, a.exponent + b.exponent + 44, product))
    smaller, larger = minimum(absolute(x), absolute(y)), maximum(absolute(x), absolute(y))
    special = where(is_nan(larger) | (smaller == 0), _NAN, (x ^ y) & _SIGN | _INFINITY)
    return where(larger < _INFINITY, finite, special)


def divide(x: Value, y: Value) -> Number:
    a, b = _unpack(x), _unpack(y)
    divisor, rest, quotient = maximum(b.mantissa, 1), a.mantissa, values.like(x, 0)
    for _ in range(6):
        rest = shift_left(rest, 10)
        quotient, rest = shift_left(quotient, 10) + rest // divisor, rest % divisor
    finite = _pack(
        _Parts(a.sign ^ b.sign, a.exponent - b.exponent - 60, _sticky(quotient, rest != 0))
    )
    top, bottom, sign = absolute(x), absolute(y), (x ^ y) & _SIGN
    is_extreme = is_infinite(x) | (bottom == 0)
    quotient = where(is_extreme, sign | _INFINITY, where(is_infinite(y), sign, finite))
    return where(is_nan(x) | is_nan(y) | is_extreme & (top == bottom), _NAN, quotient)


def sqrt(x: Value) -> Number:
    """One bit of the root for each two of the mantissa."""
    _, exponent, mantissa = _unpack(x)
    is_odd = exponent & 1
    pending, exponent = shift_left(mantissa, _unsigned(is_odd) + 10), exponent - is_odd
    root = rest = values.like(x, 0)
    for _ in range(56):
        rest, pending = shift_left(rest, 2) | shift_right(pending, 62), shift_left(pending, 2)
        trial, root = shift_left(root, 2) | 1, shift_left(root, 1)
        rest, root = where(rest >= trial, rest - trial, rest), _sticky(root, rest >= trial)
    finite = _pack(_Parts(values.like(x, 0), exponent // 2 - 29, _sticky(root, rest != 0)))
    return where((absolute(x) == 0) | (x == _INFINITY), x, where(x > _INFINITY, _NAN, finite))


def reciprocal(x: Value) -> Number:
    return divide(values.like(x, _ONE), x)


def floor(x: Value) -> Number:
    places = minimum(maximum(1075 - _signed(shift_right(absolute(x), 52)), 0), 52)
    fraction = shift_left(values.like(x, 1), _unsigned(places)) - 1
    whole = where(x < _SIGN, x, x + fraction) & (fraction ^ 2**64 - 1)
    return where(absolute(x) < _ONE, where(x > _SIGN, _SIGN | _ONE, x & _SIGN), whole)


def from_integer(n: Value) -> Number:
    is_negative, wide = n < 0, _unsigned(values.convert(n, np.dtype(f"{np.dtype(n.dtype).kind}8")))
    size, zero = where(is_negative, -wide, wide), values.like(wide, 0)
    halved = shift_right(size, 63)
    mantissa = _shifted_out(size, _signed(halved))
    return _pack(_Parts(where(is_negative, 1, zero), _signed(halved), mantissa))


def to_integer(x: Value, dtype: np.dtype[Any]) -> Number:
    """Of a number that fits."""
    sign, exponent, mantissa = _unpack(x)
    up, down = (_unsigned(minimum(maximum(n, 0), 63)) for n in (exponent, -exponent))
    size = shift_right(shift_left(mantissa, up), down)
    return values.convert(where(sign == 0, size, -size), dtype)


def from_float(x: Value) -> Number:
    return _converted(values.convert(bits(x), _WORD), np.dtype(x.dtype), _DOUBLE)


def to_float(x: Value, dtype: np.dtype[Any]) -> Number:
    return from_bits(values.convert(_converted(x, _DOUBLE, dtype), np.dtype(f"u{dtype.itemsize}")))


def convert(x: Value, dtype: np.dtype[Any]) -> Number:
    """From one float to another, through a double, which holds any of them."""
    double = bits(x) if x.dtype == _DOUBLE else from_float(x)
    return from_bits(double) if dtype == _DOUBLE else to_float(double, dtype)


def _converted(x: Value, source: np.dtype[Any], target: np.dtype[Any]) -> Number:
    def as_bits(number: float, dtype: np.dtype[Any]) -> int:
        return int(np.array(number, dtype).view(f"u{dtype.itemsize}"))

    parts, size = _unpack(x, source), x & as_bits(-0.0, source) - 1
    is_finite, infinity = size < as_bits(np.inf, source), size == as_bits(np.inf, source)
    packed = _pack(parts._replace(exponent=where(infinity, 2**16, parts.exponent)), target)
    return where(is_finite | infinity, packed, as_bits(np.nan, target))
