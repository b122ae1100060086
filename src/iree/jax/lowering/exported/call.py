"""The rule for `call_exported`."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.export import DisabledSafetyCheck, Exported
from jax.interpreters import mlir
from jaxlib.mlir import ir

from iree.jax.lowering import internals, shardings
from iree.jax.lowering.exported import constants, reading, sizes
from iree.jax.lowering.exported.evaluation import Interpreter
from iree.jax.lowering.jax_ir import all_operations
from iree.jax.lowering.primitives.registry import Unsupported, is_key, standard_config


def lower(
    ctx: Any, *args: Any, exported: Exported, load_weight: constants.Load | None = None
) -> Any:
    """`load_weight` takes a NumPy array for a weight, and returns the tracer that stands for it."""
    if internals.PLATFORM in exported.platforms:
        # Our rules lowered it when it was saved.
        stock = internals.stock_rule(ctx.primitive)
        assert stock
        return stock(ctx, *args, exported=exported)
    try:
        return _interpret(ctx, args, exported, constants.loader(load_weight))
    except Unsupported as error:
        refusal = Unsupported(f"in the saved function `{exported.fun_name}`, {error}")
        refusal.primitive = ctx.primitive.name
        raise refusal from None


def _interpret(ctx: Any, args: Sequence[Any], exported: Exported, load: constants.Load) -> Any:
    platform = _platform_index(exported)
    if exported.ordered_effects or exported.unordered_effects:
        raise Unsupported("there are side effects")
    kept = [args[index] for index in exported.module_kept_var_idx]
    avals = [_as_data(ctx.avals_in[index]) for index in exported.module_kept_var_idx]
    # A context of its own, which takes the saved constants with it when it goes.
    with internals.new_ir_context(), ir.Location.unknown():
        module = exported.mlir_module(serialized=False)
        shardings.strip(module)
        results = (value for op in all_operations(module) for value in op.results)
        types = {value.type: value for value in results}
        held = [aval for value in types.values() if (aval := reading.type_of(value))]

    def evaluate(*operands: jax.Array) -> list[Any]:
        # It may have been saved with 64 bits on.
        with standard_config(*avals, *held):
            index = [] if platform is None else [np.array(platform, np.int32)]
            results = Interpreter(module, load).function("main")(*index, *operands)
            return list(map(sizes.as_array, results))

    return mlir.lower_fun(evaluate)(ctx.replace(avals_in=avals), *kept)


def _platform_index(exported: Exported) -> int | None:
    """Which platform's code to take, if there are several."""
    platforms = exported.platforms
    is_unchecked = DisabledSafetyCheck.platform() in exported.disabled_safety_checks
    if "cpu" not in platforms and not is_unchecked:
        raise Unsupported(f"the code is for {' and '.join(platforms)}. Save it for the CPU too")
    if len(platforms) == 1:
        return None
    return platforms.index("cpu") if "cpu" in platforms else 0


def _as_data(aval: Any) -> Any:
    """The type as the saved module sees it: a key is its data."""
    data = jax.eval_shape(jax.random.key_data, aval) if is_key(aval) else aval
    return jax.core.ShapedArray(data.shape, data.dtype)
