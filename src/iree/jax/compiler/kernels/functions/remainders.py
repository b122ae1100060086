"""The remainder of floats, which is exact and has the sign of the dividend, as C's `fmod` has."""

import math
from collections.abc import Sequence

from iree.jax.compiler.kernels import formulas, statements, values
from iree.jax.compiler.kernels.functions import floats
from iree.jax.compiler.kernels.functions.floats import bits, info, shift_left, shift_right
from iree.jax.compiler.kernels.statements import Variable
from iree.jax.compiler.kernels.values import Number, Value, maximum, minimum, where


def remainder(x: Value, y: Value) -> Value:
    """A short quotient times either half of the divisor is exact, and so are the differences."""
    top, bottom, digits = abs(x), abs(y), int(info(x).nmant) + 1
    quotient, (high, low) = top / bottom, floats.halves(bottom)
    whole = quotient + floats.rounder(x) - floats.rounder(x)
    rest = top - whole * high - whole * low
    usual = floats.copysign(where(rest < 0, rest + bottom, rest), x)
    # At the ends of the range, a product could overflow or be flushed to zero.
    is_extreme = (bottom < info(x).tiny * 2.0**digits) | (top + bottom > info(x).max / 2)
    is_long = quotient > 2 ** (digits // 2 - 2)
    return _long_remainder.where(is_long | is_extreme, [usual], x, y)[0]


@formulas.Formula
def _long_remainder(x: Value, y: Value) -> Sequence[Value]:
    return formulas.lane_by_lane(lambda x, y: [by_long_division(x, y)], x, y)


def by_long_division(x: Value, y: Value, is_unrolled: bool = False) -> Number:
    """Divides the mantissas as integers. Unrolled, it has no loop, and so takes vectors too."""
    places, sign = int(info(x).nmant), floats.sign_bit(x)
    infinity = 2 * int(info(x).maxexp) - 1 << places

    def mantissa_and_exponent(magnitude: Value) -> tuple[Value, Value]:
        exponent = maximum(shift_right(magnitude, places), 1)
        return magnitude - shift_left(exponent - 1, places), exponent

    top, bottom = bits(x) & sign - 1, bits(y) & sign - 1
    (dividend, high), (divisor, low) = mantissa_and_exponent(top), mantissa_and_exponent(bottom)
    is_invalid = (top >= infinity) | (bottom > infinity) | (bottom == 0)
    gap = where(is_invalid, 0, maximum(high, low) - low)
    rest = _shifted_remainder(dividend, gap, maximum(divisor, 1), info(x).nexp, is_unrolled)

    # The result is `rest` last places of `y`. Converting `rest` to a float normalizes it.
    mantissa, exponent = mantissa_and_exponent(bits(values.convert(rest, x.dtype)))
    exponent, bias = exponent + low, int(info(x).maxexp) + places
    normal = shift_left(exponent - bias, places) + mantissa
    subnormal = shift_left(rest, minimum(low - 1, places))
    size = where(top < bottom, top, where((rest > 0) & (exponent >= bias), normal, subnormal))
    return where(is_invalid, math.nan, floats.from_bits(size | bits(x) & sign))


def _shifted_remainder(
    x: Value, gap: Value, divisor: Value, room: int, is_unrolled: bool
) -> Number:
    """Of `x << gap`. Beside a mantissa, a word has `room` for as many bits as an exponent has."""

    def divide() -> None:
        step = minimum(left.value, room)
        rest.value, left.value = shift_left(rest.value, step) % divisor, left.value - step

    with statements.scope():
        rest, left = Variable(x), Variable(gap)
        for _ in range(math.ceil(2**room / room) if is_unrolled else 1):
            divide()
        if not is_unrolled:
            with statements.while_(lambda: left.value > 0):
                divide()
    return rest.value
