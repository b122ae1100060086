"""Gives each pad that IREE runs a buffer of its own to fill."""

from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.copies import opaque_copy


def separate(module: ir.Module) -> None:
    """IREE fills one buffer for pads with the same computed value, and writes them all into it."""
    for pad in ops.find(module.operation, "stablehlo.pad"):
        if not ops.is_splat(pad.operands[1]):
            with ir.InsertionPoint(pad), pad.location:
                pad.operands[1] = opaque_copy(pad.operands[1])
