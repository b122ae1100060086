"""A sum that may be long, in two forms, of which the compiler keeps the one for its target."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from iree.jax.compiler.legalize.long_sums import LONG_SUM_CALL
from iree.jax.lowering.jax_ir import custom_call
from iree.jax.lowering.primitives.registry import at_most

long_sum_p = core.Primitive("iree_jax_long_sum")
long_sum_p.def_abstract_eval(lambda plain, _: plain)


def long_sum(
    length: Any, limit: int, at_once: Callable[[], Array], in_blocks: Callable[[], Array]
) -> Array:
    """Up to `limit` terms need no blocks. For a symbolic length, the module chooses."""
    if at_most(length, limit):
        return at_once()
    if at_most(limit + 1, length):
        careful = in_blocks()
    else:
        careful = jax.lax.cond(jnp.int32(length) <= limit, at_once, in_blocks)
    result: Array = long_sum_p.bind(at_once(), careful)
    return result


def lower(ctx: Any, *forms: Any) -> Any:
    return custom_call(ctx, LONG_SUM_CALL, list(forms), {})
