"""Powers of two. JAX 0.10 takes `exp(x log 2)` in the operand's type, where 16 bits are too few."""

from typing import Any

from jax import Array

from iree.jax.lowering.math import exponential
from iree.jax.lowering.primitives.registry import Rules, is_float, stock, widened

rule = Rules()


@rule("exp2")
def _exp2(x: Array, **params: Any) -> Any:
    if is_float(x):
        return exponential.exp2(widened(x)).astype(x.dtype)
    return stock("exp2", x, **params)
