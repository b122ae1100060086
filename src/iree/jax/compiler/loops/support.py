"""Which of StableHLO's operations the loop IR can express, and why not."""

from iree.compiler import ir

from iree.jax.compiler.ir import ops, table, view_axes
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import elementwise, float8
from iree.jax.format.arrays import DTYPES

_ELEMENTS = {element for name, element in DTYPES.items() if not name.startswith("complex")}


def unsupported(*arrays: ir.Value) -> str | None:
    """None for arrays of known shape, with elements of types that kernels compute in."""
    for type_ in (array.type for array in arrays):
        if not isinstance(type_, ir.RankedTensorType) or not (facts := ops.facts(type_)).is_known:
            return "its size is not known"
        if facts.element not in _ELEMENTS:
            return f"its dtype is {ops.dtype_of(facts.element).name}"
        if 0 in facts.shape:
            return "it is empty"
    return None


def against_elementwise(op: ir.Operation) -> str | None:
    """Why an operation cannot be computed from the elements at the same place."""
    if op.name not in table.named(Trait.ELEMENTWISE):
        return "it is not elementwise"
    if reason := unsupported(*op.operands, op.result):
        return reason
    return None if function_name(op) else "our kernels lack it for these operands"


def function_name(op: ir.Operation) -> str | None:
    """What `kernels.elementwise` calls an elementwise operation. None if it lacks it."""
    name = op.name.partition(".")[2]
    source, target = ops.dtype(op.operands[0]), ops.dtype(op.result)
    if name == "compare":
        attributes = op.attributes
        order = str(attributes["compare_type"]) if "compare_type" in attributes else ""
        direction = str(attributes["comparison_direction"])[-3:-1]
        return f"compare {direction}" + " TOTALORDER" * ("TOTALORDER" in order)
    if name == "bitcast_convert":
        # Widening these changes the bits of some NaNs, so an array is left to be cast in memory.
        loses_bits = {source.name, target.name} & {"float16", *float8.FORMATS}
        is_alike = source.itemsize == target.itemsize and "b" not in source.kind + target.kind
        if not is_alike or (loses_bits and op.parent.name != "stablehlo.reduce"):
            return None
    return name if elementwise.function(name, source, target) else None


def is_view(op: ir.Operation) -> bool:
    """Whether each element is one of the first operand's, or follows from its index."""
    if op.name not in table.named(Trait.VIEW) or unsupported(*op.operands, op.result):
        return False
    if op.name == "stablehlo.real_dynamic_slice":
        return view_axes.of(op) is not None
    return not is_table(op)


def is_table(op: ir.Operation) -> bool:
    """Whether it is a constant whose elements differ."""
    return bool(op.name == "stablehlo.constant" and not op.attributes["value"].is_splat)
