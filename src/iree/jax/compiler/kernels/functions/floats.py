"""Tools for working on the bits and the rounding errors of floats."""

from typing import Any, TypeVar

import numpy as np

from iree.jax.compiler.kernels import values
from iree.jax.compiler.kernels.values import Number, Value

# A number as the sum of two floats, of which the second holds what the first rounded away.
T = TypeVar("T")
Pair = tuple[T, T]


def info(x: Value) -> np.finfo[Any]:
    return np.finfo(np.dtype(x.dtype))


def is_double(x: Value) -> bool:
    return bool(x.dtype == np.float64)


def bits(x: Value) -> Value:
    return values.bitcast(x, np.dtype(f"u{np.dtype(x.dtype).itemsize}"))


def from_bits(x: Value) -> Value:
    return values.bitcast(x, np.dtype(f"f{np.dtype(x.dtype).itemsize}"))


def shift_left(x: Value, places: Number) -> Value:
    return values.apply("shift_left", x, values.like(x, places))


def shift_right(x: Value, places: Number) -> Value:
    return values.apply("shift_right_logical", x, values.like(x, places))


def sign_bit(x: Value) -> int:
    return 1 << 8 * np.dtype(x.dtype).itemsize - 1


def flipped(x: Value, signs: Value) -> Value:
    """Negated where the first bit of an integer is set."""
    return from_bits(bits(x) ^ signs & sign_bit(x))


def copysign(size: Value, sign: Value) -> Value:
    return from_bits(bits(size) & (sign_bit(size) - 1) | bits(sign) & sign_bit(size))


def next_after(x: Value, y: Value) -> Number:
    """It compares the bits, since a CPU may take subnormal numbers for zero."""
    size, goal = (bits(number) & sign_bit(x) - 1 for number in (x, y))
    shrinks = (size > goal) | ((bits(x) ^ bits(y)) >= sign_bit(x))
    stepped = values.where(shrinks, bits(x) - 1, bits(x) + 1)
    from_zero = bits(y) & sign_bit(x) | values.minimum(goal, 1)
    moved = values.where(size == 0, from_zero, values.where(bits(x) == bits(y), bits(y), stepped))
    return values.where((x == x) & (y == y), from_bits(moved), np.nan)


def at_most(x: Value, limit: float) -> Number:
    """It keeps a NaN. On x86 this is one instruction, and `minimum` is three."""
    return values.where(x > limit, limit, x)


def at_least(x: Value, limit: float) -> Number:
    return values.where(x < limit, limit, x)


def rounder(x: Value) -> float:
    """A sum of this and a small number is rounded to a whole one, which its last bits hold."""
    return 1.5 * 2.0 ** int(info(x).nmant)


def halves(x: Value) -> Pair[Value]:
    """Two parts. The first has half of the digits, so its product with another part is exact."""
    high = from_bits(bits(x) & 2 * sign_bit(x) - (1 << (info(x).nmant + 2) // 2))
    return high, x - high


def exact_sum(a: Number, b: Number) -> Pair[Number]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def ordered_sum(large: Number, small: Number) -> Pair[Number]:
    """A shorter `exact_sum`, if the first term is zero or has no lower exponent than the second."""
    total = large + small
    return total, (large - total) + small
