"""Tools for working on the bits and the rounding errors of float32 and float64."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# A number as the sum of two floats, of which the second holds what the first rounded away.
Pair = tuple[Array, Array]


def is_double(x: Array) -> bool:
    return bool(x.dtype == np.float64)


def bits_of(x: Array) -> Array:
    return lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """The constant term comes first."""
    result = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def power_of_two(exponent: Array, dtype: Any) -> Array:
    """For exponents of normal numbers."""
    info = np.finfo(dtype)
    biased = exponent.astype(f"i{info.dtype.itemsize}") + (info.maxexp - 1)
    return lax.bitcast_convert_type(biased << info.nmant, dtype)


def exponent_of(x: Array) -> Array:
    """The floor of log2(x), for positive normal numbers."""
    info = np.finfo(x.dtype)
    return (bits_of(x) >> info.nmant).astype(np.int32) - (info.maxexp - 1)


def halves(x: Array) -> Pair:
    """Two parts that are short enough for their products to be exact."""
    dropped = (np.finfo(x.dtype).nmant + 2) // 2
    high = lax.bitcast_convert_type(bits_of(x) >> dropped << dropped, x.dtype)
    return high, x - high


def exact_sum(a: Array, b: Array) -> Pair:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def exact_product(a: Array, b: Array) -> Pair:
    """From exact partial products, so it holds whether or not they are fused into additions."""
    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    middle, middle_error = exact_sum(a_high * b_low, a_low * b_high)
    total, error = exact_sum(a_high * b_high, middle)
    return total, error + (middle_error + a_low * b_low)


def remainder(x: Array, y: Array) -> Array:
    """C's exact fmod for float64: long division of the mantissas, ten bits an iteration."""
    is_valid = jnp.isfinite(x) & (y == y) & (y != 0)
    divides = is_valid & (abs(x) >= abs(y))
    top, bottom = (jnp.where(divides, abs(v), 1) for v in (x, y))
    dividend, divisor = (bits_of(v) & (2**52 - 1) | 2**52 for v in (top, bottom))

    def iteration(state: Pair) -> Pair:
        rest, places = state
        step = jnp.minimum(places, 10)
        return lax.rem(rest << step, divisor), places - step

    start = lax.rem(dividend, divisor), (exponent_of(top) - exponent_of(bottom)).astype(np.int64)
    rest, _ = lax.while_loop(lambda state: (state[1] > 0).any(), iteration, start)
    size = rest.astype(x.dtype) * 2.0**-52 * power_of_two(exponent_of(bottom), x.dtype)
    return jnp.where(divides, jnp.copysign(size, x), jnp.where(is_valid, x, np.nan))
