"""Turns the custom calls that stand for the host's functions into calls of imports."""

from iree.compiler import ir

from iree.jax.compiler.ir import ops

# Its attribute `name` is the function's, in the module `MODULE`.
IMPORT_CALL = "iree_jax.import"
MODULE = "host"


def declare(module: ir.Module) -> None:
    declared = set()
    for call in ops.find_calls(module.operation, IMPORT_CALL):
        name = f"{MODULE}.{call.attributes['name'].value}"
        with ir.InsertionPoint(call), call.location:
            operands = [ops.signless(operand) for operand in call.operands]
            types = [ops.signless_type(result.type) for result in call.results]
            callee = {"callee": ir.FlatSymbolRefAttr.get(name)}
            results = ir.Operation.create("func.call", types, operands, callee).results
            ops.replace(call, *map(ops.cast, results, call.results.types))
        if name not in declared:
            declared.add(name)
            function_type = ir.FunctionType.get([operand.type for operand in operands], types)
            attributes = {
                "sym_name": ir.StringAttr.get(name),
                "sym_visibility": ir.StringAttr.get("private"),
                "function_type": ir.TypeAttr.get(function_type),
            }
            at_start = ir.InsertionPoint.at_block_begin(module.body)
            ir.Operation.create("func.func", attributes=attributes, regions=1, ip=at_start)
