"""Helpers for JAX's own MLIR bindings, whose objects do not mix with IREE's."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from jax.export import is_symbolic_dim
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo


def all_operations(root: Any) -> list[Any]:
    found: list[Any] = []

    def collect(op: Any) -> ir.WalkResult:
        found.append(op.operation)
        return ir.WalkResult.ADVANCE

    root.operation.walk(collect)
    return found


def custom_call(
    ctx: Any, target: str, operands: Sequence[Any], attributes: Mapping[str, Any]
) -> Any:
    """The results of a primitive that the compiler's rewrites take care of."""
    unknown = ir.ShapedType.get_dynamic_size()
    types = [
        ir.RankedTensorType.get(
            [unknown if is_symbolic_dim(size) else size for size in aval.shape],
            mlir.dtype_to_ir_type(aval.dtype),
        )
        for aval in ctx.avals_out
    ]
    op = stablehlo.CustomCallOp(types, list(operands), target)
    for name, attribute in attributes.items():
        op.attributes[name] = attribute
    return op.results


def zeros(type_: Any) -> Any:
    false = ir.DenseElementsAttr.get_splat(
        ir.RankedTensorType.get(type_.shape, ir.IntegerType.get_signless(1)), ir.BoolAttr.get(False)
    )
    return stablehlo.convert(type_, stablehlo.constant(false))


def replace(op: Any, *values: Any) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


def call_target(op: Any) -> str:
    """What a custom call calls. For any other operation, nothing."""
    return op.attributes["call_target_name"].value if op.name == "stablehlo.custom_call" else ""


def update_type(function: Any) -> None:
    """Gives a function the type of its arguments and of what it returns."""
    body = function.regions[0].blocks[0]
    results = [value.type for value in body.operations[-1].operands]
    type_ = ir.FunctionType.get(list(body.arguments.types), results)
    function.attributes["function_type"] = ir.TypeAttr.get(type_)


def keep_ports(function: Any, arguments: Sequence[bool], results: Sequence[bool]) -> None:
    """Removes the other arguments, which become zeros, and the other results."""
    body = function.regions[0].blocks[0]
    with ir.InsertionPoint.at_block_begin(body):
        for index in reversed(range(len(arguments))):
            if not arguments[index]:
                body.arguments[index].replace_all_uses_with(zeros(body.arguments[index].type))
                body.erase_argument(index)
    end = body.operations[-1]
    with ir.InsertionPoint(end), end.location:
        func.return_(list(itertools.compress(end.operands, results)))
    end.erase()
    update_type(function)
