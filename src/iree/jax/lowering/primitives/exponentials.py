"""Functions for which JAX's own formulas are inexact or slow on IREE."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from iree.jax.lowering.math import formula_call, table
from iree.jax.lowering.primitives.registry import Rules, is_float, stock

rule = Rules()


@rule("exp2")
def _exp2(x: Array, **params: Any) -> Any:
    """JAX 0.10 takes `exp(x log 2)` in the operand's type, where 16 bits are too few."""
    return lax.pow(jnp.full_like(x, 2), x) if is_float(x) else stock("exp2", x, **params)


@rule("erfc")
def _erfc(x: Array, **params: Any) -> Any:
    """JAX would expand CHLO's operation on its way to a backend."""
    if table.stays_whole("chlo.erfc", x.dtype):
        return formula_call.call("chlo.erfc", x)
    return stock("erfc", x, **params)
