"""IREE has no tokens. It needs none either, as it keeps calls of imports in order."""

from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from iree.jax.lowering.jax_ir import all_operations, keep_ports, replace, update_type, zeros


def replace_by_bytes(module: Any) -> None:
    token = stablehlo.TokenType.get()
    byte = ir.RankedTensorType.get([], ir.IntegerType.get_signless(8))
    for op in all_operations(module):
        arguments = [x for region in op.regions for block in region for x in block.arguments]
        for value in (*op.results, *arguments):
            if value.type == token:
                value.set_type(byte)
        if op.name in ("stablehlo.create_token", "stablehlo.after_all"):
            with ir.InsertionPoint(op), op.location:
                replace(op, zeros(byte))
        elif op.name == "func.func":
            update_type(op)


def remove(module: Any) -> None:
    """Also takes away those that `main` takes and returns for its ordered effects."""
    main, token = ir.SymbolTable(module.operation)["main"], stablehlo.TokenType.get()
    arguments = [type_ != token for type_ in main.type.inputs]
    results = [type_ != token for type_ in main.type.results]
    replace_by_bytes(module)
    keep_ports(main, arguments, results)
