"""The time of operations of StableHLO and of kernels' calls, where there is no loop IR to ask.

Times are picoseconds on one core, and polynomials if sizes are dynamic.
"""

from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.ir import contractions, ops, polynomials, table
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import calls

_UNKNOWN = polynomials.variable("?")
_ESTIMATE = "iree_jax.picoseconds"
_HANDS_ON = (*table.named(Trait.FREE | Trait.CONTROL_FLOW), "stablehlo.reshape")


def of(root: ir.Operation) -> Size:
    """The time of one pass through the operations under `root`, loops included."""
    return sum(map(of_operation, ops.find(root)))


def describe(time: Size) -> str:
    if not isinstance(time, int):
        return "a time that depends on sizes"
    if time < choices.MICROSECOND / 10:
        return "under 0.1 µs"
    return f"about {float(f'{time / choices.MICROSECOND:.2g}'):,.10g} µs"


def of_matmul(multiplications: Size, elements: Size) -> Size:
    return polynomials.apply(
        "max", multiplications * choices.MULTIPLICATION, elements * choices.STREAMED_ELEMENT
    )


def record(call: ir.Operation, time: Size) -> None:
    """Notes the time of a kernel whose writer knows it."""
    call.attributes[_ESTIMATE] = ir.StringAttr.get(polynomials.spell([time]))


def of_operation(op: ir.Operation) -> Size:
    if _ESTIMATE in op.attributes:
        return polynomials.read(op.attributes[_ESTIMATE].value)[0]
    if calls.TIME in op.attributes:
        return int(op.attributes[calls.TIME].value)
    if not op.name.startswith("stablehlo.") or not op.results or op.name in _HANDS_ON:
        return 0
    sizes = list(map(elements, (*op.operands, *op.results)))
    match op.name.removeprefix("stablehlo."):
        case "dot_general" if _UNKNOWN not in sizes:
            depth = ops.product(ops.shape(op.operands[0]), contractions.axes(op, 0).depth)
            return of_matmul(sizes[2] * depth, sum(sizes))
        case "convolution" if _UNKNOWN not in sizes:
            return of_matmul(sizes[1] * sizes[2] // (ops.shape(op.result)[-1] or 1), sum(sizes))
        case "dynamic_update_slice":
            return sizes[1] * choices.ELEMENT
        case "custom_call":
            return (
                sum(sizes[calls.updated_operands(op) : len(op.operands)])
                * choices.ELEMENT_IN_A_KERNEL
            )
        case "convolution" | "dot_general" | "reduce":
            return sum(sizes) * choices.ELEMENT
    return sum(sizes[len(op.operands) :]) * choices.ELEMENT


def elements(value: ir.Value) -> Size:
    if not isinstance(value.type, ir.RankedTensorType):
        return 1
    return _UNKNOWN if ops.is_unknown(value) else ops.size(value)
