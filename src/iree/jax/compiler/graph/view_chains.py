"""Stores an array now and then in a long chain of views, such as slices of slices.

A kernel reads through views by recursion, and its index grows with each one.
"""

from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.ir import ops, stablehlo, table
from iree.jax.compiler.ir.table import Trait

_LINKS = (*table.named(Trait.VIEW), "stablehlo.convert", "stablehlo.pad")


def cut(module: ir.Module) -> None:
    lengths: dict[ir.Value, int] = {}
    for op in ops.find(module.operation, *_LINKS):
        length = 1 + max((lengths.get(x, 0) for x in op.operands), default=0)
        # The body of a reduction holds scalars, and no barrier.
        if length < choices.LONGEST_VIEW_CHAIN or op.parent.name == "stablehlo.reduce":
            lengths[op.result] = length
            continue
        with ir.InsertionPoint.after(op), op.location:
            stored = stablehlo.barrier(op.result)
        op.result.replace_all_uses_except(stored, stored.owner.operation)
