"""Has a function write each result into a buffer that its caller passes.

Left alone, IREE returns parts of one allocation, an argument itself, or a constant. A caller that
keeps results could then neither free nor overwrite one of them.
"""

from iree.compiler import ir

from iree.jax.compiler.ir import ops, table
from iree.jax.compiler.ir.copies import opaque_copy
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.unit import Unit


def share_donated(unit: Unit) -> None:
    unit.shared = {result for x, result in unit.donated.items() if _share_if_safe(x, result)}


def _share_if_safe(argument: ir.Value, result: int) -> bool:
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
            is_elementwise = user.name in table.named(Trait.ELEMENTWISE)
            if not is_elementwise or user.result.type.shape != argument.type.shape:
                return False
            if user.result not in seen:
                seen.add(user.result)
                pending.append(user.result)
    # If it came down to the argument itself, IREE would refuse to copy a buffer onto itself.
    with ir.InsertionPoint(end), end.location:
        end.operands[result] = opaque_copy(end.operands[result])
    return True


def add(unit: Unit) -> None:
    """Appends an argument to `main` for each result that does not come in a donated buffer."""
    function = ir.SymbolTable(unit.module.operation)["main"].operation
    count = len(function.attributes["function_type"].value.results)
    results = [result for result in range(count) if result not in unit.overwritten]
    entry = function.regions[0].blocks[0]
    attributes = [ir.DictAttr.get()] * len(entry.arguments)
    for result in results:
        entry.add_argument(ir.Type.parse("!hal.buffer"), function.location)
        number = ir.IntegerAttr.get(ir.IndexType.get(), result)
        attributes.append(ir.DictAttr.get({"iree.abi.output": number}))
    function.attributes["arg_attrs"] = ir.ArrayAttr.get(attributes)
    ops.update_type(function)
