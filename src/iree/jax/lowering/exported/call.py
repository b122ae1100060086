"""The rule for `call_exported`."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.export import DisabledSafetyCheck, Exported
from jax.extend.mlir import refine_polymorphic_shapes
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo

from iree.jax.errors import first_line
from iree.jax.lowering import internals, shardings
from iree.jax.lowering.exported import constants, reading
from iree.jax.lowering.exported.evaluation import Interpreter
from iree.jax.lowering.jax_ir import all_operations
from iree.jax.lowering.primitives.registry import Unsupported, standard_config
from iree.jax.lowering.primitives.sliding import is_dynamic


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
    if is_dynamic(*ctx.avals_in):
        raise Unsupported("the sizes must be static")
    kept = [args[index] for index in exported.module_kept_var_idx]
    # As the module sees them: a key is its data.
    avals = [reading.aval_of(value) for value in kept]
    # A context of its own, which takes the saved constants with it when it goes.
    with internals.new_ir_context(), ir.Location.unknown():
        module = exported.mlir_module(serialized=False)
        shardings.strip(module)
        if exported.uses_global_constants:
            module = _specialized(module, platform, avals)
        results = (value for op in all_operations(module) for value in op.results)
        types = {value.type: value for value in results}
        held = [aval for value in types.values() if (aval := reading.aval_of(value))]

    def evaluate(*operands: jax.Array) -> list[Any]:
        # It may have been saved with 64 bits on.
        with standard_config(*avals, *held):
            return Interpreter(module, load).function("main")(*operands)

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


def _specialized(module: Any, platform: int | None, avals: Sequence[Any]) -> Any:
    """The module for one platform and for these shapes, whose assertions have held."""
    general = ir.SymbolTable(module.operation)["main"]
    ir.SymbolTable.set_symbol_name(general, "general main")
    ir.SymbolTable.set_visibility(general, "private")
    types = [ir.RankedTensorType.get(x.shape, mlir.dtype_to_ir_type(x.dtype)) for x in avals]
    main = func.FuncOp("main", (types, general.type.results), ip=ir.InsertionPoint(module.body))
    with ir.InsertionPoint(main.add_entry_block()):
        index = [] if platform is None else [mlir.ir_constant(np.int32(platform))]
        given = zip(general.type.inputs, (*index, *main.arguments), strict=True)
        operands = [x if x.type == type_ else stablehlo.convert(type_, x) for type_, x in given]
        func.return_(list(func.CallOp(general, operands).results))
    try:
        refined = refine_polymorphic_shapes(mlir.module_to_bytecode(module))
    except jax.errors.JaxRuntimeError as error:
        reason = first_line(error).rstrip(".")
        raise Unsupported(f"the shapes of this call do not fit: {reason}") from None
    return ir.Module.parse(refined)
