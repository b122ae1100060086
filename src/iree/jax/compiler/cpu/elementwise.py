"""StableHLO's elementwise operations, on a kernel's scalars and vectors."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops, table
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.statements import BFLOAT16_BITS
from iree.jax.compiler.kernels.values import BOOL, Value, apply, bitcast, like, where


def _divide(a: Value, b: Value) -> Any:
    return a / b if a.is_float else where(b == 0, _all_ones(a), a / _safe_divisor(a, b))


def _remainder(a: Value, b: Value) -> Any:
    return a % b if a.is_float else where(b == 0, a, a % _safe_divisor(a, b))


def _safe_divisor(a: Value, b: Value) -> Any:
    """One in place of the divisors that would trap."""
    traps = b == 0
    if _kind(a) == "i":
        traps |= (a == -(2 ** (_bits(a) - 1))) & (b == -1)
    return where(traps, 1, b)


def _shift(name: str, a: Value, count: Value) -> Any:
    count = bitcast(count, np.dtype(f"u{_bits(a) // 8}"))
    limited = bitcast(values.minimum(count, _bits(a) - 1), np.dtype(a.dtype))
    shifted = apply(name, a, limited)
    return shifted if name == "shift_right_arithmetic" else where(count < _bits(a), shifted, 0)


def _sign(x: Value) -> Any:
    positive = where(x > 0, 1, x)
    return positive if _kind(x) == "u" else where(x < 0, -1, positive)


def _all_ones(x: Value) -> Any:
    return like(x, True if _kind(x) == "b" else -1)


def _kind(x: Value) -> str:
    return np.dtype(x.dtype).kind


def _bits(x: Value) -> int:
    return 8 * np.dtype(x.dtype).itemsize


_MATH = {
    **{name: name for name in ("ceil", "count_leading_zeros", "exp2", "floor", "fma", "log")},
    **{name: name for name in ("rsqrt", "sqrt", "tanh")},
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "popcnt": "count_ones",
    "round_nearest_afz": "round_half_away",
    "round_nearest_even": "round_half_even",
}
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(apply, function) for name, function in _MATH.items()},
    "abs": lambda x: abs(x) if x.is_float else values.maximum(x, -x),
    "add": operator.add,
    "divide": _divide,
    "is_finite": lambda x: abs(x) < np.inf,
    "logistic": lambda x: 1 / (1 + apply("exp", -x)),
    "multiply": operator.mul,
    "negate": operator.neg,
    "remainder": _remainder,
    **{
        name: functools.partial(_shift, name)
        for name in ("shift_left", "shift_right_arithmetic", "shift_right_logical")
    },
    "sign": _sign,
    "subtract": operator.sub,
}
_ON_ALL: dict[str, Callable[..., Any]] = {
    "and": operator.and_,
    "clamp": lambda low, x, high: values.minimum(values.maximum(x, low), high),
    "maximum": values.maximum,
    "minimum": values.minimum,
    "not": lambda x: x ^ _all_ones(x),
    "or": operator.or_,
    "select": where,
    "xor": operator.xor,
}
_HALVES = ("bfloat16", "float16")
_DTYPES = (
    "i1",
    "bf16",
    "f16",
    "f32",
    "f64",
    *(f"{u}i{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
)
# The result is an operand, or differs from one in its sign or by being whole.
_NEVER_ROUNDED = (
    *("abs", "ceil", "clamp", "floor", "maximum", "minimum", "negate", "select", "sign"),
    *("round_nearest_afz", "round_nearest_even"),
)
# A NaN from these is an operand or the CPU's default one, whose low bits cannot carry.
_KEEP_NANS_SHORT = ("add", "divide", "multiply", "subtract")
_FLOAT32, _WORD = np.dtype(np.float32), np.dtype(np.uint32)


def computed_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Floats of 16 bits are held in float32, and rounded after each operation as in JAX."""
    return _FLOAT32 if values.name_of(dtype) in _HALVES else dtype


def stored_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return BFLOAT16_BITS if values.name_of(dtype) == "bfloat16" else statements.stored_dtype(dtype)


def converted(x: Value, dtype: np.dtype[Any]) -> Value:
    return _rounded(values.convert(x, computed_as(dtype)), dtype)


def _rounded(x: Value, dtype: np.dtype[Any], has_short_nans: bool = False) -> Value:
    if values.name_of(dtype) == "float16":
        x = values.convert(values.convert(x, dtype), _FLOAT32)
    elif values.name_of(dtype) == "bfloat16":
        bits = bitcast(x, _WORD)
        nearest = bits + 0x7FFF + (bits // 2**16 & 1)
        if not has_short_nans:
            nearest = where(apply("unordered", x, x), bits | 2**22, nearest)
        x = bitcast(nearest & 0xFFFF0000, _FLOAT32)
    return x


def _reinterpreted(source: np.dtype[Any], target: np.dtype[Any]) -> Callable[..., Any] | None:
    names = {source.name, target.name}
    # Widening float16 changes the bits of some NaNs.
    if source.itemsize != target.itemsize or names & {"bool", "float16"}:
        return None
    if source.name == "bfloat16":
        return lambda x: values.convert(bitcast(x, _WORD) // 2**16, target)
    if target.name == "bfloat16":
        return lambda x: bitcast(values.convert(x, _WORD) * 2**16, _FLOAT32)
    return lambda x: bitcast(x, target)


def unsupported(*arrays: ir.Value) -> str | None:
    """None for arrays of known shape, with elements of types that this file computes in."""
    for type_ in (array.type for array in arrays):
        if not isinstance(type_, ir.RankedTensorType) or not (facts := ops.facts(type_)).is_known:
            return "its size is not known"
        if facts.element not in _DTYPES:
            return f"its dtype is {ops.dtype_of(facts.element).name}"
        if 0 in facts.shape:
            return "it is empty"
    return None


def objection(op: ir.Operation) -> str | None:
    """Why an operation has no `function_of`."""
    if function_of(op):
        return None
    if op.name not in table.named(Trait.ELEMENTWISE):
        return "it is not elementwise"
    return unsupported(*op.operands, op.result) or "our kernels lack it for these operands"


def function_of(op: ir.Operation) -> Callable[..., Any] | None:
    """What an operation does to elements, or None if this file cannot do it."""
    name = op.name.removeprefix("stablehlo.")
    if op.name not in table.named(Trait.ELEMENTWISE) or unsupported(*op.operands, op.result):
        return None
    source, target = ops.dtype(op.operands[0]), ops.dtype(op.result)
    match name:
        case "convert":
            return lambda x: converted(x, target)
        case "bitcast_convert":
            return _reinterpreted(source, target)
        case "compare" if "TOTALORDER" not in str(dict(op.attributes).get("compare_type")):
            direction = str(op.attributes["comparison_direction"])[-3:-1]
            return getattr(operator, direction.lower())  # type: ignore[no-any-return]
    function = _ON_ALL.get(name) or (None if source == BOOL else _ON_NUMBERS.get(name))
    if function is None or name in _NEVER_ROUNDED or computed_as(target) is target:
        return function
    return lambda *operands: _rounded(function(*operands), target, name in _KEEP_NANS_SHORT)
