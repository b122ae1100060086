"""Prevents the fusions that IREE gets wrong for the targets whose kernels are SPIR-V."""

from iree.compiler import ir

from iree.jax.compiler.ir import ops, stablehlo


def simplify_matmuls(module: ir.Module) -> None:
    """Fuses nothing into a matmul, such as the widening of a low-precision type."""
    for op in ops.find(module.operation, "stablehlo.dot_general"):
        with ir.InsertionPoint(op), op.location:
            for index, operand in enumerate(op.operands):
                op.operands[index] = stablehlo.barrier(operand)


def end_at_reductions(module: ir.Module) -> None:
    """Stores each reduction's result, so that nothing after it joins its shader.

    A shader that reduces, and then writes a transposed array, leaves parts of that wrong.
    """
    for op in ops.find(module.operation, "stablehlo.reduce"):
        with ir.InsertionPoint.after(op), op.location:
            for result in (x for x in op.results if x.type.rank):
                held = stablehlo.barrier(result)
                result.replace_all_uses_except(held, held.owner.operation)
