"""Chooses between the two forms in which lowering gives a sum that may be long.

One adds term after term, so its rounding error grows with its length. The other sums blocks first.
"""

from iree.compiler import ir

from iree.jax.compiler.cpu import indices
from iree.jax.compiler.ir import ops
from iree.jax.compiler.unit import Unit

# A custom call, whose operands are the plain form and the one in blocks.
LONG_SUM_CALL = "iree_jax.long_sum"


def choose(unit: Unit) -> None:
    is_tuned = bool(unit.machine and unit.machine.tiles)
    for call in ops.find_calls(unit.module.operation, LONG_SUM_CALL):
        plain, blocked = call.operands
        is_plain = is_tuned and _is_summed_well(plain.owner.operation)
        ops.replace(call, plain if is_plain else blocked)
        _erase_unused(blocked if is_plain else plain)


def _is_summed_well(op: ir.Operation) -> bool:
    """Our kernels sum a row in blocks themselves, and attention's weights add up to one."""
    if op.name == "stablehlo.dot_general":
        producers = list(map(_before_converting, op.operands))
        powers = (
            ops.producer(x.operands[0]) for x in producers if x and x.name == "stablehlo.divide"
        )
        return any(x and x.name == "stablehlo.exponential" for x in powers)
    if op.name != "stablehlo.reduce":
        return False
    last = indices.last_long_axis(op.operands[0].type.shape)
    # A single row would have one thread.
    has_rows = indices.last_long_axis(op.result.type.shape) is not None
    return has_rows and list(op.attributes["dimensions"]) == [last]


def _before_converting(value: ir.Value) -> ir.Operation | None:
    op = ops.producer(value)
    return _before_converting(op.operands[0]) if op and op.name == "stablehlo.convert" else op


def _erase_unused(value: ir.Value) -> None:
    """Also what only it needed, since a pattern counts the uses of an array."""
    pending = {value: None}
    while pending:
        op = ops.producer(pending.popitem()[0])
        if op and op.name.startswith("stablehlo.") and not any(map(ops.is_used, op.results)):
            pending |= dict.fromkeys(ops.inputs(op))
            for result in op.results:
                pending.pop(result, None)
            op.erase()
