"""Holds the numbers that IREE has no type for in a wider type, and rounds after each operation."""

import re
from typing import Any

import numpy as np
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from iree.jax.compiler.graph.unsupported import REFUSED
from iree.jax.compiler.link.imports import IMPORT_CALL
from iree.jax.format.arrays import CARRIED_DTYPES, carrier
from iree.jax.lowering.jax_ir import all_operations, call_target, replace, update_type

_NAMES = {text: name for name, text in CARRIED_DTYPES.items()}
_NEED_THE_BITS = (
    *("bitcast_convert", "count_leading_zeros", "custom_call", "popcnt", "rng_bit_generator"),
    *("shift_right_arithmetic", "shift_right_logical"),
)


def widen(module: Any) -> None:
    operations = [(op, list(map(_name, op.results))) for op in all_operations(module)]
    arguments = [x for op, _ in operations for r in op.regions for b in r for x in b.arguments]
    if not any(any(names) for _, names in operations) and not any(map(_name, arguments)):
        return
    for op, names in operations:
        kind = op.name.removeprefix("stablehlo.")
        found = next(filter(None, (*names, *map(_name, op.operands))), None)
        if found and kind in _NEED_THE_BITS and call_target(op) != IMPORT_CALL:
            reason = f"it does not take {found}. Convert the array first"
            op.attributes[REFUSED] = ir.StringAttr.get(reason)
    for value in (*arguments, *(result for op, _ in operations for result in op.results)):
        if name := _name(value):
            element = mlir.dtype_to_ir_type(np.dtype(carrier(name)))
            value.set_type(ir.RankedTensorType.get(value.type.shape, element))
    for op, names in operations:
        if op.name == "func.func":
            update_type(op)
        elif len(names) == 1 and names[0]:
            with ir.InsertionPoint.after(op), op.location:
                _make_exact(op, names[0])


def _make_exact(op: Any, name: str) -> None:
    if op.name == "stablehlo.constant":
        values = _values(op.attributes["value"], name)
        shape = op.result.type.shape if values.size > 1 else ()
        constant = mlir.ir_constant(values.reshape(shape).astype(carrier(name)))
        axes = ir.DenseI64ArrayAttr.get(list(range(len(shape))))
        replace(op, stablehlo.broadcast_in_dim(op.result.type, constant, axes))
        return
    from_float = op.name == "stablehlo.convert" and isinstance(
        op.operands[0].type.element_type, ir.FloatType
    )
    # `elementwise` replaces these.
    target = f"stablehlo.{'saturate' if from_float else 'round_to'} {name}"
    call = stablehlo.CustomCallOp([op.result.type], [op.result], target)
    op.result.replace_all_uses_except(call.result, call.operation)


def _values(attribute: Any, name: str) -> Any:
    """The bindings show these only as text: all as bytes, or each as a number or a byte."""
    text = str(attribute).rpartition(" : ")[0].removeprefix("dense<")
    if text.startswith('"'):
        return np.frombuffer(bytes.fromhex(text[3:-2]), name)
    return np.array(
        [
            np.uint8(int(word, 16)).view(name) if "x" in word else float(word)
            for word in re.findall(r"[-+.\w]+", text) or ["0"]
        ],
        np.float32,
    )


def _name(value: Any) -> str | None:
    return _NAMES.get(str(getattr(value.type, "element_type", "")))
