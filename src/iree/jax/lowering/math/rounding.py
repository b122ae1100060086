"""Brings the values in a wide type back to those of the narrow type that it carries."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def round_to(x: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    if x.dtype.kind == "f":
        return _round_float(x, dtype)
    spare = 8 - jnp.iinfo(dtype).bits
    return x << spare >> spare


def saturate(x: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    """For what was converted from a float."""
    if x.dtype.kind == "f":
        return _round_float(x, dtype)
    return jnp.clip(x, int(jnp.iinfo(dtype).min), int(jnp.iinfo(dtype).max))


def _round_float(x: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    info = jnp.finfo(dtype)
    exponent = lax.bitcast_convert_type(x, jnp.int32) >> 23 & 0xFF
    last_place = jnp.clip(exponent, max(info.minexp + 127, 1), 254) - info.nmant
    step = lax.bitcast_convert_type(last_place << 23, jnp.float32)
    y = jnp.rint(x / step) * step

    # These types differ in which of the special values they have.
    def converted(number: float) -> Any:
        return np.float32(number).astype(dtype).astype(np.float32)

    y = jnp.where(abs(y) > np.float32(info.max), jnp.copysign(converted(np.inf), x), y)
    y = jnp.where(y == 0, jnp.where(jnp.signbit(x), converted(-0.0), converted(0.0)), y)
    return jnp.where(jnp.isnan(x) | (x < 0) & np.isnan(converted(-1)), converted(np.nan), y)
