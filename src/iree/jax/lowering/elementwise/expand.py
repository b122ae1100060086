"""Replaces the operations of a lowered module that the table lists."""

import functools
from typing import Any

import jax
import numpy as np
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import func, stablehlo

from iree.jax.compiler import ops
from iree.jax.lowering import internals, shardings
from iree.jax.lowering.elementwise import table
from iree.jax.lowering.rules.registry import standard_config

Type = tuple[tuple[int, ...], np.dtype[Any]]

_register_passes = functools.cache(stablehlo.register_stablehlo_passes)


def expand(module: ir.Module) -> None:
    _register_passes()
    passmanager.PassManager.parse("builtin.module(func.func(chlo-legalize-to-stablehlo))").run(
        module.operation
    )
    symbols: dict[str, str] = {}
    for op in shardings.all_operations(module):
        name = op.name.removeprefix("stablehlo.")
        if name not in table.NAMES:
            continue
        if name == "compare":
            name += (
                " " + stablehlo.ComparisonDirectionAttr(op.attributes["comparison_direction"]).value
            )
        *operands, result = (_type_of(value) for value in (*op.operands, op.result))
        if text := _lowered(name, tuple(operands), result):
            if text not in symbols:
                symbols[text] = _add_functions(module, text, f"expanded{len(symbols)}", op.location)
            with ir.InsertionPoint(op), op.location:
                op.result.replace_all_uses_with(
                    func.call([op.result.type], symbols[text], op.operands)
                )
            op.erase()


def _type_of(value: Any) -> Type:
    return tuple(value.type.shape), ops.dtype_of(str(value.type.element_type))


@functools.lru_cache(maxsize=512)
def _lowered(name: str, operands: tuple[Type, ...], result: Type) -> str | None:
    function = table.replacement(name, operands[0][1], result[1])
    if function is None:
        return None
    *avals, last = (jax.core.ShapedArray(*type_) for type_ in (*operands, result))
    with standard_config(*avals, last):
        traced = jax.jit(function, keep_unused=True).trace(*avals)
        return str(internals.lower_with_rules(traced, {}))


def _add_functions(module: Any, text: str, prefix: str, location: Any) -> str:
    """Moves the functions of another module in, and returns the new name of its `main`."""
    source = ir.Module.parse(text)
    functions = [op for op in source.body.operations if op.operation.name == "func.func"]
    for function in functions:
        old = ir.StringAttr(function.attributes["sym_name"]).value
        ir.SymbolTable.replace_all_symbol_uses(old, f"{prefix}.{old}", source.operation)
        ir.SymbolTable.set_symbol_name(function, f"{prefix}.{old}")
        ir.SymbolTable.set_visibility(function, "private")
    for op in shardings.all_operations(source):
        op.location = location
    for function in functions:
        module.body.append(function)
    return f"{prefix}.main"
