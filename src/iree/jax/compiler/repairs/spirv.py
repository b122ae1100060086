"""Repairs for Vulkan and Metal, whose drivers compile SPIR-V with fast math unless it says no."""

import re

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.repairs import functions

_SUMS, _PRODUCTS = ("spirv.FAdd", "spirv.FSub"), ("spirv.FMul", "spirv.FDiv", "spirv.GL.Fma")
_MEMORY = re.compile("StorageBuffer|Workgroup")
_PRESERVE = "SignedZeroInfNanPreserve"
# IREE's own name for it, since a shader may declare it only once.
_GRID = "__builtin__NumWorkgroups__"
_GRID_TYPE = "!spirv.ptr<vector<3xi32>, Input>"


def repair(module: ir.Module) -> None:
    """Vulkan counts bits only in 32-bit words, and IREE's own rounding of halves is wrong."""
    functions.replace(module, "math.ctlz", functions.count_leading_zeros)
    functions.replace(module, "math.ctpop", functions.count_ones)
    functions.replace(module, "math.round", functions.round_half_away)


def forbid_fast_math(module: ir.Module) -> None:
    for op in ops.find(module.operation, *_SUMS, *_PRODUCTS, "spirv.FNegate"):
        # This also forbids reassociation, which turns `(x + 1) - 1` into `x`.
        op.attributes["no_contraction"] = ir.UnitAttr.get()
    for entry in ops.find(module.operation, "spirv.EntryPoint"):
        function = ir.SymbolTable(entry.parent)[entry.attributes["fn"].value].operation
        with function.location:
            _preserve_special_values(entry, function)
            _hide_zeros(entry, function)


def _preserve_special_values(entry: ir.Operation, function: ir.Operation) -> None:
    types = " ".join(map(str, {x.type for op in ops.find(function) for x in op.results}))
    widths = sorted(set(re.findall(r"(?<!b)f(16|32|64)\b", types)))
    for width in widths:
        attributes = {
            "fn": entry.attributes["fn"],
            "execution_mode": ir.Attribute.parse(f"#spirv.execution_mode<{_PRESERVE}>"),
            "values": ir.Attribute.parse(f"[{width} : i32]"),
        }
        with ir.InsertionPoint.after(entry):
            ir.Operation.create("spirv.ExecutionMode", attributes=attributes)
    needs = str(entry.parent.attributes["vce_triple"])
    if widths and _PRESERVE not in needs:
        needs = needs.replace("[", f"[{_PRESERVE}, ", 1).replace("]>", ", SPV_KHR_float_controls]>")
        entry.parent.attributes["vce_triple"] = ir.Attribute.parse(needs)


def _hide_zeros(entry: ir.Operation, function: ir.Operation) -> None:
    """Whatever a shader says, Mesa's software device takes `x * 0`, `0 / x` and `x / 0` for 0."""
    from_memory: set[ir.Value] = set()
    suspects = []
    for op in ops.find(function):
        is_read = op.name == "spirv.Load" and bool(_MEMORY.search(str(op.operands[0].type)))
        if is_read or any(x in from_memory for x in op.operands):
            from_memory.update(op.results)
        if op.name in (*_SUMS, *_PRODUCTS):
            for index, x in enumerate(list(op.operands)[:2]):
                # The driver may find more constants, as it unrolls loops.
                may_fold = op.name in _PRODUCTS and x not in from_memory
                if not all(numbers) if (numbers := _numbers(x)) else may_fold:
                    suspects.append((op, index))
    if suspects:
        true = _opaque_true(entry, function)
        for op, index in suspects:
            with ir.InsertionPoint(op):
                op.operands[index] = _hidden(op.operands[index], true)


def _numbers(x: ir.Value) -> list[float]:
    """Those of a constant, and of any other value none."""
    op = ops.producer(x)
    if op is None or op.name != "spirv.Constant":
        return []
    value = op.attributes["value"]
    if isinstance(value, ir.FloatAttr):
        return [value.value]
    return [float(number) for number in np.asarray(value)]


def _hidden(x: ir.Value, true: ir.Value) -> ir.Value:
    decoy = "3.0"
    if isinstance(x.type, ir.VectorType):
        flags = ir.VectorType.get(x.type.shape, true.type)
        true = ops.build("spirv.CompositeConstruct", flags, *[true] * x.type.shape[0])
        decoy = f"dense<{decoy}>"
    other = ops.build("spirv.Constant", x.type, value=ir.Attribute.parse(f"{decoy} : {x.type}"))
    return ops.build("spirv.Select", x.type, true, x, other)


def _opaque_true(entry: ir.Operation, function: ir.Operation) -> ir.Value:
    """That the grid is not empty."""
    pointer, word = ir.Type.parse(_GRID_TYPE), ir.IntegerType.get_signless(32)
    grid = ir.FlatSymbolRefAttr.get(_GRID)
    if _GRID not in ir.SymbolTable(entry.parent):
        attributes = {
            "sym_name": ir.StringAttr.get(_GRID),
            "type": ir.TypeAttr.get(pointer),
            "built_in": ir.StringAttr.get("NumWorkgroups"),
        }
        with ir.InsertionPoint.at_block_begin(entry.block):
            ir.Operation.create("spirv.GlobalVariable", attributes=attributes)
    if grid not in (interface := list(entry.attributes["interface"])):
        entry.attributes["interface"] = ir.ArrayAttr.get([*interface, grid])
    with ir.InsertionPoint.at_block_begin(function.regions[0].blocks[0]):
        address = ops.build("spirv.mlir.addressof", pointer, variable=grid)
        sizes = ops.build("spirv.Load", ir.VectorType.get([3], word), address)
        first = ir.Attribute.parse("[0 : i32]")
        count = ops.build("spirv.CompositeExtract", word, sizes, indices=first)
        zero = ops.build("spirv.Constant", word, value=ir.IntegerAttr.get(word, 0))
        return ops.build("spirv.INotEqual", ir.IntegerType.get_signless(1), count, zero)
