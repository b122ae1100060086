"""Which operations are replaced, for which types, and by what."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.compiler.ir.table import TRAITS
from iree.jax.lowering.math import complex_numbers, rounding
from iree.jax.lowering.primitives.registry import is_complex, is_float, widened

Function = Callable[..., Array]

_COMPLEX: dict[str, Function] = {
    "abs": complex_numbers.absolute,
    "atan2": complex_numbers.atan2,
    "compare EQ": complex_numbers.equal,
    "compare NE": lambda z, w: ~complex_numbers.equal(z, w),
    "cosine": complex_numbers.cos,
    "divide": complex_numbers.divide,
    "exp2": lambda z: complex_numbers.exp(complex_numbers.scaled(z, math.log(2))),
    "exponential": complex_numbers.exp,
    "exponential_minus_one": complex_numbers.expm1,
    "log": complex_numbers.log,
    "log2": lambda z: complex_numbers.scaled(complex_numbers.log(z), 1 / math.log(2)),
    "log_plus_one": complex_numbers.log1p,
    "logistic": complex_numbers.logistic,
    "multiply": complex_numbers.multiply,
    "power": complex_numbers.power,
    "rsqrt": complex_numbers.rsqrt,
    "sign": complex_numbers.sign,
    "sine": complex_numbers.sin,
    "sqrt": complex_numbers.sqrt,
    "tan": complex_numbers.tan,
    "tanh": complex_numbers.tanh,
}

_ROUNDING = {"round_to": rounding.round_to, "saturate": rounding.saturate}
NAMES = {name.split()[0] for name in (*_COMPLEX, *_ROUNDING, "convert")}


def replacement(name: str, operand: np.dtype[Any], result: np.dtype[Any]) -> Function | None:
    """What to compute in place of the StableHLO operation `name`, if anything."""
    kind, _, dtype = name.partition(" ")
    if kind in _ROUNDING:
        return lambda x: _ROUNDING[kind](x, np.dtype(dtype))
    if name == "convert":
        return _conversion(operand, result)
    return _COMPLEX.get(name) if is_complex(operand) else None


def stays_whole(name: str, dtype: np.dtype[Any]) -> bool:
    """Whether it is an operation of CHLO that the compiler has a formula for."""
    if not (name.startswith("chlo.") and name in TRAITS and is_float(dtype)):
        return False
    if name == "chlo.next_after":
        # Kernels hold narrower floats in float32, which has other neighbours.
        return dtype.itemsize >= 4
    return name != "chlo.erfc" or dtype != np.float64


def _conversion(source: np.dtype[Any], target: np.dtype[Any]) -> Function | None:
    if is_complex(target) and not is_complex(source):
        part = np.finfo(target).dtype
        return lambda x: lax.complex(x.astype(part), jnp.zeros(x.shape, part))
    if is_float(source) and target.kind in "iu":
        return functools.partial(_saturate, dtype=target)
    if source == np.float64 and target == np.float16:
        # IREE's routine for the direct way takes float16's subnormal numbers to zero.
        return lambda x: lax.optimization_barrier(x.astype(np.float32)).astype(target)
    if source.kind == "u" and source.itemsize < target.itemsize:
        return functools.partial(_widen_unsigned, dtype=target)
    return None


def _widen_unsigned(x: Array, dtype: np.dtype[Any]) -> Array:
    """IREE fuses a plain widening into a matmul, which then reads the bits as signed."""
    signed = lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))
    return (signed.astype(f"i{2 * x.dtype.itemsize}") & np.iinfo(x.dtype).max).astype(dtype)


def _saturate(x: Array, dtype: np.dtype[Any]) -> Array:
    """XLA clamps to the integer's range, and takes NaN to zero. IREE leaves both undefined."""
    x, info = _widen_rounded(x), np.iinfo(dtype)
    is_high, is_low = x >= float(info.max), x <= float(info.min)
    inside = jnp.where(is_high | is_low | (x != x), 0, x).astype(dtype)
    return jnp.where(is_high, dtype.type(info.max), jnp.where(is_low, dtype.type(info.min), inside))


def _widen_rounded(x: Array) -> Array:
    """A plain widening would let IREE skip the rounding to bfloat16 before it."""
    if x.dtype != jnp.bfloat16:
        return widened(x)
    bits = lax.bitcast_convert_type(x, np.int16).astype(np.int32)
    return lax.bitcast_convert_type(bits << 16, np.float32)
