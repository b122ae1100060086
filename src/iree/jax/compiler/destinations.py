"""Has a function write each result into a buffer that its caller passes.

Left alone, IREE returns parts of one allocation, an argument itself, or a constant. A caller that
keeps results could then neither free nor overwrite one of them.
"""

from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler import ops
from iree.jax.compiler.copies import opaque_copy

_ELEMENTWISE = frozenset(
    f"stablehlo.{name}"
    for name in (
        *("abs", "add", "and", "bitcast_convert", "ceil", "clamp", "compare", "convert", "cosine"),
        *("divide", "exponential", "exponential_minus_one", "floor", "is_finite", "log"),
        *("log_plus_one", "logistic", "maximum", "minimum", "multiply", "negate", "not", "or"),
        *("power", "remainder", "round_nearest_afz", "round_nearest_even", "rsqrt", "select"),
        *("shift_left", "shift_right_arithmetic", "shift_right_logical", "sign", "sine", "sqrt"),
        *("subtract", "tanh", "xor"),
    )
)


def share_if_safe(argument: ir.Value, result: int) -> bool:
    """Prepares a result for being written over an argument, and tells whether it may be.

    IREE does not know that the two buffers are one. So nothing may read the argument but the
    elementwise work that gives this result.
    """
    if isinstance(argument.type.element_type, ir.ComplexType):
        return False
    end = argument.owner.operations[-1].operation
    pending, seen = [argument], {argument}
    while pending:
        for use in pending.pop().uses:
            user = use.owner.operation
            if user == end and use.operand_number == result:
                continue
            if user.name not in _ELEMENTWISE or user.result.type.shape != argument.type.shape:
                return False
            if user.result not in seen:
                seen.add(user.result)
                pending.append(user.result)
    # If it came down to the argument itself, IREE would refuse to copy a buffer onto itself.
    with ir.InsertionPoint(end), end.location:
        end.operands[result] = opaque_copy(end.operands[result])
    return True


def add(function: ir.Operation, results: Sequence[int]) -> None:
    """Appends an argument for the buffer of each of these results."""
    entry = function.regions[0].blocks[0]
    attributes = [ir.DictAttr.get()] * len(entry.arguments)
    for result in results:
        entry.add_argument(ir.Type.parse("!hal.buffer"), function.location)
        number = ir.IntegerAttr.get(ir.IndexType.get(), result)
        attributes.append(ir.DictAttr.get({"iree.abi.output": number}))
    function.attributes["arg_attrs"] = ir.ArrayAttr.get(attributes)
    ops.update_type(function)
