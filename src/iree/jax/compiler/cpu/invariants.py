"""Computes before a loop what each of its turns would compute alike."""

from iree.compiler import ir

from iree.jax.compiler import ops
from iree.jax.compiler.rewrites.control_flow import WHILE

# An update is worth more in place, and the others may have effects.
_STAYS = ("stablehlo.custom_call", "stablehlo.dynamic_update_slice", "stablehlo.return")


def hoist(module: ir.Module) -> None:
    for loop in ops.find(module.operation, WHILE):
        blocks = [region.blocks[0] for region in loop.regions]
        for op in (op.operation for block in blocks for op in list(block.operations)):
            is_pure = op.name.startswith("stablehlo.") and op.name not in _STAYS and not op.regions
            if is_pure and not any(ops.home(value) in blocks for value in op.operands):
                op.move_before(loop)
