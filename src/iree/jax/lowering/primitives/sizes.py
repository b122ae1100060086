"""Sizes as numbers. A symbolic one is computed exactly, and a call fails if it does not fit."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import mlir
from jaxlib.mlir import ir

from iree.jax.compiler.link.size_values import REQUIRE_CALL, SIZE_CALL
from iree.jax.lowering import internals
from iree.jax.lowering.jax_ir import custom_call
from iree.jax.lowering.primitives.registry import Unsupported

int32_size_p = core.Primitive("iree_jax_int32_size")
int32_size_p.def_abstract_eval(lambda *, dim: jax.core.ShapedArray((), np.int32))
# For `jax.export`. Our own exports use `rules`.
mlir.register_lowering(int32_size_p, mlir.lower_fun(lambda *, dim: [jnp.int32(dim)]))


def as_int32(size: Any) -> Any:
    """A size, for a rule whose indices are int32."""
    if jax.export.is_symbolic_dim(size):
        return int32_size_p.bind(dim=size)
    if size > np.iinfo(np.int32).max:
        raise Unsupported(f"it needs indices up to {size}, and ours have 32 bits")
    return np.int32(size)


def doublings(size: Any) -> Any:
    """How often 1 must be doubled to reach a size, as an int32."""
    if jax.export.is_symbolic_dim(size):
        return 32 - jax.lax.clz(as_int32(jax.core.max_dim(size - 1, 0)))
    return np.int32(max(size - 1, 0).bit_length())


def rules() -> dict[core.Primitive, internals.Rule]:
    as_values = dict.fromkeys((int32_size_p, internals.primitives()["dim_as_value"]), _lower)
    return as_values | {jax.lax.reshape_p: _reshape}


def _reshape(ctx: Any, *operands: Any, **params: Any) -> Any:
    """JAX leaves it to the call to check that a reshape keeps the number of elements."""
    old, new = ctx.avals_in[0].shape, ctx.avals_out[0].shape
    if (excess := math.prod(old) - math.prod(new)) != 0:
        message = f"At these sizes, an array of shape {old} cannot be reshaped to {new}."
        attributes = {"size": str(excess), "message": message}
        texts = {name: ir.StringAttr.get(text) for name, text in attributes.items()}
        effect = {"has_side_effect": ir.BoolAttr.get(True)}
        custom_call(ctx.replace(avals_out=[]), REQUIRE_CALL, [], texts | effect)
    stock = internals.stock_rule(ctx.primitive)
    assert stock
    return stock(ctx, *operands, **params)


def _lower(ctx: Any, *, dim: Any) -> Any:
    # JAX's own code is not used, but it refuses variables that the arguments do not have.
    internals.sizes_as_array(ctx, [dim])
    return custom_call(ctx, SIZE_CALL, [], {"size": ir.StringAttr.get(str(dim))})
