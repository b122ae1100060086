"""Mends products with converted booleans, where IREE's answer is not XLA's."""

from collections.abc import Container

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import globals as globals_
from iree.jax.compiler.ir import ops, stablehlo, table
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.unit import Unit

_KEEP_VALUES = (*table.named(Trait.VIEW), "stablehlo.convert", "stablehlo.dynamic_reshape")

_MULTIPLY = "stablehlo.multiply"
# JAX 0.12 makes a constant of more bytes an argument.
_LARGEST_EMBEDDED = 2**10


def convert_before_matmuls(module: ir.Module) -> None:
    """Stores converted booleans before a matmul or a convolution reads them.

    IREE would fuse the conversion into the matmul, which may then take true for -1.
    """
    for op in ops.find(module.operation, *table.named(Trait.CONTRACTION)):
        for index, operand in enumerate(op.operands):
            if _is_mask(operand):
                with ir.InsertionPoint(op), op.location:
                    op.operands[index] = stablehlo.barrier(operand)


def _is_mask(value: ir.Value) -> bool:
    """Whether it is an array of booleans that was only converted and rearranged."""
    while ops.dtype(value) != np.bool_:
        op = ops.producer(value)
        if op is None or op.name not in _KEEP_VALUES or not op.operands:
            return False
        value = op.operands[0]
    return True


def multiply_as_xla_does(unit: Unit) -> None:
    """Makes NaN times a converted false 0 exactly where XLA does.

    XLA takes a product with converted booleans for a choice. It does not if they are broadcast
    after the conversion, or if it has folded them into a constant. IREE always does.
    """
    mutable = unit.mutable
    for convert in ops.find(unit.module.operation, "stablehlo.convert"):
        mask, numbers = convert.operands[0], convert.result
        is_float = isinstance(numbers.type.element_type, ir.FloatType)
        if not is_float or ops.dtype(mask) != np.bool_:
            continue
        for user in {user.results[0]: user for user in ops.users(numbers) if user.results}.values():
            with ir.InsertionPoint(user), user.location:
                if user.name == _MULTIPLY and is_folded(mask, mutable):
                    index = int(user.operands[0] != numbers)
                    user.operands[index] = _or_zero(mask, _filled(numbers, 1))
                elif user.name == _MULTIPLY:
                    ops.replace(user, _or_zero(mask, user.operands[user.operands[0] == numbers]))
                elif user.name == "stablehlo.broadcast_in_dim":
                    user.operands[0] = _or_zero(mask, _filled(numbers, 1))


def is_folded(value: ir.Value, mutable: Container[str]) -> bool:
    """Whether it follows from constants that every JAX gives XLA as such. An iota is not one."""
    pending, seen = [value], {value}
    while pending:
        op = ops.producer(x := pending.pop())
        if op is None or op.regions or ops.is_dynamic(x):
            return False
        is_fixed = op.name == globals_.LOAD and globals_.symbol_of(op) not in mutable
        if is_fixed or op.name == "stablehlo.constant":
            if not ops.is_splat(x) and ops.size(x) * ops.dtype(x).itemsize > _LARGEST_EMBEDDED:
                return False
        elif not op.operands:
            return False
        pending += set(op.operands) - seen
        seen.update(op.operands)
    return True


def _or_zero(mask: ir.Value, array: ir.Value) -> ir.Value:
    return ops.build("stablehlo.select", array.type, mask, array, _filled(array, 0))


def _filled(model: ir.Value, number: float) -> ir.Value:
    return stablehlo.broadcast(
        stablehlo.splat(ops.reshaped_type(model, []), number), ops.shape_of(model), []
    )
