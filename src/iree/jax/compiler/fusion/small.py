"""Which operations are too small for a kernel of their own, and so share one."""

import math

from iree.compiler import ir

from iree.jax.compiler.cpu import costs, serial_code
from iree.jax.compiler.ir import locations, ops, table
from iree.jax.compiler.ir.control_flow import BRANCHES, WHILE
from iree.jax.compiler.kernels import calls

_MOST_LOOP_OPERATIONS = 20_000
_LARGEST = 2**13
# About what a launch costs.
_NANOSECONDS = 2000
_IN_PLACE = "iree_jax.in_place"


def against_one_thread(root: ir.Operation) -> str | None:
    """Why a loop or a branch cannot run inside a kernel, or should not."""
    if (count := len(inner := ops.find(root))) > _MOST_LOOP_OPERATIONS:
        return f"it has {count} operations, over {_MOST_LOOP_OPERATIONS}"
    for op in inner:
        if reason := serial_code.objection(op):
            return f"it holds `{locations.primitive(op)}`, and {reason}"
    if not costs.is_short(root):
        return f"an iteration takes {costs.describe(costs.of(root))}, worth threads"
    return None if serial_code.copies_little(root) else "each iteration would copy a large array"


def is_small(op: ir.Operation) -> bool:
    if not op.results or op.name not in table.TRAITS or _IN_PLACE in op.attributes:
        return False
    if ops.is_dynamic(*op.operands, *op.results):
        return False
    arrays = op.operands if op.name == "stablehlo.reduce" else op.results
    if any(math.prod(getattr(x.type, "shape", ())) > _LARGEST for x in arrays):
        return False
    if serial_code.objection(op):
        return False
    if op.name != WHILE and costs.of(op) > _NANOSECONDS:
        return False
    return not (op.regions and against_one_thread(op))


def keep_updates_in_place(array: ir.Value) -> None:
    """Has the updates of an array not count as small. A shared kernel would update a copy."""
    pending = [array]
    while pending:
        for use in pending.pop().uses:
            user, index = use.owner.operation, use.operand_number
            if user.name == WHILE or index < calls.updated_operands(user):
                user.attributes[_IN_PLACE] = ir.UnitAttr.get()
                pending.append(user.results[index])


def find_others(root: ir.Operation, name: str) -> list[ir.Operation]:
    """The operations of this name that neither are small nor lie in a small one, outer first."""
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name in (name, WHILE, *BRANCHES) and is_small(op):
            return ir.WalkResult.SKIP
        if op.name == name:
            found.append(op.operation)
        return ir.WalkResult.ADVANCE

    root.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found
