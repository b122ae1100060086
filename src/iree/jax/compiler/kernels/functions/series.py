"""Constants and polynomials, derived in exact arithmetic so that all machines agree on them."""

import functools
from collections.abc import Callable, Sequence
from fractions import Fraction

from iree.jax.compiler.kernels.values import Number, Value

LN2 = Fraction(sum(Fraction(2, k * 3**k) for k in range(1, 81, 2)))
# So many more terms of a Taylor series are worked into a fit.
_SPARE_TERMS = 8
# From so many terms on, two chains of products nearly halve the wait, for one more product.
_LONG = 6


def polynomial(x: Value, coefficients: Sequence[float]) -> Number:
    """The constant term comes first."""
    if len(coefficients) < _LONG:
        return _horner(x, coefficients)
    square = x * x
    # The constant is added last, so that the rounding errors of the rest are small beside it.
    odd, even = _horner(square, coefficients[1::2]), _horner(square, coefficients[2::2])
    return (even * x + odd) * x + coefficients[0]


def _horner(x: Value, coefficients: Sequence[float]) -> Number:
    return functools.reduce(lambda total, term: total * x + term, reversed(coefficients))


@functools.cache
def fit(term: Callable[[int], Fraction], low: float, high: float, count: int) -> list[float]:
    """So many coefficients, which are nearly the best for a power series between two bounds.

    It cancels each later term with a multiple of a Chebyshev polynomial, whose error is even.
    """
    terms = [term(n) for n in range(count + _SPARE_TERMS)]
    start, end = (Fraction(x).limit_denominator(10**4) for x in (low, high))
    shift, scale = (start + end) / (start - end), 2 / (end - start)
    chebyshev, zero = [[Fraction(1)], [shift, scale]], [Fraction(0)]
    while len(chebyshev) < len(terms):
        before, last = chebyshev[-2:]
        columns = zip(last + zero, zero + last, before + 2 * zero, strict=True)
        chebyshev.append([2 * (shift * a + scale * b) - c for a, b, c in columns])
    while len(terms) > count:
        *lower, leading = chebyshev[len(terms) - 1]
        factor = terms.pop() / leading
        terms = [a - factor * b for a, b in zip(terms, lower, strict=True)]
    return list(map(float, terms))


def pieces(number: Fraction, places: Sequence[int]) -> list[float]:
    """Parts of a sum. Each ends so many binary places after the point, and the last is the rest."""
    parts = []
    for count in places:
        parts.append(Fraction(round(number * 2**count), 2**count))
        number -= parts[-1]
    return list(map(float, (*parts, number)))


@functools.cache
def pi(bits: int) -> Fraction:
    """By Machin's formula."""

    def arctan_of_inverse(n: int) -> int:
        terms = range(bits // 4)
        return sum((-1) ** k * (2**bits // (n ** (2 * k + 1) * (2 * k + 1))) for k in terms)

    return Fraction(16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239), 2**bits)
