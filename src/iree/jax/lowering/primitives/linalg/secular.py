"""The eigenvalues and eigenvectors of a diagonal matrix plus `z z^T`, with a lane for each.

The diagonal has the poles of the secular function `1 + sum(z**2 / (pole - x))`, whose roots are the
eigenvalues. For singular values it has their squares. A root is held as the nearest pole, its
origin, and a shift from there, so that its distance from every pole is accurate.
"""

from dataclasses import dataclass

import numpy as np

from iree.jax.compiler.kernels import shuffles, summation, values
from iree.jax.compiler.kernels.statements import Variable, loop, while_
from iree.jax.compiler.kernels.values import Lanes, Number, sqrt, where, with_sign
from iree.jax.lowering.primitives.linalg import vectors
from iree.jax.lowering.primitives.linalg.common import Row
from iree.jax.lowering.primitives.linalg.vectors import places

# A root takes about five steps. With this many, bisection alone would have found it.
_MOST_STEPS = 400
# The terms in a block of a sum.
SUM_BLOCK = 16


def gap(pole: Number, origin: Number, is_squared: bool) -> Number:
    """The difference of two poles on the diagonal, without cancellation."""
    return (pole - origin) * (pole + origin) if is_squared else pole - origin


@dataclass(frozen=True)
class Equation:
    """One with `count` ascending poles that are distinct, and no `z` that is negligible.

    The rows must have room for one more vector.
    """

    count: Number
    poles: Row
    z: Row
    origins: Row
    shifts: Row
    is_squared: bool

    def find_roots(self) -> None:
        """Writes `origins` and `shifts`. A root that does not converge is NaN."""
        reach = Variable(self.z.zero())
        with loop(0, self.count) as i:
            reach.value += 2 * self.z[i] * self.z[i]
        for lanes in vectors.lanes(self.z):
            with loop(0, self.count, lanes) as first:
                self._find(Lanes(first, lanes), reach.value)

    def _find(self, j: Lanes, reach: Number) -> None:
        eps = float(np.finfo(self.z.dtype).eps)
        is_inner, following = places(j) + 1 < self.count, self.poles[j + 1]
        origin, weight = Variable(self.poles[j]), Variable(self.z[j] * self.z[j])
        shift = Variable(where(is_inner, gap(following, origin.value, self.is_squared) / 2, reach))
        # The root's distance from its origin lies between these.
        least, most = Variable(self.z.zero(j.lanes)), Variable(shift.value)
        is_open, steps = Variable(places(j) < self.count), Variable(0)
        with while_(lambda: _any(is_open.value) & (steps.value < _MOST_STEPS)):
            rest, slope, curve, magnitude = self._other_terms(origin.value, shift.value)
            residual, distance = rest - weight.value, abs(shift.value)
            is_root = abs(residual) <= eps * (magnitude + weight.value)
            # The first step begins halfway to the next pole, and may find that one nearer.
            turns = (steps.value == 0) & is_inner & (residual < 0) & ~is_root
            most.value = where(residual > 0, distance, most.value)
            least.value = where((residual < 0) & ~turns, distance, least.value)

            ratio = _ratio_to_root(weight.value, rest, slope, curve)
            new = distance * ratio
            # The error of a step is the cube of its length.
            is_short = abs(ratio - 1) <= eps ** (1 / 3) / 4
            is_inside = (least.value <= new) & (new <= most.value) & (new > 0)
            middle = where(least.value > 0, sqrt(least.value) * sqrt(most.value), most.value / 8)
            new = where(is_inside | is_short, new, where(is_root, distance, middle))
            moved = where(turns, -distance, with_sign(new, shift.value))
            shift.value = where(is_open.value, moved, shift.value)
            origin.value = where(turns, following, origin.value)
            weight.value = where(turns, self.z[j + 1] * self.z[j + 1], weight.value)
            is_open.value &= turns | ~(is_root | is_short)
            steps.value += 1
        self.origins[j], self.shifts[j] = origin.value, where(is_open.value, np.nan, shift.value)

    def _other_terms(self, origin: Number, shift: Number) -> list[Number]:
        """The function without its origin's term, times `shift`, as a series in a relative step.

        Returns three coefficients, and the sum of the first one's absolute terms.
        """
        totals = [Variable(values.like(shift, 0)) for _ in range(4)]
        with summation.loops([self.count], totals[:1], SUM_BLOCK) as (i,):
            distance = gap(self.poles[i], origin, self.is_squared)
            nearness = where(distance == 0, 0, shift / (distance - shift))
            term = self.z[i] * self.z[i] * nearness
            slope = term * nearness
            for total, new in zip(totals, (term, slope, slope * nearness, abs(term)), strict=True):
                total.value += new
        rest, slope, curve, magnitude = (total.value for total in totals)
        return [rest + shift, slope, curve, magnitude + abs(shift)]

    def correct_z(self) -> None:
        """Gives `z` the values for which the computed roots are exact, by Löwner's formula.

        Gu and Eisenstat showed that the eigenvectors are then orthogonal.
        """
        for lanes in vectors.lanes(self.z):
            with loop(0, self.count, lanes) as first:
                j = Lanes(first, lanes)
                pole, product = self.poles[j], Variable(values.filled(1, self.z.dtype, lanes))
                with loop(0, self.count) as i:
                    to_root = self.shifts[i] + gap(self.origins[i], pole, self.is_squared)
                    to_pole = gap(self.poles[i], pole, self.is_squared)
                    product.value *= to_root / where(to_pole == 0, 1, to_pole)
                self.z[j] = with_sign(sqrt(abs(product.value)), self.z[j])


def _ratio_to_root(weight: Number, rest: Number, slope: Number, curve: Number) -> Number:
    """The root `y` of `rest + slope * (y - 1) / (1 - bend * (y - 1)) - weight / y`.

    That model has the origin's term as it is, and one pole that stands for all the others.
    """
    bend, scale = where(slope > 0, curve / slope, 0), slope + weight
    weight, rest, slope = weight / scale, rest / scale, slope / scale
    a, b, c = slope - bend * rest, rest + bend * (rest + weight) - slope, weight * (1 + bend)
    root = sqrt(abs(b * b + 4 * a * c))
    return where(b > 0, 2 * c, root - b) / where(b > 0, b + root, 2 * a)


def _any(mask: Number) -> Number:
    return shuffles.across(mask, lambda a, b: a | b)
