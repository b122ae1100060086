"""For the targets whose kernels are SPIR-V: matmuls that IREE gets wrong."""

from iree.compiler import ir

from iree.jax.compiler.ir import ops, stablehlo


def simplify_matmuls(module: ir.Module) -> None:
    """Fuses nothing into a matmul, such as the widening of a low-precision type."""
    for op in ops.find(module.operation, "stablehlo.dot_general"):
        with ir.InsertionPoint(op), op.location:
            for index, operand in enumerate(op.operands):
                op.operands[index] = stablehlo.barrier(operand)
