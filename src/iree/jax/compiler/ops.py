"""Small helpers for reading and building MLIR. IREE's wheel has no bindings for StableHLO."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from iree.compiler import ir, passmanager

from iree.jax.format.arrays import Array, ArraySpec, as_bytes

_ELEMENT_TYPES = {
    "bool": "i1",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
    "float8_e4m3fn": "f8E4M3FN",
    "float8_e4m3fnuz": "f8E4M3FNUZ",
    "float8_e5m2": "f8E5M2",
    "float8_e5m2fnuz": "f8E5M2FNUZ",
}
_FUSION_STOPS = tuple(
    f"stablehlo.{name}"
    for name in ("case", "custom_call", "dynamic_update_slice", "optimization_barrier", "while")
)


def is_supported(dtype: np.dtype[Any]) -> bool:
    """Whether arrays of this dtype can enter, leave or be stored in a module."""
    return dtype.name in _ELEMENT_TYPES


def element_type(dtype: np.dtype[Any]) -> str:
    return _ELEMENT_TYPES[dtype.name]


def dtype_of(element: str) -> np.dtype[Any]:
    """The dtype of an element type as MLIR writes it. Types unknown here come as raw bytes."""
    return np.dtype(next((name for name, text in _ELEMENT_TYPES.items() if text == element), "V1"))


def tensor_type(spec: ArraySpec) -> ir.Type:
    return ir.RankedTensorType.get(spec.shape, ir.Type.parse(element_type(spec.dtype)))


def reshaped_type(value: ir.Value, shape: Sequence[int]) -> ir.Type:
    return ir.RankedTensorType.get(shape, value.type.element_type)


def dense(array: Array) -> ir.Attribute:
    element = tensor_type(ArraySpec.of(array)).element_type
    return ir.DenseElementsAttr.get(as_bytes(array), type=element, shape=array.shape)


def filled(type_: ir.Type, byte: int) -> ir.Attribute:
    """A real array whose bytes are all the same."""
    # The bytes of one element make a splat.
    size = math.ceil(type_.element_type.width / 8) if math.prod(type_.shape) else 0
    one = np.full(size, byte, np.uint8)
    return ir.DenseElementsAttr.get(one, type=type_.element_type, shape=type_.shape)


def ints(values: Iterable[int]) -> ir.Attribute:
    return ir.DenseI64ArrayAttr.get(list(values))


def fields(attribute: ir.Attribute) -> dict[str, list[int]]:
    """Reads StableHLO's dimension numbers, which the bindings offer only as text.

    A field that is empty is absent.
    """
    pairs = re.findall(r"(\w+) = (\[[^]]*]|\d+)", str(attribute))
    return {name: [int(n) for n in re.findall(r"\d+", numbers)] for name, numbers in pairs}


def build(name: str, result: ir.Type, /, *operands: ir.Value, **attributes: Any) -> ir.Value:
    """Inserts an operation that has one result."""
    return ir.Operation.create(name, [result], list(operands), attributes).result


def expand(body: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    """Inserts operations written as MLIR, which compute `%result` from `%arg0`, `%arg1`, ..."""
    parameters = ", ".join(f"%arg{i}: {value.type}" for i, value in enumerate(operands))
    module = ir.Module.parse(
        f"func.func @f({parameters}) -> {result} {{ {body}\n return %result : {result} }}"
    )
    block = module.body.operations[0].regions[0].blocks[0]
    for argument, operand in zip(block.arguments, operands, strict=True):
        argument.replace_all_uses_with(operand)
    *steps, end = (op.operation for op in block.operations)
    value = end.operands[0]
    for step in steps:
        relocate(step, ir.Location.current)
        step.move_before(ir.InsertionPoint.current.ref_operation)
    return value


def reshape(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    return build("stablehlo.reshape", reshaped_type(value, shape), value)


def transpose(value: ir.Value, order: Sequence[int]) -> ir.Value:
    result = reshaped_type(value, [value.type.shape[axis] for axis in order])
    return build("stablehlo.transpose", result, value, permutation=ints(order))


def barrier(value: ir.Value) -> ir.Value:
    """The same buffer under a new name, which IREE neither folds nor fuses across."""
    return build("stablehlo.optimization_barrier", value.type, value)


def opaque_copy(value: ir.Value) -> ir.Value:
    """A copy that IREE cannot remove. It fuses with the elementwise work that computes `value`."""
    constants = (
        build("stablehlo.constant", value.type, value=filled(value.type, b)) for b in (0, 1)
    )
    # Not one constant, which `value` might turn out to equal.
    other = build("stablehlo.select", value.type, _opaque_true(), *constants)
    return build("stablehlo.select", value.type, _opaque_true(), value, other)


def _opaque_true() -> ir.Value:
    bit = ir.IntegerType.get_signless(1)
    true = build("arith.constant", bit, value=ir.IntegerAttr.get(bit, 1))
    # Unlike StableHLO's barrier, IREE's is never merged with another, so neither are two copies.
    hidden = build("util.optimization_barrier", bit, true)
    return build("tensor.from_elements", ir.RankedTensorType.get((), bit), hidden)


def replace(op: ir.Operation, *values: ir.Value) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


def find(root: ir.Operation, *names: str) -> list[ir.Operation]:
    """The operations under `root` with these names, or all of them, inner before outer."""
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if not names or op.name in names:
            found.append(op.operation)
        return ir.WalkResult.ADVANCE

    root.walk(visit)
    return found


def relocate(root: ir.Operation, location: ir.Location) -> None:
    for op in find(root):
        op.location = location


def is_call_to(op: ir.Operation, target: str) -> bool:
    return bool(
        op.name == "stablehlo.custom_call" and op.attributes["call_target_name"].value == target
    )


def producer(value: ir.Value) -> ir.Operation | None:
    """The operation whose result `value` is, or None for a block's argument."""
    return None if isinstance(value.owner, ir.Block) else value.owner.operation


def fused_inputs(value: ir.Value) -> set[ir.Value]:
    """`value`, and the arrays that IREE might compute or read in the same dispatch as it."""
    pending, found = [value], {value}
    while pending:
        op = producer(pending.pop())
        if op is not None and op.name not in _FUSION_STOPS:
            inputs = {v for v in op.operands if getattr(v.type, "rank", 0)} - found
            found |= inputs
            pending += inputs
    return found


def is_used(value: ir.Value) -> bool:
    return any(True for _ in value.uses)


def terminator(region: ir.Region) -> ir.Operation:
    return region.blocks[0].operations[-1].operation


def run_passes(module: ir.Module, pipeline: str) -> None:
    passmanager.PassManager.parse(f"builtin.module({pipeline})").run(module.operation)
