"""Computes with arrays whose elements are all one known number."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops

Number = int | float

_COMPARISONS = {
    name.upper(): getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
# Each of these is defined to the last bit.
_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "stablehlo.abs": np.abs,
    "stablehlo.add": np.add,
    "stablehlo.divide": np.divide,
    "stablehlo.floor": np.floor,
    "stablehlo.multiply": np.multiply,
    "stablehlo.negate": np.negative,
    "stablehlo.subtract": np.subtract,
}
FOLDED = (*_ON_FLOATS, "stablehlo.compare", "stablehlo.convert", "stablehlo.not")


def of_constant(constant: ir.Operation) -> Number | None:
    """The number that fills a constant, if one real number does. A boolean is 0 or 1."""
    dense = constant.attributes["value"]
    if isinstance(dense.type.element_type, ir.ComplexType) or not dense.is_splat:
        return None
    number: Number | None = getattr(dense.get_splat_value(), "value", None)
    return int(bool(number)) if _is_boolean(constant.result) else number


def fold(op: ir.Operation, numbers: Sequence[Number]) -> Number | None:
    """The result of one of `FOLDED`, if every machine would find the same."""
    name, operand = op.name, op.operands[0]
    if name == "stablehlo.not":
        return 1 - numbers[0] if _is_boolean(operand) else None
    if name == "stablehlo.convert":
        # All types have these two. Zero may have a sign, which only a float keeps.
        if numbers[0] not in (0, 1):
            return None
        is_float = isinstance(op.result.type.element_type, ir.FloatType)
        return float(numbers[0]) if is_float else int(numbers[0])
    if isinstance(numbers[0], float) and not all(is_plain(x, operand) for x in numbers):
        return None
    if name == "stablehlo.compare":
        if "TOTALORDER" in str(op.attributes.get("compare_type")):
            return None
        return int(_COMPARISONS[direction(op)](*numbers))
    if not isinstance(numbers[0], float):
        return None
    with np.errstate(all="ignore"):
        result = float(_ON_FLOATS[name](*map(ops.dtype(operand).type, numbers)))
    return result if is_plain(result, operand) else None


def is_plain(number: Number, model: ir.Value) -> bool:
    """Whether it is zero or a normal number of a float32 or float64 array."""
    if ops.facts(model.type).element not in ("f32", "f64"):
        return False
    limits = np.finfo(ops.dtype(model))
    return number == 0 or float(limits.tiny) <= abs(number) <= float(limits.max)


def direction(compare: ir.Operation) -> str:
    return str(compare.attributes["comparison_direction"])[-3:-1]


def _is_boolean(value: ir.Value) -> bool:
    return ops.facts(value.type).element == "i1"
