"""Adds a formula of integers to a SPIR-V shader as a function, so that its code stands once."""

from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.repairs import formulas

# IREE's bindings lack MLIR's own conversion.
_OPERATIONS = {
    "addi": "IAdd",
    "subi": "ISub",
    "muli": "IMul",
    "divsi": "SDiv",
    "divui": "UDiv",
    "minsi": "GL.SMin",
    "minui": "GL.UMin",
    "maxsi": "GL.SMax",
    "maxui": "GL.UMax",
    "andi": "BitwiseAnd",
    "ori": "BitwiseOr",
    "xori": "BitwiseXor",
    "remui": "UMod",
    "shli": "ShiftLeftLogical",
    "shrui": "ShiftRightLogical",
    "select": "Select",
    "extsi": "SConvert",
    "extui": "UConvert",
    "trunci": "UConvert",
    "bitcast": "Bitcast",
}
_ON_BOOLEANS = {"andi": "LogicalAnd", "ori": "LogicalOr", "cmpi": "LogicalEqual"}
# By their numbers in `arith`.
_RELATIONS = {
    0: "IEqual",
    2: "SLessThan",
    3: "SLessThanEqual",
    6: "ULessThan",
    7: "ULessThanEqual",
}


def replace(shader: ir.Operation, op: ir.Operation, formula: formulas.Formula) -> None:
    """Calls the formula for each lane. It must be the same for operations of one name and type."""
    *given, result = (formulas.element(x.type) for x in (*op.operands, op.result))
    name = "_".join(["soft", op.name.rpartition(".")[2], *map(str, (*given, result))])
    if name not in ir.SymbolTable(shader):
        function = _function(name, formula, given, result)
        ir.InsertionPoint.at_block_begin(shader.regions[0].blocks[0]).insert(function)
    found = [
        ops.build("spirv.FunctionCall", result, *operands, callee=ir.FlatSymbolRefAttr.get(name))
        for operands in zip(*map(lanes, op.operands), strict=True)
    ]
    if len(found) > 1:
        found = [ops.build("spirv.CompositeConstruct", op.result.type, *found)]
    ops.replace(op, *found)


def lanes(x: ir.Value) -> list[ir.Value]:
    if not isinstance(x.type, ir.VectorType):
        return [x]
    places = (ir.Attribute.parse(f"[{lane} : i32]") for lane in range(x.type.shape[0]))
    return [ops.build("spirv.CompositeExtract", x.type.element_type, x, indices=i) for i in places]


def _function(
    name: str, formula: formulas.Formula, given: Sequence[ir.Type], result: ir.Type
) -> ir.Operation:
    parameters = ", ".join(f"%x{index}: {type_}" for index, type_ in enumerate(given))
    module = ir.Module.parse(f"""
        spirv.func @{name}({parameters}) -> {result} "None" {{
            %result = spirv.Undef : {result}
            spirv.ReturnValue %result : {result}
        }}""")
    function = module.body.operations[0].operation
    block = function.regions[0].blocks[0]
    with ir.InsertionPoint(undefined := block.operations[0].operation):
        found = formulas.evaluate(formula, *block.arguments)
    ops.replace(undefined, found)
    for op in formulas.find(function):
        ops.replace(op, _in_spirv(op))
    return function.detach_from_parent()


def _in_spirv(op: ir.Operation) -> ir.Value:
    if (name := op.name.removeprefix("arith.")) == "constant":
        return ops.build("spirv.Constant", op.result.type, value=op.attributes["value"])
    if name in _ON_BOOLEANS and op.operands[0].type.width == 1:
        name = _ON_BOOLEANS[name]
    elif name == "cmpi":
        name = _RELATIONS[op.attributes["predicate"].value]
    else:
        name = _OPERATIONS[name]
    return ops.build(f"spirv.{name}", op.result.type, *op.operands)
