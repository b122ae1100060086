"""StableHLO's elementwise operations, on a kernel's scalars and vectors."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import ops
from iree.jax.compiler.kernels import values
from iree.jax.compiler.kernels.values import BOOL, Value, apply, cast, like, where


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
    count = cast("bitcast", count, np.dtype(f"u{_bits(a) // 8}"))
    limited = cast("bitcast", values.minimum(count, _bits(a) - 1), a.dtype)
    shifted = apply(f"arith.{name}", a, limited)
    return shifted if name == "shrsi" else where(count < _bits(a), shifted, 0)


def _sign(x: Value) -> Any:
    positive = where(x > 0, 1, x)
    return positive if _kind(x) == "u" else where(x < 0, -1, positive)


def _all_ones(x: Value) -> Any:
    return like(x, True if _kind(x) == "b" else -1)


def _kind(x: Value) -> str:
    return np.dtype(x.dtype).kind


def _bits(x: Value) -> int:
    return 8 * np.dtype(x.dtype).itemsize


def convert(x: Value, dtype: np.dtype[Any]) -> Any:
    if dtype == BOOL:
        return x != 0
    sign = "s" if _kind(x) == "i" else "u"
    is_wider = _kind(x) == "b" or 8 * dtype.itemsize > _bits(x)
    if x.is_float and dtype.kind == "f":
        return cast("extf" if is_wider else "truncf", x, dtype)
    if x.is_float:
        return cast("fptosi" if dtype.kind == "i" else "fptoui", x, dtype)
    if dtype.kind == "f":
        return cast(f"{sign}itofp", x, dtype)
    return cast(f"ext{sign}i" if is_wider else "trunci", x, dtype)


_MATH = {
    **{name: name for name in ("ceil", "floor", "log", "rsqrt", "sqrt", "tanh")},
    "count_leading_zeros": "ctlz",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "popcnt": "ctpop",
    "round_nearest_afz": "round",
    "round_nearest_even": "roundeven",
}
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(apply, f"math.{function}") for name, function in _MATH.items()},
    "abs": lambda x: abs(x) if x.is_float else values.maximum(x, -x),
    "add": operator.add,
    "divide": _divide,
    "is_finite": lambda x: abs(x) < np.inf,
    "multiply": operator.mul,
    "negate": operator.neg,
    "remainder": _remainder,
    "shift_left": functools.partial(_shift, "shli"),
    "shift_right_arithmetic": functools.partial(_shift, "shrsi"),
    "shift_right_logical": functools.partial(_shift, "shrui"),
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
_DTYPES = ("i1", "f32", "f64", *(f"{u}i{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))


def is_supported(value: ir.Value) -> bool:
    """Whether `value` is a static array with elements, of a type that this file computes in."""
    type_ = value.type
    if not isinstance(type_, ir.RankedTensorType) or ops.is_dynamic(value):
        return False
    return str(type_.element_type) in _DTYPES and 0 not in type_.shape


def function_of(op: ir.Operation) -> Callable[..., Any] | None:
    """What an operation does to elements, or None if this file cannot do it."""
    dialect, _, name = op.name.partition(".")
    if dialect != "stablehlo" or len(op.results) != 1 or not op.operands:
        return None
    if not all(map(is_supported, (*op.operands, op.result))):
        return None
    source, target = ops.dtype(op.operands[0]), ops.dtype(op.result)
    match name:
        case "convert":
            return lambda x: convert(x, target)
        case "bitcast_convert" if BOOL not in (source, target):
            is_alike = source.itemsize == target.itemsize
            return (lambda x: cast("bitcast", x, target)) if is_alike else None
        case "compare" if "TOTALORDER" not in str(dict(op.attributes).get("compare_type")):
            direction = str(op.attributes["comparison_direction"])[-3:-1]
            return getattr(operator, direction.lower())  # type: ignore[no-any-return]
    return _ON_ALL.get(name) or (None if source == BOOL else _ON_NUMBERS.get(name))
