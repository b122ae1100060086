"""Exponentials, logarithms and powers of float32 and float64, to within a few last places."""

import math
from fractions import Fraction
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from iree.jax.compiler.kernels import exponentials
from iree.jax.lowering.math import floats
from iree.jax.lowering.math.floats import Pair, is_double, polynomial

_LN2 = 2 * sum(Fraction(1, k * 3**k) for k in range(1, 81, 2))
# (x + 2) exp(x**2) erfc(x) in powers of (x - 2) / (x + 2): a minimax fit from 0 to 10, within 2e-8.
_SCALED_ERFC = (
    *(1.0215827, -0.6871609, 0.27947152, -0.036435902, -0.021502819),
    *(0.0064352094, 0.0030429286, -0.0007263488, -0.00052916224, -4.681236e-05),
)


def _split_ln2(x: Array) -> tuple[float, float]:
    """The first part is short, so that it multiplies exactly with any exponent."""
    unit = 2 ** (40 if is_double(x) else 14)
    high = Fraction(round(_LN2 * unit), unit)
    return float(high), float(_LN2 - high)


def _reduced_expm1(x: Array, correction: Any = 0) -> tuple[Array, Array]:
    """`k` and `e`, with `exp(x + correction) = 2**k (1 + e)`."""
    limit = 800 if is_double(x) else 110
    bounded = jnp.clip(x, -limit, limit)
    k = jnp.floor(jnp.where(x == x, bounded, 0) / math.log(2) + 0.5)
    high, low = _split_ln2(x)
    r = (bounded - k * high) + (jnp.where(bounded == x, correction, 0) - k * low)
    series = [1 / math.factorial(n) for n in range(2, 15 if is_double(x) else 9)]
    return k.astype(np.int32), r + r * r * polynomial(r, series)


def _scaled(x: Array, k: Array) -> Array:
    """`x 2**k`, in two steps, because `2**k` alone may be out of range."""
    return x * floats.power_of_two(k >> 1, x.dtype) * floats.power_of_two(k - (k >> 1), x.dtype)


def exp(x: Array, correction: Any = 0) -> Array:
    k, e = _reduced_expm1(x, correction)
    return _scaled(1 + e, k)


def expm1(x: Array) -> Array:
    k, e = _reduced_expm1(x)
    power = floats.power_of_two(jnp.clip(k, -60, 60), x.dtype)
    near = jnp.where(k == 0, e, power * e + (power - 1))
    return jnp.where(x == 0, x, jnp.where(k > 60, _scaled(1 + e, k), near))


def tanh(x: Array) -> Array:
    e = expm1(2 * jnp.minimum(abs(x), 20))
    return jnp.copysign(e / (e + 2), x)


def sinh_and_cosh(x: Array) -> tuple[Array, Array]:
    e, half = expm1(abs(x)), exp(abs(x) / 2)
    sinh = jnp.where(abs(x) < 20, (e + e / (e + 1)) / 2, half * (half / 2))
    return jnp.copysign(sinh, x), sinh + 1 / (e + 1)


def exp2(x: Array) -> Array:
    whole = jnp.floor(
        jnp.clip(
            jnp.where(x == x, x, 0),
            -2 * np.finfo(x.dtype).maxexp + 8,
            2 * np.finfo(x.dtype).maxexp - 8,
        )
        + 0.5
    )
    return _scaled(exp((x - whole) * math.log(2)), whole.astype(np.int32))


def logistic(x: Array) -> Array:
    return 1 / (1 + exp(-x))


def _log_pair(x: Array) -> Pair:
    """The logarithm of a positive, finite number, to more places than one float has."""
    info = np.finfo(x.dtype)
    k = floats.exponent_of(x)
    bits = floats.bits_of(x) - (k.astype(floats.bits_of(x).dtype) << info.nmant)
    m = bits.view(x.dtype)
    k, m = (
        jnp.where(m > math.sqrt(2), k + 1, k).astype(x.dtype),
        jnp.where(m > math.sqrt(2), m / 2, m),
    )
    # log(m) = 2 atanh(s), where s = (m - 1) / (m + 1).
    below, (above, above_error) = m - 1, floats.exact_sum(m, jnp.ones_like(m))
    s = below / above
    product, product_error = floats.exact_product(s, above)
    s_error = ((below - product) - product_error - s * above_error) / above
    series = [2 / n for n in range(3, 27 if is_double(x) else 13, 2)]
    tail = s * (s * s) * polynomial(s * s, series) + 2 * s_error * (1 + s * s)
    high, low = _split_ln2(x)
    total, error = floats.exact_sum(k * high, 2 * s)
    return floats.exact_sum(total, error + (tail + k * low))


def log(x: Array) -> Array:
    result = jnp.where(x == np.inf, x, _log_pair(x)[0])
    return jnp.where(x > 0, result, jnp.where(x == 0, -np.inf, np.nan))


def log2(x: Array) -> Array:
    """Exact for powers of two."""
    whole = floats.exponent_of(x)
    is_power = x == floats.power_of_two(whole, x.dtype)
    return jnp.where(is_power & (x > 0) & (x < np.inf), whole.astype(x.dtype), log(x) / math.log(2))


def log1p(x: Array) -> Array:
    near, lost = floats.exact_sum(x, jnp.ones_like(x))
    result = log(near) + jnp.where((near > 0) & (near < np.inf), lost / near, 0)
    return jnp.where(x == 0, x, result)


def power(x: Array, y: Array) -> Array:
    magnitude = abs(x)
    high, low = _log_pair(magnitude)
    # Beyond this, the result is 0, 1 or infinite, and the product would only make a NaN.
    bounded = jnp.clip(y, -(2.0**100), 2.0**100)
    product, error = floats.exact_product(high, bounded)
    result = exp(product, error + low * bounded)
    is_extreme = (magnitude == 0) | (magnitude == np.inf)
    result = jnp.where(is_extreme, jnp.where((magnitude == 0) == (y < 0), np.inf, 0), result)
    is_whole = jnp.floor(y) == y
    is_odd = is_whole & (jnp.floor(y / 2) * 2 != y)
    result = jnp.where(jnp.signbit(x) & is_odd, -result, result)
    result = jnp.where(((x < 0) & ~is_whole & ~is_extreme) | (x != x) | (y != y), np.nan, result)
    return jnp.where((y == 0) | (x == 1), 1, result)


def cbrt(x: Array) -> Array:
    root = exp(log(abs(x)) / 3)
    root -= (root - abs(x) / (root * root)) / 3
    return jnp.where((x == 0) | jnp.isinf(x), x, jnp.copysign(root, x))


def erfc(x: Array) -> Array:
    """For float32."""
    largest = math.sqrt(-exponentials.LOWEST)
    size = jnp.where(abs(x) > largest, largest, abs(x))
    inverse = 1 / (size + 2)
    scaled = polynomial((size - 2) * inverse, _SCALED_ERFC) * inverse
    # The exponential would magnify the square's rounding error, so it is kept in two parts.
    high, low = floats.halves(size)
    square, rest = high * high, low * (size + high)
    bits = floats.bits_of(exponentials.ROUNDER - (square + rest) * (1 / math.log(2)))
    exponent = (bits - np.float32(exponentials.ROUNDER).view(np.int32)).astype(x.dtype)
    reduced = (-exponentials.LN2[0] * exponent - square) - (exponentials.LN2[1] * exponent + rest)
    tail = scaled * polynomial(reduced, exponentials.SERIES) * (bits << 23).view(x.dtype)
    return jnp.where(x < 0, 2 - tail, tail)
