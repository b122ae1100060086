"""Keeps booleans out of IREE's matmuls and convolutions."""

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops, table
from iree.jax.compiler.ir.table import Trait

_KEEP_VALUES = (*table.named(Trait.VIEW), "stablehlo.convert", "stablehlo.dynamic_reshape")


def convert_before_matmuls(module: ir.Module) -> None:
    """IREE fuses a conversion into a matmul, which may then take true for -1."""
    for op in ops.find(module.operation, *table.named(Trait.CONTRACTION)):
        for index, operand in enumerate(op.operands):
            if _is_mask(operand):
                with ir.InsertionPoint(op), op.location:
                    op.operands[index] = ops.barrier(operand)


def _is_mask(value: ir.Value) -> bool:
    """Whether it is an array of booleans that was only converted and rearranged."""
    while ops.dtype(value) != np.bool_:
        op = ops.producer(value)
        if op is None or op.name not in _KEEP_VALUES or not op.operands:
            return False
        value = op.operands[0]
    return True
