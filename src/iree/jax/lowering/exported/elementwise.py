"""Constants, conversions, and operations on each element."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.lowering.exported import sizes
from iree.jax.lowering.exported.table import Table, require
from iree.jax.lowering.primitives.registry import is_complex, is_float

operation = Table()

_NAMED_ALIKE = {
    "stablehlo": "abs atan2 cbrt ceil clamp complex exp2 floor is_finite log logistic rsqrt select "
    "shift_left shift_right_arithmetic shift_right_logical sign sqrt tan tanh",
    "chlo": "acos acosh asin asinh atan atanh cosh erf erf_inv erfc sinh square",
}
_STABLEHLO: dict[str, Callable[..., Any]] = {
    "add": lambda x, y: (lax.bitwise_or if x.dtype == np.bool_ else lax.add)(x, y),
    "and": lax.bitwise_and,
    "cosine": lax.cos,
    "count_leading_zeros": lax.clz,
    "divide": lax.div,
    "exponential": lax.exp,
    "exponential_minus_one": lax.expm1,
    "imag": jnp.imag,
    "log2": jnp.log2,
    "log_plus_one": lax.log1p,
    "maximum": lax.max,
    "minimum": lax.min,
    "multiply": lambda x, y: (lax.bitwise_and if x.dtype == np.bool_ else lax.mul)(x, y),
    "negate": lax.neg,
    "not": lax.bitwise_not,
    "or": lax.bitwise_or,
    "popcnt": lax.population_count,
    "power": lax.pow,
    "real": jnp.real,
    "remainder": lax.rem,
    "round_nearest_afz": lambda x: lax.round(x, lax.RoundingMethod.AWAY_FROM_ZERO),
    "round_nearest_even": lambda x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),
    "sine": lax.sin,
    "subtract": lax.sub,
    "xor": lax.bitwise_xor,
}
operation.update({f"stablehlo.{name}": function for name, function in _STABLEHLO.items()})
for _dialect, _names in _NAMED_ALIKE.items():
    operation.update({f"{_dialect}.{name}": getattr(lax, name) for name in _names.split()})

_TOTAL_ORDER: dict[str, Callable[..., Any]] = {
    "EQ": lax.eq_to_p.bind,
    "NE": lambda x, y: ~lax.eq_to_p.bind(x, y),
    "LT": lax.lt_to_p.bind,
    "LE": lax.le_to_p.bind,
    "GT": lambda x, y: lax.lt_to_p.bind(y, x),
    "GE": lambda x, y: lax.le_to_p.bind(y, x),
}


@operation("stablehlo.compare")
def _compare(x: Array, y: Array, *, comparison_direction: str, compare_type: str = "") -> Any:
    if compare_type == "TOTALORDER":
        return _TOTAL_ORDER[comparison_direction](x, y)
    return getattr(lax, comparison_direction.lower())(x, y)


@operation("stablehlo.constant")
def _constant(*, value: Any) -> Any:
    require(isinstance(value, np.ndarray), "data outside the module")
    if value.size > 1 and not any(value.strides) and sizes.items_of(value) is None:
        return lax.broadcast(value.flat[0], value.shape)
    return value


@operation("stablehlo.convert")
def _convert(x: Any, *, result: Any) -> Any:
    # JAX would convert a known number with NumPy, which does not saturate.
    is_known = isinstance(x, np.ndarray) and not x.ndim
    if is_known and is_float(x) and jnp.issubdtype(result.dtype, np.integer):
        x = lax.optimization_barrier(x)
    x = lax.real(x) if is_complex(x) and not is_complex(result) and result.dtype != np.bool_ else x
    return lax.convert_element_type(x, result.dtype)


@operation("stablehlo.bitcast_convert")
def _bitcast(x: Array, *, result: Any) -> Array:
    return lax.bitcast_convert_type(x, result.dtype)


@operation("stablehlo.reduce_precision")
def _reduce_precision(x: Array, *, exponent_bits: int, mantissa_bits: int) -> Any:
    return lax.reduce_precision(x, exponent_bits, mantissa_bits)


@operation("stablehlo.rng_bit_generator")
def _random_bits(state: Array, *, rng_algorithm: str, result: Any) -> Any:
    algorithm = lax.RandomAlgorithm[f"RNG_{rng_algorithm}"]
    return lax.rng_bit_generator(state, result.shape, result.dtype, algorithm)
