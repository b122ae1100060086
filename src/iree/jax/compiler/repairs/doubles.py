"""Gives float64 to GPUs that have only 64-bit integers, as Apple's do.

IREE is told that the GPU has doubles. In the shaders that it makes, each operation on them then
becomes a call of a function of `soft_float`, and they are stored as integers.
"""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.kernels import values
from iree.jax.compiler.kernels.values import Number, Value
from iree.jax.compiler.repairs import formulas, shader_calls, soft_float

_DOUBLE = re.compile(r"(?<![a-wyzA-Z_])f64\b")


def _comparison(relation: Callable[..., Number], with_nan: bool) -> formulas.Formula:
    def compare(x: Value, y: Value) -> Number:
        holds, is_unordered = relation(*map(soft_float.rank, (x, y))), _has_nan(x, y)
        return holds | is_unordered if with_nan else holds & ~is_unordered

    return compare


def _has_nan(x: Value, y: Value) -> Number:
    return soft_float.is_nan(x) | soft_float.is_nan(y)


_RELATIONS = {
    "Equal": operator.eq,
    "LessThan": operator.lt,
    "LessThanEqual": operator.le,
    "NotEqual": operator.ne,
    "GreaterThan": operator.gt,
    "GreaterThanEqual": operator.ge,
}
_FORMULAS: dict[str, formulas.Formula] = {
    **{f"FOrd{name}": _comparison(relation, False) for name, relation in _RELATIONS.items()},
    **{f"FUnord{name}": _comparison(relation, True) for name, relation in _RELATIONS.items()},
    "FAdd": soft_float.add,
    "FDiv": soft_float.divide,
    "FMul": soft_float.multiply,
    "FNegate": soft_float.negate,
    "FSub": lambda x, y: soft_float.add(x, soft_float.negate(y)),
    "GL.Ceil": lambda x: soft_float.negate(soft_float.floor(soft_float.negate(x))),
    "GL.FAbs": soft_float.absolute,
    "GL.FMax": lambda x, y: values.where(soft_float.rank(x) < soft_float.rank(y), y, x),
    "GL.FMin": lambda x, y: values.where(soft_float.rank(y) < soft_float.rank(x), y, x),
    "GL.Floor": soft_float.floor,
    # A shader's need not be fused.
    "GL.Fma": lambda x, y, z: soft_float.add(soft_float.multiply(x, y), z),
    "GL.InverseSqrt": lambda x: soft_float.reciprocal(soft_float.sqrt(x)),
    "GL.Sqrt": soft_float.sqrt,
    "IsInf": soft_float.is_infinite,
    "IsNan": soft_float.is_nan,
}


def emulate(module: ir.Module) -> None:
    for shader in ops.find(module.operation, "spirv.module"):
        needs = str(shader.attributes["vce_triple"])
        if "Float64" not in needs:
            continue
        shader.attributes["vce_triple"] = ir.Attribute.parse(needs.replace("Float64", "Int64"))
        computing = [(op, _formula_of(op)) for op in ops.find(shader) if _has_doubles(op)]
        for op in ops.find(shader):
            formulas.store_as_integers(op, 64)
        for op, formula in computing:
            with ir.InsertionPoint(op), op.location:
                if formula:
                    shader_calls.replace(shader, op, functools.partial(_on_unsigned, formula))
                elif op.name == "spirv.Bitcast" and op.result.type == op.operands[0].type:
                    ops.replace(op, op.operands[0])


def _has_doubles(op: ir.Operation) -> bool:
    return any(_DOUBLE.search(str(x.type)) for x in (*op.operands, *op.results))


def _formula_of(op: ir.Operation) -> formulas.Formula | None:
    """It takes integers as unsigned. None for an operation that only moves bits."""
    match name := op.name.removeprefix("spirv."):
        case "ConvertUToF":
            return soft_float.from_integer
        case "ConvertSToF":
            return lambda n: soft_float.from_integer(_as_kind(n, "i"))
        case "ConvertFToS" | "ConvertFToU":
            return functools.partial(soft_float.to_integer, dtype=_dtype(op.result))
        case "FConvert" if _dtype(op.result) == np.float64:
            return soft_float.from_float
        case "FConvert":
            return functools.partial(soft_float.to_float, dtype=_dtype(op.result))
    return _FORMULAS.get(name)


def _dtype(x: ir.Value) -> np.dtype[Any]:
    return ops.dtype_of(str(formulas.element(x.type)))


def _on_unsigned(formula: formulas.Formula, *operands: Value) -> Value:
    return formula(*(_as_kind(x, "u") for x in operands))


def _as_kind(x: Value, kind: str) -> Value:
    return x if x.is_float else values.bitcast(x, np.dtype(f"{kind}{np.dtype(x.dtype).itemsize}"))
