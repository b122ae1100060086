"""Functions for which JAX's own formulas are inexact or slow on IREE."""

from typing import Any

from jax import Array

from iree.jax.lowering.math import exponential
from iree.jax.lowering.primitives.registry import Rules, is_float, stock, widened

rule = Rules()


@rule("exp2")
def _exp2(x: Array, **params: Any) -> Any:
    """JAX 0.10 takes `exp(x log 2)` in the operand's type, where 16 bits are too few."""
    if is_float(x):
        return exponential.exp2(widened(x)).astype(x.dtype)
    return stock("exp2", x, **params)


@rule("erfc")
def _erfc(x: Array, **params: Any) -> Any:
    """An exact GELU calls it, and JAX's formula is three times as long."""
    if x.dtype.itemsize <= 4:
        return exponential.erfc(widened(x)).astype(x.dtype)
    return stock("erfc", x, **params)
