"""Rewrites operations on arrays of dynamic size into linalg, tensor and flow.

IREE converts StableHLO's elementwise operations, reductions and transposes at any size, and most
of the others only at static ones.
"""

from iree.compiler import ir

from iree.jax.compiler.ir import ops, size_math
from iree.jax.compiler.ir.control_flow import BRANCHES
from iree.jax.compiler.portable.dynamic import contractions, folding, movement

_REWRITES = movement.REWRITES | contractions.REWRITES


def lower(module: ir.Module) -> None:
    if has_sizes := bool(ops.find(module.operation, "cf.assert")):
        folding.hide_empty_axes(module)
        folding.hide_equal_operands(module)
    for op in ops.find(module.operation):
        if _needs_rewrite(op):
            with ir.InsertionPoint(op), op.location:
                result = ops.signless_type(op.result.type)
                is_empty = 0 in result.shape
                value = (
                    ops.build("tensor.empty", result)
                    if is_empty
                    else _REWRITES[op.name](op, result)
                )
                ops.replace(op, ops.cast(value, op.result.type))
        elif op.name in BRANCHES and has_sizes:
            with ir.InsertionPoint(op), op.location:
                if (choice := size_math.known(op.operands[0])) is not None:
                    op.operands[0] = size_math.as_array(choice, op.operands[0].type)


def keep_sizes_across_barriers(module: ir.Module) -> None:
    """Ties each dynamic result of a barrier to its operand's sizes.

    IREE cannot tell the sizes of what comes out of a barrier, and would fail.
    """
    for barrier in ops.find(module.operation, "stablehlo.optimization_barrier"):
        for before, after in zip(barrier.operands, barrier.results, strict=True):
            if ops.is_dynamic(after):
                users = [(use.owner, use.operand_number) for use in after.uses]
                with ir.InsertionPoint.after(barrier), barrier.location:
                    sizes = [n for n in ops.shape_of(before) if not isinstance(n, int)]
                    plain = ops.signless(after)
                    tied = ops.build("flow.tensor.tie_shape", plain.type, plain, *sizes)
                    tied = ops.cast(tied, after.type)
                for user, index in users:
                    user.operands[index] = tied


def _needs_rewrite(op: ir.Operation) -> bool:
    if op.name not in _REWRITES:
        return False
    return op.name in movement.TAKE_SIZES or ops.is_dynamic(*op.operands, *op.results)
