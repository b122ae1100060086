"""For the targets whose kernels are SPIR-V: matmuls that IREE gets wrong, and what Metal lacks."""

from iree.compiler import ir

from iree.jax.compiler.ir import ops, stablehlo, table
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.toolchain import diagnostics

_COMPUTING = ("stablehlo.dot_general", *table.named(Trait.ELEMENTWISE))


def simplify_matmuls(module: ir.Module) -> None:
    """Fuses nothing into a matmul, such as the widening of a low-precision type."""
    for op in ops.find(module.operation, "stablehlo.dot_general"):
        with ir.InsertionPoint(op), op.location:
            for index, operand in enumerate(op.operands):
                op.operands[index] = stablehlo.barrier(operand)


def refuse_doubles(module: ir.Module) -> None:
    for op in ops.find(module.operation):
        elements = (getattr(x.type, "element_type", None) for x in op.results)
        if op.name in _COMPUTING and any(isinstance(x, ir.F64Type) for x in elements):
            raise diagnostics.refusal(op, ": Apple's GPUs have no float64. Use float32")
