"""Copies that survive IREE's simplifications."""

from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.snippets import Snippet


def opaque_copy(value: ir.Value) -> ir.Value:
    """A copy that IREE cannot remove. It fuses with the elementwise work that computes `value`."""
    if isinstance(element := value.type.element_type, ir.ComplexType):
        part = ops.array_type(value.type.shape, element.element_type)
        parts = (opaque_copy(ops.build(f"stablehlo.{x}", part, value)) for x in ("real", "imag"))
        return ops.build("stablehlo.complex", value.type, *parts)
    if ops.is_dynamic(value):
        is_integer = isinstance(value.type.element_type, ir.IntegerType)
        other = ops.build("stablehlo.not" if is_integer else "stablehlo.negate", value.type, value)
    else:
        constants = (
            ops.build("stablehlo.constant", value.type, value=ops.filled(value.type, b))
            for b in (0, 1)
        )
        # Not one constant, which `value` might turn out to equal.
        other = ops.build("stablehlo.select", value.type, _opaque_true(), *constants)
    return ops.build("stablehlo.select", value.type, _opaque_true(), value, other)


def _opaque_true() -> ir.Value:
    bit = ir.IntegerType.get_signless(1)
    # Anywhere else, the barrier would end a batch of kernels.
    with ir.InsertionPoint.at_block_begin(ir.InsertionPoint.current.block):
        true = ops.build("arith.constant", bit, value=ir.IntegerAttr.get(bit, 1))
        # Unlike StableHLO's barrier, IREE's is never merged with another, nor are two copies.
        hidden = ops.build("util.optimization_barrier", bit, true)
    text = Snippet()
    body = f"%element = arith.andi {text(hidden, hidden)} : i1"
    return text.generate(ir.RankedTensorType.get((), bit), (), body)
