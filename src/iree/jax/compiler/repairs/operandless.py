"""Gives an array to each dispatch that reads none and has several results.

IREE replaces a copy of such a result by a second run of the dispatch, and then takes its first
result, whichever was meant.
"""

from iree.compiler import ir

from iree.jax.compiler.ir import ops

_UNUSED = "tensor<1xi8>"


def add_operands(module: ir.Module) -> None:
    symbols, widened = ir.SymbolTable(module.operation), set()
    for old in ops.find(module.operation, "flow.dispatch"):
        workload, operands, *sizes = ops.segments(old)
        if len(old.results) < 2 or any(isinstance(x.type, ir.RankedTensorType) for x in operands):
            continue
        symbol, name = old.attributes["entry_points"][0].value
        if name not in widened:
            widened.add(name)
            _add_first_parameter(symbols[symbol].operation, name)
        with ir.InsertionPoint(old), old.location:
            unused = ops.build("flow.tensor.alloca", ir.Type.parse(_UNUSED))
            new = ops.segmented(old.name, old.results.types, workload, [unused, *operands], *sizes)
        new.attributes["entry_points"] = old.attributes["entry_points"]
        ops.replace(old, *new.results)


def _add_first_parameter(executable: ir.Operation, name: str) -> None:
    is_ours = executable.name == "stream.executable"
    first = (
        "!stream.binding" if is_ours else f"!iree_tensor_ext.dispatch.tensor<readonly:{_UNUSED}>"
    )
    function = ir.SymbolTable(executable.regions[0].blocks[0].operations[-2])[name].operation
    entry = function.regions[0].blocks[0]
    count = len(entry.arguments)
    entry.add_argument(ir.Type.parse(first), function.location)
    for _ in range(count):
        moved = entry.add_argument(entry.arguments[0].type, function.location)
        entry.arguments[0].replace_all_uses_with(moved)
        entry.erase_argument(0)
    ops.update_type(function)
