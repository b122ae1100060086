"""What becomes of calls into Python: imports of the module, or for Equinox's errors, checks."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.export import is_symbolic_dim
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from iree.jax.compiler.link.checks import RAISE_CALL
from iree.jax.compiler.link.imports import IMPORT_CALL
from iree.jax.format import checks
from iree.jax.format.callbacks import Print
from iree.jax.lowering import internals, prints
from iree.jax.lowering.jax_ir import custom_call

# `error_if` calls the first with the message's index, and then, in case that went unheard, the
# second with its results and the index.
_FIRST_CALL, _SECOND_CALL = "raises", "tpu_msg"
# The results of these callbacks only put the updates of a progress bar in order.
_PROGRESS_METERS = "diffrax._progress_meter"


@dataclass(frozen=True, eq=False)
class Callback:
    """A call of the user's function. `arguments` rebuilds its args and kwargs from the operands."""

    function: Callable[..., Any]
    arguments: Callable[[Sequence[Any]], tuple[Sequence[Any], Mapping[str, Any]]]
    operands: Sequence[Any]
    results: Sequence[Any]

    @property
    def is_required(self) -> bool:
        return bool(self.results) and getattr(self.function, "__module__", "") != _PROGRESS_METERS


def rules(found: list[Callback | Print]) -> dict[Any, internals.Rule]:
    """They add what they lower to `found`, and their custom calls have its index there."""

    def call(ctx: Any, entry: Callback | Print, operands: Sequence[Any]) -> Any:
        found.append(entry)
        # Imports are called in the order of the program, so they need no token.
        ctx.set_tokens_out(ctx.tokens_in)
        sizes = (str(n) for aval in ctx.avals_out for n in aval.shape if is_symbolic_dim(n))
        attributes = {
            "index": mlir.i64_attr(len(found) - 1),
            "sizes": ir.ArrayAttr.get(list(map(ir.StringAttr.get, sizes))),
            "has_side_effect": ir.BoolAttr.get(True),
        }
        return custom_call(ctx, IMPORT_CALL, operands, attributes)

    def lower_callback(ctx: Any, *operands: Any, callback: Any, **_: Any) -> Any:
        function, arguments = internals.open_callback(callback)
        if getattr(function, "__module__", None) == "equinox._errors":
            if function.__name__ == _FIRST_CALL:
                return _raise(ctx, function, *operands)
            if function.__name__ == _SECOND_CALL:
                return operands[:-1]
        return call(ctx, Callback(function, arguments, ctx.avals_in, ctx.avals_out), operands)

    def lower_print(ctx: Any, *operands: Any, **params: Any) -> Any:
        entries: list[Print] = []

        def fields(*tracers: jax.Array) -> list[jax.Array]:
            entry, arrays = prints.read(tracers, **params)
            entries.append(entry)
            return arrays

        types = [x.update(weak_type=False) for x in jax.make_jaxpr(fields)(*ctx.avals_in).out_avals]
        arrays = mlir.lower_fun(fields)(ctx.replace(avals_out=types), *operands)
        return call(ctx, entries[0], arrays)

    by_name = dict.fromkeys(("debug_callback", "io_callback", "pure_callback"), lower_callback)
    named = (*by_name.items(), ("debug_print", lower_print))
    return {internals.primitives()[name]: rule for name, rule in named}


def _raise(ctx: Any, function: Callable[..., Any], index: Any) -> Any:
    messages = inspect.getclosurevars(function).nonlocals["msgs"]
    listing = ir.ArrayAttr.get([ir.StringAttr.get(checks.assertion(str(x))) for x in messages])
    index = stablehlo.convert(ir.RankedTensorType.get([], ir.IntegerType.get_signless(32)), index)
    return custom_call(ctx, RAISE_CALL, [index], {"messages": listing})
