"""What becomes of calls into Python, in a module that has none.

Equinox raises its run-time errors from a callback, which becomes a check. Callbacks for debugging
are dropped, and all others refused.
"""

import inspect
from collections.abc import Mapping
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from iree.jax.compiler.link.checks import RAISE_CALL
from iree.jax.format import checks
from iree.jax.lowering import internals
from iree.jax.lowering.jax_ir import custom_call
from iree.jax.lowering.primitives.registry import Unsupported

# `error_if` calls the first with the message's index, and then, in case that went unheard, the
# second with its results and the index.
_FIRST_CALL, _SECOND_CALL = "raises", "tpu_msg"


def is_check(params: Mapping[str, Any]) -> bool:
    """Whether an equation with these parameters is a part of `equinox.error_if`."""
    function = internals.callback_function(params.get("callback"))
    is_equinoxs = getattr(function, "__module__", None) == "equinox._errors"
    return is_equinoxs and function.__name__ in (_FIRST_CALL, _SECOND_CALL)


def rules(dropped: set[str]) -> dict[Any, internals.Rule]:
    """They add the names of the primitives that they drop to `dropped`."""

    def drop(ctx: Any, *_: Any, **__: Any) -> list[Any]:
        dropped.add(ctx.primitive.name)
        ctx.set_tokens_out(ctx.tokens_in)
        return []

    by_name: dict[str, internals.Rule] = {
        "debug_callback": drop,
        "debug_print": drop,
        "io_callback": _refuse,
        "pure_callback": _pure_callback,
    }
    return {internals.primitives()[name]: rule for name, rule in by_name.items()}


def _refuse(ctx: Any, *_: Any, **__: Any) -> Any:
    error = Unsupported("a module cannot call back into Python")
    error.primitive = ctx.primitive.name
    raise error


def _pure_callback(ctx: Any, *operands: Any, **params: Any) -> Any:
    if not is_check(params):
        return _refuse(ctx)
    function = internals.callback_function(params["callback"])
    if function.__name__ == _SECOND_CALL:
        return operands[:-1]
    messages = inspect.getclosurevars(function).nonlocals["msgs"]
    listing = ir.ArrayAttr.get([ir.StringAttr.get(checks.assertion(str(x))) for x in messages])
    index = stablehlo.convert(
        ir.RankedTensorType.get([], ir.IntegerType.get_signless(32)), *operands
    )
    return custom_call(ctx, RAISE_CALL, [index], {"messages": listing})
