"""Functions of C's library, from operations that every target computes exactly."""

import math

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.kernels import values
from iree.jax.compiler.kernels.values import Value, maximum, minimum, where
from iree.jax.compiler.repairs import formulas
from iree.jax.compiler.repairs.formulas import bits, from_bits, shift_left, shift_right

# As the bits of a float32.
_ONE, _ROOT_OF_HALF = 0x3F800000, 0x3F3504F3
# It has so few bits that its product with any exponent is exact.
_SHORT_LOG_2 = round(math.log(2) * 2**16) / 2**16


def replace(module: ir.Module, name: str, formula: formulas.Formula) -> None:
    """Narrower floats go through float32."""
    float32 = ir.F32Type.get()
    for op in formulas.find(module.operation, name):
        narrow = formulas.element(op.result.type)
        if narrow.width >= float32.width:
            ops.replace(op, formulas.evaluate(formula, *op.operands))
        else:
            operands = (formulas.convert("extf", x, float32) for x in op.operands)
            result = formulas.evaluate(formula, *operands)
            ops.replace(op, formulas.convert("truncf", result, narrow))


def fmod(x: Value, y: Value) -> Value:
    """Long division of the mantissas, with no loop, so that it can be vectorized."""
    info = np.finfo(np.dtype(x.dtype))
    sign, infinity = 1 << info.bits - 1, 2 * info.maxexp - 1 << info.nmant

    def mantissa_and_exponent(magnitude: Value) -> tuple[Value, Value]:
        exponent = maximum(shift_right(magnitude, info.nmant), 1)
        return magnitude - shift_left(exponent - 1, info.nmant), exponent

    top, bottom = bits(x) & sign - 1, bits(y) & sign - 1
    (rest, high), (divisor, low) = mantissa_and_exponent(top), mantissa_and_exponent(bottom)
    divisor, places = maximum(divisor, 1), maximum(high, low) - low
    # Beside a mantissa, a word has room for as many bits as an exponent has.
    for _ in range(math.ceil(2 * info.maxexp / info.nexp)):
        step = minimum(places, info.nexp)
        rest, places = shift_left(rest, step) % divisor, places - step

    # The result is `rest` last places of `y`. Converting `rest` to a float normalizes it.
    mantissa, exponent = mantissa_and_exponent(bits(values.convert(rest, x.dtype)))
    exponent, bias = exponent + low, info.maxexp + info.nmant
    normal = shift_left(exponent - bias, info.nmant) + mantissa
    subnormal = shift_left(rest, minimum(low - 1, info.nmant))
    size = where(top < bottom, top, where((rest > 0) & (exponent >= bias), normal, subnormal))
    is_invalid = (top >= infinity) | (bottom > infinity) | (bottom == 0)
    remainder: Value = where(is_invalid, math.nan, from_bits(size | bits(x) & sign))
    return remainder


def log(x: Value) -> Value:
    """Of a float32, nearly always rounded correctly, and with no fused multiply-add."""
    # The mantissa is taken between the roots of 1/2 and 2.
    moved = bits(x) + (_ONE - _ROOT_OF_HALF)
    exponent = values.convert(shift_right(moved, 23), x.dtype) - 127
    f = from_bits((moved & 0x7FFFFF) + _ROOT_OF_HALF) - 1
    # log(1 + f) is twice the inverse hyperbolic tangent of `s`.
    s, half_square = f / (f + 2), f * f / 2
    z = s * s
    series = z * (2 / 3 + z * (2 / 5 + z * (2 / 7 + z * (2 / 9))))
    small = s * (half_square + series) + exponent * (math.log(2) - _SHORT_LOG_2) - half_square
    finite = where(x < np.inf, small + f + exponent * _SHORT_LOG_2, x)
    result: Value = where(abs(x) < 2.0**-126, -np.inf, where(x < 0, math.nan, finite))
    return result


def copysign(size: Value, sign: Value) -> Value:
    mask = 1 << 8 * np.dtype(size.dtype).itemsize - 1
    return from_bits(bits(size) & (mask - 1) | bits(sign) & mask)


def trunc(x: Value) -> Value:
    return copysign(values.apply("floor", abs(x)), x)


def round_half_away(x: Value) -> Value:
    whole = values.apply("floor", abs(x))
    return copysign(where(abs(x) - whole >= 0.5, whole + 1, whole), x)


def round_half_even(x: Value) -> Value:
    whole = values.apply("floor", abs(x))
    is_odd = values.apply("floor", whole / 2) * 2 < whole
    is_up = (abs(x) - whole > 0.5) | (abs(x) - whole == 0.5) & is_odd
    return copysign(where(is_up, whole + 1, whole), x)
