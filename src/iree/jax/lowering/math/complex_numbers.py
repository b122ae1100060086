"""Functions of complex numbers, from those of their parts, without needless overflow."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.compiler.kernels.functions.floats import Pair, exact_sum
from iree.jax.lowering.math import formula_call


def _sin_and_cos(x: Array) -> tuple[Array, Array]:
    return lax.sin(x), lax.cos(x)


def _sinh_and_cosh(x: Array) -> tuple[Array, Array]:
    return lax.sinh(x), lax.cosh(x)


def _exact_square(x: Array) -> Pair[Array]:
    """The products of its halves are exact, so it does not matter if they are fused into sums."""
    dropped = (np.finfo(x.dtype).nmant + 2) // 2
    high = (x.view(f"i{x.dtype.itemsize}") >> dropped << dropped).view(x.dtype)
    low = x - high
    total, error = exact_sum(high * high, 2 * high * low)
    return total, error + low * low


def multiply(z: Array, w: Array) -> Array:
    return lax.complex(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


def scaled(z: Array, factor: float) -> Array:
    return lax.complex(z.real * factor, z.imag * factor)


def divide(z: Array, w: Array) -> Array:
    parts = z.real, z.imag, w.real, w.imag
    names = "iree_jax.real_quotient", "iree_jax.imaginary_quotient"
    return lax.complex(*(formula_call.call(name, *parts) for name in names))


def _sides(z: Array) -> tuple[Array, Array]:
    """The larger part's size, and the smaller one's ratio to it."""
    large, small = jnp.maximum(abs(z.real), abs(z.imag)), jnp.minimum(abs(z.real), abs(z.imag))
    is_infinite = jnp.isinf(z.real) | jnp.isinf(z.imag)
    return jnp.where(is_infinite, np.inf, large), jnp.where(
        is_infinite | (large == 0), 0, small / large
    )


def absolute(z: Array) -> Array:
    large, ratio = _sides(z)
    return large * jnp.sqrt(1 + ratio * ratio)


def sign(z: Array) -> Array:
    size = absolute(z)
    return jnp.where(size == 0, z, lax.complex(z.real / size, z.imag / size))


def equal(z: Array, w: Array) -> Array:
    return (z.real == w.real) & (z.imag == w.imag)


def _times(size: Array, unit: Array) -> Array:
    """A product in which an exact zero wins over an infinity."""
    return jnp.where(unit == 0, unit, size * unit)


def exp(z: Array) -> Array:
    size, half = lax.exp(z.real), lax.exp(z.real / 2)
    sin, cos = _sin_and_cos(jnp.where(z.real == -np.inf, 0, z.imag))
    parts = (
        jnp.where(size == np.inf, _times(half, _times(half, p)), _times(size, p))
        for p in (cos, sin)
    )
    return lax.complex(*parts)


def expm1(z: Array) -> Array:
    half_sin, cos = _sin_and_cos(z.imag / 2)[0], _sin_and_cos(z.imag)[1]
    real = lax.expm1(z.real) * cos - 2 * half_sin * half_sin
    return lax.complex(jnp.where(z.real > 1, exp(z).real - 1, real), exp(z).imag)


def _log_near_one(*terms: Pair[Array]) -> Array:
    """Half of log1p of a sum that may cancel."""
    (total, error), *rest = terms
    for high, low in rest:
        total, lost = exact_sum(total, high)
        error += lost + low
    return lax.log1p(total + error) / 2


def log(z: Array) -> Array:
    x, y, (large, ratio) = z.real, z.imag, _sides(z)
    far = lax.log(large) + lax.log1p(ratio * ratio) / 2
    minus_one = jnp.full_like(x, -1), jnp.zeros_like(x)
    near = _log_near_one(minus_one, _exact_square(x), _exact_square(y))
    return lax.complex(jnp.where((large > 0.5) & (large < 2), near, far), lax.atan2(y, x))


def log1p(z: Array) -> Array:
    x, y = z.real, z.imag
    far = log(lax.complex(1 + x, y))
    near = _log_near_one((2 * x, jnp.zeros_like(x)), _exact_square(x), _exact_square(y))
    return lax.complex(jnp.where(_sides(z)[0] < 0.5, near, far.real), far.imag)


def sqrt(z: Array) -> Array:
    (side, ratio), x, y = _sides(z), z.real, z.imag
    share = jnp.where(abs(x) == side, 1, ratio)
    large = jnp.sqrt(side) * jnp.sqrt((jnp.sqrt(1 + ratio * ratio) + share) / 2)
    small = jnp.where(jnp.isinf(y), np.inf, jnp.where(side == 0, 0, abs(y) / large / 2))
    return lax.complex(
        jnp.where(x < 0, small, large), jnp.copysign(jnp.where(x < 0, large, small), y)
    )


def rsqrt(z: Array) -> Array:
    return divide(jnp.ones_like(z), sqrt(z))


def sin(z: Array) -> Array:
    (sin, cos), (sinh, cosh) = _sin_and_cos(z.real), _sinh_and_cosh(z.imag)
    return lax.complex(_times(cosh, sin), _times(cos, sinh))


def cos(z: Array) -> Array:
    (sin, cos), (sinh, cosh) = _sin_and_cos(z.real), _sinh_and_cosh(z.imag)
    return lax.complex(cosh * cos, -jnp.where(sinh == 0, sinh, _times(sinh, sin)))


def tanh(z: Array) -> Array:
    (sinh, cosh), (sin, cos) = (
        _sinh_and_cosh(jnp.clip(z.real, -20, 20)),
        _sin_and_cos(z.imag),
    )
    denominator = sinh * sinh + cos * cos
    is_far = abs(z.real) > 20
    real = jnp.where(is_far, jnp.sign(z.real), sinh * cosh / denominator)
    decay = jnp.where(is_far, 4 * lax.exp(-2 * abs(z.real)), 1 / denominator)
    return lax.complex(real, jnp.where(decay == 0, 0, _times(decay, sin * cos)))


def tan(z: Array) -> Array:
    turned = tanh(lax.complex(-z.imag, z.real))
    return lax.complex(turned.imag, -turned.real)


def logistic(z: Array) -> Array:
    return divide(jnp.ones_like(z), 1 + exp(-z))


def power(z: Array, w: Array) -> Array:
    is_zero = equal(z, jnp.zeros_like(z))
    result = jnp.where(is_zero & (w.real > 0) & (w.imag == 0), 0, exp(multiply(w, log(z))))
    return jnp.where(equal(w, jnp.zeros_like(w)) | equal(z, jnp.ones_like(z)), 1, result)


def atan2(y: Array, x: Array) -> Array:
    point = lax.complex(x.real - y.imag, x.imag + y.real)
    angle = log(divide(point, sqrt(multiply(x, x) + multiply(y, y))))
    return lax.complex(angle.imag, -angle.real)
