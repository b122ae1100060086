"""Rules that are written in JAX, and take the place of JAX's own."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import mlir

from iree.jax.compiler import bugs
from iree.jax.errors import first_line
from iree.jax.lowering import internals

Function = TypeVar("Function", bound=Callable[..., Any])


class Unsupported(NotImplementedError):
    """A rule cannot serve these operands, for the reason in the message."""

    primitive = ""


class Rules:
    """The rules of one family of primitives, by the primitives' names."""

    def __init__(self) -> None:
        self.by_name: dict[str, internals.Rule] = {}

    def __call__(self, *names: str) -> Callable[[Function], Function]:
        """Registers `rule(*operands, **params)`, which returns an array or a sequence of them."""

        def register(rule: Function) -> Function:
            def traced(*operands: jax.Array, **params: Any) -> list[jax.Array]:
                # JAX lowers equal equations once, and would give all of them the first one's line.
                with standard_config(*operands), internals.without_traceback():
                    return jax.tree.leaves(rule(*operands, **params))

            for name in names:
                self.by_name[name] = functools.partial(_blaming, name, mlir.lower_fun(traced))
            return rule

        return register


def by_primitive(families: Iterable[Rules]) -> dict[Primitive, internals.Rule]:
    """Some primitives exist in only some releases of JAX."""
    named = ((name, rule) for family in families for name, rule in family.by_name.items())
    return {internals.primitives()[name]: x for name, x in named if name in internals.primitives()}


def _blaming(name: str, rule: internals.Rule, /, *args: Any, **params: Any) -> Any:
    """Rules use other primitives. The outermost one is the user's."""
    try:
        try:
            return rule(*args, **params)
        except internals.Inconclusive as error:
            cause = first_line(error).rstrip(".")
            raise Unsupported(f"{cause}. Add a constraint on these sizes") from None
        except (*bugs.NOT_BUGS, NotImplementedError):
            raise
        except Exception as error:
            raise Unsupported(f"a bug in iree-jax stopped it. {bugs.describe(error)}") from error
    except Unsupported as error:
        error.primitive = name
        raise


def at_most(size: Any, limit: Any) -> bool:
    """Whether a size, which may be symbolic, never exceeds the limit."""
    try:
        return bool(size <= limit)
    except internals.Inconclusive:
        return False


def standard_config(*operands: Any) -> contextlib.ExitStack:
    """The settings that our JAX code is written for, whichever the user chose."""
    stack = contextlib.ExitStack()
    stack.enter_context(jax.numpy_rank_promotion("allow"))
    stack.enter_context(jax.numpy_dtype_promotion("standard"))
    numbers = [x for x in operands if not jnp.issubdtype(x.dtype, jax.dtypes.extended)]
    if any(x.dtype.itemsize >= (16 if is_complex(x) else 8) for x in numbers):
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
    return hasattr(x, "dtype") and bool(jnp.issubdtype(x.dtype, jax.dtypes.prng_key))


def widened(x: jax.Array) -> jax.Array:
    """Floats of less than 32 bits as float32, which XLA computes them in too."""
    return x.astype(jnp.float32) if is_float(x) and x.dtype.itemsize < 4 else x
