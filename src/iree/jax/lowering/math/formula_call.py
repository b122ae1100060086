"""Applies one of the compiler's own elementwise operations from JAX."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from iree.jax.lowering.jax_ir import custom_call

formula_p = core.Primitive("iree_jax_formula")
formula_p.def_abstract_eval(lambda x, *_, **__: jax.core.ShapedArray(x.shape, x.dtype))


def call(operation: str, *operands: jax.Array) -> jax.Array:
    """`operation` is a name in the compiler's table. The operands and the result have one dtype."""
    result: jax.Array = formula_p.bind(*jnp.broadcast_arrays(*operands), operation=operation)
    return result


def lower(ctx: Any, *operands: Any, operation: str) -> Any:
    return custom_call(ctx, operation, operands, {})
