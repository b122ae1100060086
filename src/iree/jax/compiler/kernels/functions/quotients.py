"""The quotient of two complex numbers, from their parts."""

import math
from collections.abc import Sequence

from iree.jax.compiler.kernels import formulas
from iree.jax.compiler.kernels.functions.floats import copysign
from iree.jax.compiler.kernels.values import Number, Value, like, where


def quotient(a: Value, b: Value, c: Value, d: Value) -> Sequence[Value]:
    """(a + bi) / (c + di) by Smith's method, which squares nothing and so seldom overflows."""
    is_flat = abs(c) >= abs(d)
    large, small = where(is_flat, c, d), where(is_flat, d, c)
    ratio = small / large
    denominator = small * ratio + large
    real = where(is_flat, b * ratio + a, a * ratio + b) / denominator
    imag = where(is_flat, b - a * ratio, b * ratio - a) / denominator
    return _special_quotient.where((real != real) & (imag != imag), [real, imag], a, b, c, d)


@formulas.Formula
def _special_quotient(a: Value, b: Value, c: Value, d: Value) -> Sequence[Value]:
    """C's answers for a zero or infinite operand, where Smith's method gives only NaNs."""
    infinity = copysign(like(c, math.inf), c)
    vanishing = _turned(a, b, _direction(c), _direction(d), 0)
    exploding = _turned(_direction(a), _direction(b), c, d, math.inf)
    result = [like(a, math.nan)] * 2
    for applies, parts in (
        (_is_infinite(c, d) & _is_finite(a, b), vanishing),
        (_is_infinite(a, b) & _is_finite(c, d), exploding),
        ((c == 0) & (d == 0), (infinity * a, infinity * b)),
    ):
        result = [where(applies, new, old) for new, old in zip(parts, result, strict=True)]
    return result


def _direction(part: Value) -> Value:
    return copysign(where(abs(part) == math.inf, like(part, 1), 0), part)


def _turned(a: Value, b: Value, c: Value, d: Value, size: float) -> tuple[Value, Value]:
    return size * (a * c + b * d), size * (b * c - a * d)


def _is_finite(real: Value, imag: Value) -> Number:
    return (abs(real) < math.inf) & (abs(imag) < math.inf)


def _is_infinite(real: Value, imag: Value) -> Number:
    return (abs(real) == math.inf) | (abs(imag) == math.inf)
