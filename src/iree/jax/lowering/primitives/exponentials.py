"""Functions for which JAX's own formulas are inexact or slow on IREE."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from iree.jax.lowering import internals
from iree.jax.lowering.jax_ir import custom_call
from iree.jax.lowering.math import table
from iree.jax.lowering.primitives.registry import Rules, is_float, stock

rule = Rules()


@rule("exp2")
def _exp2(x: Array, **params: Any) -> Any:
    """JAX 0.10 takes `exp(x log 2)` in the operand's type, where 16 bits are too few."""
    return lax.pow(jnp.full_like(x, 2), x) if is_float(x) else stock("exp2", x, **params)


def _lower_erfc(ctx: Any, x: Any) -> Any:
    """JAX would expand CHLO's operation on its way to a backend."""
    if table.stays_whole("chlo.erfc", ctx.avals_in[0].dtype):
        return custom_call(ctx, "chlo.erfc", [x], {})
    own = internals.stock_rule(lax.erfc_p)
    assert own
    return own(ctx, x)


rule.by_name["erfc"] = _lower_erfc
