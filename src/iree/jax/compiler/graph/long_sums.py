"""Chooses between the two forms in which lowering gives a sum that may be long.

The form in blocks is for a portable module, since IREE adds term after term and so loses precision.
Our kernels sum in blocks themselves, and take that form only where it lets a CPU's threads share
one sum.
"""

from iree.compiler import ir

from iree.jax.compiler.ir import ops, shapes
from iree.jax.compiler.unit import Unit

# A custom call, whose operands are the plain form and the one in blocks.
LONG_SUM_CALL = "iree_jax.long_sum"


def choose(unit: Unit) -> None:
    for call in ops.find_calls(unit.module.operation, LONG_SUM_CALL):
        plain, blocked = call.operands
        is_plain = unit.machine and (not unit.is_for_cpu or _is_best_whole(plain.owner.operation))
        ops.replace(call, plain if is_plain else blocked)
        _erase_unused(blocked if is_plain else plain)


def _is_best_whole(op: ir.Operation) -> bool:
    """Whether blocks would not make a sum faster in our kernels."""
    # `long_matmuls` cuts these itself, without copies.
    if op.name in ("stablehlo.convolution", "stablehlo.dot_general"):
        return True
    last = shapes.last_long_axis(op.operands[0].type.shape)
    # A single row would have one thread.
    has_rows = shapes.last_long_axis(op.result.type.shape) is not None
    return has_rows and list(op.attributes["dimensions"]) == [last]


def _erase_unused(value: ir.Value) -> None:
    """Erases an unused value's operation, and all that only it needed.

    Leftovers would mislead the patterns of fusion, which count the uses of an array.
    """
    pending = {value: None}
    while pending:
        op = ops.producer(pending.popitem()[0])
        if op and op.name.startswith("stablehlo.") and not any(map(ops.is_used, op.results)):
            pending |= dict.fromkeys(ops.inputs(op))
            for result in op.results:
                pending.pop(result, None)
            op.erase()
