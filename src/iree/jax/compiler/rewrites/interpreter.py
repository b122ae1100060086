"""Guards for vmvx, whose kernels are bytecode of IREE's virtual machine."""

from iree.compiler import ir

from iree.jax.compiler import diagnostics, ops
from iree.jax.compiler.copies import opaque_copy

# The machine holds narrow integers in 32 bits, and does not wrap or extend them for these.
_NEED_WRAPPING = tuple(
    f"stablehlo.{name}"
    for name in (
        *("abs", "add", "divide", "multiply", "negate", "power", "remainder", "subtract"),
        *("count_leading_zeros", "shift_left", "shift_right_arithmetic", "shift_right_logical"),
    )
)


def guard(module: ir.Module) -> None:
    for op in ops.find(module.operation, *_NEED_WRAPPING):
        element = op.result.type.element_type
        if isinstance(element, ir.IntegerType) and element.width in (8, 16):
            raise diagnostics.refusal(op, f": vmvx miscomputes integers of {element.width} bits")
    for op in ops.find(module.operation, "stablehlo.compare"):
        x, y = op.operands
        if x == y and isinstance(x.type.element_type, ir.FloatType):
            # The machine takes every value for equal to itself, and so would find no NaN.
            with ir.InsertionPoint(op), op.location:
                op.operands[1] = opaque_copy(y)
