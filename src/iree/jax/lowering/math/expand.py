"""Replaces the operations of a lowered module that the table lists."""

import functools
from typing import Any

import jax
import numpy as np
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import func, stablehlo

from iree.jax.compiler.ir import ops
from iree.jax.lowering import internals
from iree.jax.lowering.jax_ir import all_operations, call_target, replace
from iree.jax.lowering.math import formula_call, table
from iree.jax.lowering.primitives.registry import standard_config

Type = tuple[tuple[int, ...], np.dtype[Any]]

_register_passes = functools.cache(stablehlo.register_stablehlo_passes)


def expand(module: ir.Module) -> None:
    for op in filter(_stays_whole, all_operations(module)):
        _hide(op)
    _register_passes()
    pipeline = "builtin.module(func.func(chlo-legalize-to-stablehlo))"
    passes = passmanager.PassManager.parse(pipeline)
    passes.enable_verifier(False)
    passes.run(module.operation)
    # The replacements join the module last, so that nothing in them is replaced.
    replacements: dict[str, tuple[str, Any]] = {}
    _call_replacements(module, replacements)
    for text, (prefix, location) in replacements.items():
        _add_functions(module, text, prefix, location)


def _name_of(op: Any) -> str:
    """On their way to a backend, some of CHLO's operations are wrapped in composites."""
    is_composite = op.name == "stablehlo.composite"
    return str(op.attributes["name"].value if is_composite else call_target(op) or op.name)


def _stays_whole(op: Any) -> bool:
    name = _name_of(op)
    return name.startswith("chlo.") and table.stays_whole(name, _type_of(op.results[0])[1])


def _hide(op: Any) -> None:
    """Replaces an operation by a custom call, which the expansion of CHLO leaves alone."""
    with ir.InsertionPoint(op), op.location:
        call = stablehlo.CustomCallOp([op.result.type], list(op.operands), _name_of(op))
    replace(op, call.result)


def _call_replacements(module: ir.Module, used: dict[str, tuple[str, Any]]) -> None:
    for op in all_operations(module):
        name = _name_of(op)
        name = name.removeprefix("stablehlo.") if name.startswith("stablehlo.") else ""
        if name.partition(" ")[0] not in table.NAMES:
            continue
        if name == "compare":
            direction = stablehlo.ComparisonDirectionAttr(op.attributes["comparison_direction"])
            name += f" {direction.value}"
        *operands, result = (_type_of(value) for value in (*op.operands, op.result))
        if text := _lowered(name, tuple(operands), result):
            prefix, _ = used.setdefault(text, (f"expanded{len(used)}", op.location))
            with ir.InsertionPoint(op), op.location:
                sizes = [
                    stablehlo.get_dimension_size(op.operands[0], axis)
                    for axis, size in enumerate(result[0])
                    if size < 0
                ]
                if sizes and "@main(%arg0: tensor<i64>" in text:
                    wide = ir.RankedTensorType.get([], ir.IntegerType.get_signless(64))
                    sizes = [stablehlo.convert(wide, size) for size in sizes]
                call = func.call([op.result.type], f"{prefix}.main", [*sizes, *op.operands])
            replace(op, call)


def _type_of(value: Any) -> Type:
    return tuple(value.type.shape), ops.dtype_of(str(value.type.element_type))


@functools.lru_cache(maxsize=512)
def _lowered(name: str, operands: tuple[Type, ...], result: Type) -> str | None:
    function = table.replacement(name, operands[0][1], result[1])
    if function is None:
        return None
    # All have one shape. JAX passes its dynamic sizes first, in the order of their names.
    shape = jax.export.symbolic_shape(
        ", ".join(f"n{axis:02}" if size < 0 else str(size) for axis, size in enumerate(result[0]))
    )
    *avals, last = (jax.core.ShapedArray(shape, dtype) for _, dtype in (*operands, result))
    with standard_config(*avals, last):
        traced = jax.jit(function, keep_unused=True).trace(*avals)
        return str(internals.lower_with_rules(traced, {formula_call.formula_p: formula_call.lower}))


def _add_functions(module: Any, text: str, prefix: str, location: Any) -> None:
    """Moves the functions of another module in, with a prefix to their names."""
    source = ir.Module.parse(text)
    functions = [op for op in source.body.operations if op.operation.name == "func.func"]
    for function in functions:
        old = ir.StringAttr(function.attributes["sym_name"]).value
        ir.SymbolTable.replace_all_symbol_uses(old, f"{prefix}.{old}", source.operation)
        ir.SymbolTable.set_symbol_name(function, f"{prefix}.{old}")
        ir.SymbolTable.set_visibility(function, "private")
    for op in all_operations(source):
        op.location = location
    for function in functions:
        module.body.append(function)
