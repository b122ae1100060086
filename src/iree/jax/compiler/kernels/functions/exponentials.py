"""The exponential, and the functions that are made of it."""

import math
from fractions import Fraction
from typing import NamedTuple

from iree.jax.compiler.kernels.functions import floats, series
from iree.jax.compiler.kernels.functions.floats import at_least, at_most, info, is_double
from iree.jax.compiler.kernels.values import Number, Value, where

LN2 = float(series.LN2)
# (x + 2) exp(x**2) erfc(x) in powers of (x - 2) / (x + 2): a minimax fit from 0 to 10, within 2e-8.
_SCALED_ERFC = (
    *(1.0215827, -0.6871609, 0.27947152, -0.036435902, -0.021502819),
    *(0.0064352094, 0.0030429286, -0.0007263488, -0.00052916224, -4.681236e-05),
)
# tanh(x) / x as a quotient in powers of x**2: a minimax fit from 0 to 8.7, within 2e-8. It then
# grows past one. A recurrent network waits for each tanh, and the exponential would take longer.
_TANH = (
    (1, 0.13403215, 0.0035219386, 2.1043757e-05, 1.3962077e-08),
    (1, 0.46736538, 0.025977224, 0.00033287567, 8.0238925e-07),
)


class _Power(NamedTuple):
    """Two to a whole `exponent`. The last bits of `biased` are the exponent's bits in a float."""

    exponent: Value
    biased: Value

    @classmethod
    def nearest(cls, x: Value) -> "_Power":
        biased = x + _offset(x)
        return cls(biased - _offset(x), biased)

    def number(self) -> Value:
        """For exponents of normal numbers. The one below those gives zero."""
        return floats.from_bits(
            floats.shift_left(floats.bits(self.biased), info(self.biased).nmant)
        )

    def capped(self) -> tuple[Value, Value]:
        """For an exponent that may be one too large: a finite power, and 1 if that is half."""
        biased = at_most(self.biased, _offset(self.biased) + info(self.biased).maxexp - 1)
        return self._replace(biased=biased).number(), self.biased - biased

    def times(self, x: Value) -> Number:
        power, excess = self.capped()
        product = x * power
        return product * excess + product


def _offset(x: Value) -> float:
    return floats.rounder(x) + int(info(x).maxexp) - 1


def _exponents(x: Value) -> tuple[float, float]:
    """Two to the first is taken for zero, and two to the second overflows."""
    return 1 - int(info(x).maxexp), int(info(x).maxexp) + 0.25


def _bounded(x: Value, unit: float = LN2) -> Number:
    lowest, highest = _exponents(x)
    return at_most(at_least(x, lowest * unit), highest * unit)


def ln2_in_parts(x: Value) -> list[float]:
    """The first part is short, so that it multiplies exactly with any exponent."""
    return series.pieces(series.LN2, [40 if is_double(x) else 14])


def _reduced(x: Value) -> tuple[_Power, Value]:
    """A power of two and a small `r`, such that exp(x) is that power times exp(r)."""
    power, (high, low) = _Power.nearest(x * (1 / LN2)), ln2_in_parts(x)
    return power, x - power.exponent * high - power.exponent * low


def _term(n: int) -> Fraction:
    return Fraction(1, math.factorial(n + 2))


def _curve(r: Value, extra_terms: int = 0) -> Number:
    """(exp(r) - 1 - r) / r**2, up to half of log(2) on either side."""
    count = (10 if is_double(r) else 5) + extra_terms
    return series.polynomial(r, series.fit(_term, -0.347, 0.347, count))


def _small_exp(r: Value) -> Number:
    return (_curve(r) * r + 1) * r + 1


def _small_expm1(r: Value) -> Number:
    return _curve(r) * (r * r) + r


def exp(x: Value) -> Number:
    power, r = _reduced(_bounded(x))
    return power.times(_small_exp(r))


def exp_of_negative(x: Value) -> Number:
    """Also of zero and NaN. It cannot overflow, which spares a quarter of the work."""
    power, r = _reduced(at_least(x, _exponents(x)[0] * LN2))
    return _small_exp(r) * power.number()


def exp_of_sum(rough: Value, high: Value, low: Value) -> Number:
    """exp(high + low), nearly always rounded correctly. Out of range, only `rough` counts."""
    power, ln2 = _Power.nearest(rough * (1 / LN2)), ln2_in_parts(high)
    high, low = high - power.exponent * ln2[0], low - power.exponent * ln2[1]
    r, (near, lost) = high + low, floats.ordered_sum(1, high)
    result = power.times(near + (_curve(r, 1) * (r * r) + (low + lost)))
    lowest, highest = _exponents(rough)
    return where(rough < lowest * LN2, 0, where(rough > highest * LN2, math.inf, result))


def exp2(x: Value) -> Number:
    x = _bounded(x, 1)
    power = _Power.nearest(x)
    return power.times(_small_exp((x - power.exponent) * LN2))


def expm1(x: Value) -> Number:
    power, r = _reduced(_bounded(x))
    scale, excess = power.capped()
    result = _small_expm1(r) * scale + (scale - 1)
    return where(x == 0, x, result * excess + result)


def logistic(x: Value) -> Number:
    return 1 / (1 + exp(-x))


def tanh(x: Value) -> Number:
    # Beyond 20, it rounds to one.
    size = at_most(abs(x), 20)
    if not is_double(x):
        above, below = (series.polynomial(size * size, terms) for terms in _TANH)
        return floats.copysign(at_most(size * above / below, 1), x)
    power, r = _reduced(2 * size)
    scale = power.number()
    grown = _small_expm1(r) * scale + (scale - 1)
    return floats.copysign(grown / (grown + 2), x)


def sinh_and_cosh(x: Value) -> tuple[Number, Number]:
    """From a quarter of exp(x), which is finite wherever they are."""
    power, r = _reduced(at_most(abs(x), (_exponents(x)[1] + 1) * LN2))
    scale = power._replace(biased=power.biased - 2).number()
    grown = _small_expm1(r) * scale + (scale - 0.25)
    inverse = 0.125 / (grown + 0.25)
    sinh = where(abs(x) > 1, 2 * grown + (0.5 - inverse), grown * (4 * inverse + 2))
    # A quarter of a tiny number may be flushed to zero.
    return where(abs(x) < 1e-10, x, floats.copysign(sinh, x)), 2 * grown + (0.5 + inverse)


def erfc(x: Value) -> Number:
    """For float32. An exact GELU calls it, and CHLO's formula is three times as long."""
    assert not is_double(x)
    size = at_most(abs(x), math.sqrt(-_exponents(x)[0] * LN2))
    inverse = 1 / (size + 2)
    scaled = series.polynomial((size - 2) * inverse, _SCALED_ERFC) * inverse
    # The exponential would magnify the square's rounding error, so it is kept in two parts.
    (high, low), ln2 = floats.halves(size), ln2_in_parts(x)
    square, rest = high * high, low * (size + high)
    power = _Power.nearest((square + rest) * (-1 / LN2))
    r = (power.exponent * -ln2[0] - square) - (power.exponent * ln2[1] + rest)
    tail = scaled * _small_exp(r) * power.number()
    return where(x < 0, 2 - tail, tail)
