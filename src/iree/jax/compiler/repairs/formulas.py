"""Replaces an operation of a kernel by a formula, written with the values of `kernels`."""

import re
from collections.abc import Callable, Iterator

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.snippets import Snippet
from iree.jax.compiler.kernels import builder, printer
from iree.jax.compiler.kernels.values import Value

Formula = Callable[..., Value]

_ARITHMETIC = ("arith.", "math.", "vector.fma", "vector.reduction")
_KEEP_THE_BITS = ("arith.bitcast", "arith.constant", "arith.select")


def find(root: ir.Operation, *names: str) -> Iterator[ir.Operation]:
    """The operations with these names, or all that compute, on scalars and vectors.

    Until the next is taken, new operations go before it, and have its location.
    """
    for op in ops.find(root, *names):
        if op.name.startswith(_ARITHMETIC) and not isinstance(
            op.results[0].type, ir.RankedTensorType
        ):
            with ir.InsertionPoint(op), op.location:
                yield op


def element(type_: ir.Type) -> ir.Type:
    return type_.element_type if isinstance(type_, ir.VectorType) else type_


def with_element(type_: ir.Type, new: ir.Type) -> ir.Type:
    return ir.VectorType.get(type_.shape, new) if isinstance(type_, ir.VectorType) else new


def evaluate(formula: Formula, *operands: ir.Value) -> ir.Value:
    snippet = Snippet()
    with builder.building() as kernel:
        given = [_parameter(x.type) for x in operands]
        result = formula(*given)
    names = {value.var.number: snippet(x) for value, x in zip(given, operands, strict=True)}
    traced = kernel.finish("")
    named = printer.Printer(names | {result.var.number: "%result"})
    text = named.text((*traced.prologue, *traced.body))
    return snippet.insert(text, ir.Type.parse(printer.type_of(result.var)))


def _parameter(type_: ir.Type) -> Value:
    dtype = ops.dtype_of(str(element(type_)))
    lanes = type_.shape[0] if isinstance(type_, ir.VectorType) else 1
    return Value(builder.current().new_var(dtype.name, lanes), dtype)


def promote(
    op: ir.Operation,
    narrow: ir.Type,
    wide: ir.Type,
    extend: Callable[[ir.Value], ir.Value],
    truncate: Callable[[ir.Value], ir.Value],
) -> None:
    """Has `op` compute in `wide` what it did in `narrow`."""
    for index, operand in enumerate(op.operands):
        if element(operand.type) == narrow:
            op.operands[index] = extend(operand)
    if element(op.result.type) == narrow:
        uses = [(use.owner, use.operand_number) for use in op.result.uses]
        op.result.set_type(with_element(op.result.type, wide))
        with ir.InsertionPoint.after(op):
            truncated = truncate(op.result)
        for user, index in uses:
            user.operands[index] = truncated


def promote_all(
    module: ir.Module,
    narrow: ir.Type,
    extend: Callable[[ir.Value], ir.Value],
    truncate: Callable[[ir.Value], ir.Value],
) -> None:
    """Has all arithmetic on a float of 16 bits done in float32."""
    for op in find(module.operation):
        if op.name not in _KEEP_THE_BITS:
            promote(op, narrow, ir.F32Type.get(), extend, truncate)
    for op in ops.find(module.operation, "arith.extf", "arith.truncf"):
        if op.operands[0].type == op.result.type:
            ops.replace(op, op.operands[0])


def convert(name: str, x: ir.Value, new: ir.Type) -> ir.Value:
    return ops.build(f"arith.{name}", with_element(x.type, new), x)


def store_as_integers(op: ir.Operation, width: int) -> None:
    """Gives an operation's floats of some width, and its arrays of them, the type of their bits."""
    floats = re.compile(rf"(?<![a-wyzA-Z_])f{width}\b")

    def as_integers(type_: ir.Type) -> ir.Type:
        return ir.Type.parse(floats.sub(f"i{width}", str(type_)))

    if op.name == "spirv.GlobalVariable":
        op.attributes["type"] = ir.TypeAttr.get(as_integers(op.attributes["type"].value))
    elif op.name in ("arith.constant", "spirv.Constant") and floats.search(str(op.result.type)):
        bits = np.array(op.attributes["value"].value, f"f{width // 8}").view(f"i{width // 8}")
        op.attributes["value"] = ir.IntegerAttr.get(as_integers(op.result.type), int(bits))
    arguments = (x for region in op.regions for block in region for x in block.arguments)
    for value in (*op.results, *arguments):
        if floats.search(str(value.type)):
            value.set_type(as_integers(value.type))
