"""StableHLO's elementwise operations, on a kernel's scalars and vectors."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from iree.jax.compiler.kernels import dtypes, functions, values
from iree.jax.compiler.kernels.values import BOOL, Value, apply, bitcast, like, where


def _divide(a: Value, b: Value) -> Any:
    return a / b if a.is_float else where(b == 0, _all_ones(a), a / _safe_divisor(a, b))


def _remainder(a: Value, b: Value) -> Any:
    if a.is_float:
        return functions.BY_NAME["remainder"](a, b)
    return where(b == 0, a, a % _safe_divisor(a, b))


def _safe_divisor(a: Value, b: Value) -> Any:
    """The divisor `b`, with 1 wherever dividing `a` by it would trap."""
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
    **{name: name for name in ("ceil", "count_leading_zeros", "floor", "fma", "rsqrt", "sqrt")},
    "popcnt": "count_ones",
    "round_nearest_afz": "round_half_away",
    "round_nearest_even": "round_half_even",
}
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(apply, function) for name, function in _MATH.items()},
    **functions.BY_NAME,
    "abs": lambda x: abs(x) if x.is_float else values.maximum(x, -x),
    "add": operator.add,
    "divide": _divide,
    "is_finite": lambda x: abs(x) < np.inf,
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
_ON_BOOLEANS: dict[str, Callable[..., Any]] = {"add": operator.or_, "multiply": operator.and_}
# The result is an operand, or differs from one in its sign or by being whole.
_NEVER_ROUNDED = (
    *("abs", "ceil", "clamp", "floor", "maximum", "minimum", "negate", "select", "sign"),
    *("round_nearest_afz", "round_nearest_even"),
)
# A NaN from these is an operand or the CPU's default one, whose low bits cannot carry.
_KEEP_NANS_SHORT = ("add", "divide", "multiply", "subtract")


@functools.cache
def function(name: str, source: np.dtype[Any], target: np.dtype[Any]) -> Callable[..., Any] | None:
    """What an operation does to elements, given the dtypes of its first operand and its result.

    `name` has no prefix. That of a comparison is as in "compare LT" or "compare LT TOTALORDER".
    """
    match name.split():
        case ["convert"]:
            return lambda x: dtypes.converted(x, target)
        case ["bitcast_convert"]:
            return lambda x: dtypes.from_bits(dtypes.to_bits(x, source), target)
        case ["compare", direction]:
            return _comparison(direction)
        case ["compare", direction, "TOTALORDER"]:
            return lambda a, b: _comparison(direction)(_in_total_order(a), _in_total_order(b))
    exact = _ON_ALL.get(name) or (_ON_BOOLEANS if source == BOOL else _ON_NUMBERS).get(name)
    if exact is None or name in _NEVER_ROUNDED or dtypes.computed_as(target) is target:
        return exact
    return lambda *operands: dtypes.rounded(exact(*operands), target, name in _KEEP_NANS_SHORT)


def _comparison(direction: str) -> Callable[..., Any]:
    compare: Callable[..., Any] = getattr(operator, direction.lower())
    return compare


def _in_total_order(x: Value) -> Any:
    """A signed integer that compares as the float does, with -0 below 0 and NaNs at the ends."""
    bits = bitcast(x, np.dtype(f"i{_bits(x) // 8}"))
    return where(bits < 0, bits ^ (2 ** (_bits(x) - 1) - 1), bits)
