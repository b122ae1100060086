"""Keeps booleans out of IREE's matrix products and convolutions."""

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import ops

_KEEP_VALUES = tuple(
    f"stablehlo.{name}"
    for name in ("broadcast_in_dim", "convert", "dynamic_reshape", "reshape", "slice", "transpose")
)


def convert_before_products(module: ir.Module) -> None:
    """IREE fuses a conversion into a product, which may then take true for -1."""
    for op in ops.find(module.operation, "stablehlo.convolution", "stablehlo.dot_general"):
        for index, operand in enumerate(op.operands):
            if _is_mask(operand):
                with ir.InsertionPoint(op), op.location:
                    op.operands[index] = ops.barrier(operand)


def _is_mask(value: ir.Value) -> bool:
    """Whether it is an array of booleans that was only converted and rearranged."""
    while ops.dtype(value) != np.bool_:
        op = ops.producer(value)
        if op is None or op.name not in _KEEP_VALUES:
            return False
        value = op.operands[0]
    return True
