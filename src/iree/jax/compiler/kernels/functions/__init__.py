"""The elementary functions of float32 and float64, to within a few last places over all numbers.

Each is written once, on a kernel's values. Our kernels use them directly, and
`graph/elementary.py` spells them out in StableHLO for portable MLIR. They hold whether or not a
product is fused into a sum, call no routine of C's, and may take subnormal numbers for zero.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from iree.jax.compiler.kernels import formulas, sharing, values
from iree.jax.compiler.kernels.formulas import Formula
from iree.jax.compiler.kernels.functions import (
    exponentials,
    floats,
    logarithms,
    quotients,
    remainders,
    threefry,
    trigonometric,
)
from iree.jax.compiler.kernels.values import Value, where

_exp2, _power = Formula(exponentials.exp2), Formula(logarithms.power)
_sin_and_cos = Formula(trigonometric.sin_and_cos)
_sinh_and_cosh = Formula(exponentials.sinh_and_cosh)
_quotient, _threefry = Formula(quotients.quotient), Formula(threefry.threefry)
# The exponents that XLA simplifies too.
_SIMPLE_POWERS: dict[float | None, Callable[[Value], Any]] = {
    -1: lambda x: 1 / x,
    0.5: lambda x: where(x == -np.inf, np.inf, abs(values.sqrt(x))),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}


def _any_power(x: Value, y: Value) -> Any:
    if simple := _SIMPLE_POWERS.get(values.known_float(y)):
        return simple(x)
    return _exp2(y) if values.known_float(x) == 2 else _power(x, y)


def _tan(x: Value) -> Any:
    sin, cos = _sin_and_cos(x)
    return sin / cos


# By the names in `ir/table.py`. `erfc` is only for float32, and Threefry is for uint32.
BY_NAME: dict[str, Callable[..., Any]] = {
    "atan2": Formula(trigonometric.atan2),
    "cbrt": Formula(logarithms.cbrt),
    "cosh": lambda x: _sinh_and_cosh(x)[1],
    "cosine": lambda x: _sin_and_cos(x)[1],
    "erfc": Formula(exponentials.erfc),
    "exp2": _exp2,
    "exponential": Formula(exponentials.exp),
    "exponential_minus_one": Formula(exponentials.expm1),
    "imaginary_quotient": lambda *parts: _quotient(*parts)[1],
    "log": Formula(logarithms.log),
    "log2": Formula(logarithms.log2),
    "log_plus_one": Formula(logarithms.log1p),
    "logistic": Formula(exponentials.logistic),
    "next_after": Formula(floats.next_after),
    "power": _any_power,
    "real_quotient": lambda *parts: _quotient(*parts)[0],
    "remainder": Formula(remainders.remainder),
    "sine": lambda x: _sin_and_cos(x)[0],
    "sinh": lambda x: _sinh_and_cosh(x)[0],
    "tan": _tan,
    "tanh": Formula(exponentials.tanh),
    "threefry_first": lambda *words: _threefry(*words)[0],
    "threefry_second": lambda *words: _threefry(*words)[1],
}


@functools.cache
def length(name: str, dtype: np.dtype[Any], operands: int) -> int:
    """About how many instructions a function usually takes, in a dtype that kernels compute in."""
    return sharing.length(formulas.trace(BY_NAME[name], [(dtype.name, 1)] * operands).statements)
