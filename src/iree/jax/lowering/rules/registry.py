"""Rules that are written in JAX, and take the place of JAX's own."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.interpreters import mlir

from iree.jax.lowering import internals

Function = TypeVar("Function", bound=Callable[..., Any])


class Rules:
    """The rules of one family of primitives, by the primitives' names."""

    def __init__(self) -> None:
        self.by_name: dict[str, internals.Rule] = {}

    def __call__(self, *names: str) -> Callable[[Function], Function]:
        """Registers `rule(*operands, **params)`, which returns an array or a sequence of them."""

        def register(rule: Function) -> Function:
            def traced(*operands: jax.Array, **params: Any) -> list[jax.Array]:
                with standard_config(*operands):
                    return jax.tree.leaves(rule(*operands, **params))

            self.by_name |= dict.fromkeys(names, mlir.lower_fun(traced))
            return rule

        return register


def standard_config(*operands: Any) -> contextlib.ExitStack:
    """The settings that our JAX code is written for, whichever the user chose."""
    stack = contextlib.ExitStack()
    stack.enter_context(jax.numpy_rank_promotion("allow"))
    stack.enter_context(jax.numpy_dtype_promotion("standard"))
    if any(x.dtype.itemsize >= (16 if is_complex(x) else 8) for x in operands):
        stack.enter_context(jax.enable_x64(True))
    return stack


def stock(name: str, *operands: Any, **params: Any) -> Any:
    """Applies a primitive with JAX's own lowering."""
    return internals.stock_twin(name).bind(*operands, **params)


def is_complex(x: Any) -> bool:
    return bool(jnp.issubdtype(getattr(x, "dtype", x), jnp.complexfloating))


def is_float(x: Any) -> bool:
    return bool(jnp.issubdtype(getattr(x, "dtype", x), jnp.floating))


def is_key(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jax.dtypes.prng_key))


def widened(x: jax.Array) -> jax.Array:
    """Floats of less than 32 bits as float32, which XLA computes them in too."""
    return x.astype(jnp.float32) if is_float(x) and x.dtype.itemsize < 4 else x
