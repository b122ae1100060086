"""Recognises the scalar functions that JAX writes as regions, such as a sort's comparator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from iree.jax.lowering.exported import reading
from iree.jax.lowering.primitives.registry import is_complex, is_float

# An argument's position, a constant's text, or an operation's name followed by its operands.
Form = int | str | tuple[Any, ...]


def of_block(block: Any) -> Form:
    """What a block returns first."""
    forms: dict[Any, Form] = {value: index for index, value in enumerate(block.arguments)}

    def of_value(value: Any) -> Form:
        if value not in forms:
            forms[value] = of_result(value.owner) if isinstance(value, ir.OpResult) else "outer"
        return forms[value]

    def of_result(op: Any) -> Form:
        name = op.operation.name.removeprefix("stablehlo.")
        if name not in ("compare", "constant"):
            return name, *map(of_value, op.operands)
        given = reading.attributes(op.operation)
        if name == "constant":
            return str(given["value"].item()) if given["value"].size == 1 else "array"
        order = "total " * (given.get("compare_type") == "TOTALORDER")
        return order + given["comparison_direction"], *map(of_value, op.operands)

    return of_value(block.operations[-1].operands[0])


def _complex_extreme(direction: str) -> Form:
    real, imag = (((part, 0), (part, 1)) for part in ("real", "imag"))
    return "select", ("select", ("EQ", *real), (direction, *imag), (direction, *real)), 0, 1


_GAP = "subtract", 0, 1
_SOFTENING = "log_plus_one", ("exponential", ("negate", ("abs", _GAP)))
_COMBINERS: list[tuple[str, Form]] = [
    *((name, (name, 0, 1)) for name in ("add", "subtract", "multiply", "maximum", "minimum")),
    *((name, (name, 0, 1)) for name in ("and", "or", "xor")),
    ("maximum", _complex_extreme("GT")),
    ("minimum", _complex_extreme("LT")),
    (
        "logaddexp",
        ("select", ("NE", _GAP, _GAP), ("add", 0, 1), ("add", ("maximum", 0, 1), _SOFTENING)),
    ),
    ("replace", 1),
]
_ON_BOOLEANS = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}


def combiner(form: Form, dtype: np.dtype[Any]) -> str:
    """The name of a function of two numbers, or nothing."""
    name = next((name for name, known in _COMBINERS if form == known), "")
    return _ON_BOOLEANS.get(name, name) if dtype == np.bool_ else name


def comparator(dtypes: Sequence[np.dtype[Any]]) -> Form:
    """That of `lax.sort` with keys of these types."""
    pairs = [
        (*pair, "total " * (is_float(dtype) or is_complex(dtype)))
        for index, dtype in enumerate(dtypes)
        for pair in zip(_keys(2 * index, dtype), _keys(2 * index + 1, dtype), strict=True)
    ]
    *earlier, (left, right, order) = pairs
    form: Form = f"{order}LT", left, right
    for left, right, order in reversed(earlier):
        form = "or", (f"{order}LT", left, right), ("and", (f"{order}EQ", left, right), form)
    return form


def _keys(x: Form, dtype: np.dtype[Any]) -> list[Form]:
    if is_complex(dtype):
        return [key for part in ("real", "imag") for key in _keys((part, x), np.finfo(dtype).dtype)]
    if is_float(dtype):
        return [("select", ("NE", x, x), "nan", ("select", ("EQ", x, "0.0"), "0.0", x))]
    return [x]
