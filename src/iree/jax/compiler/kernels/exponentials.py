"""An exponential for float32 that cannot overflow, and so takes a third less work than IREE's."""

import math

import numpy as np

from iree.jax.compiler.kernels import values
from iree.jax.compiler.kernels.values import Value

# exp(r) in powers of r: a minimax fit up to half of log(2) on either side, within 2e-8.
SERIES = (1.0, 1.0, 0.49999994, 0.1666643, 0.041668005, 0.008374184, 0.001384362)
# The first part is short, so that it multiplies exactly with any exponent.
LN2 = 0.693359375, math.log(2) - 0.693359375
# A sum with this is rounded to a whole number, and its last bits are that number as an exponent.
ROUNDER = 1.5 * 2**23 + 127
# Its exponent has the bits of zero.
LOWEST = -88.0


def exp_of_negative(x: Value) -> Value:
    """Also of zero and NaN."""
    x = values.where(x < LOWEST, LOWEST, x)
    rounded = x * (1 / math.log(2)) + ROUNDER
    exponent = rounded - ROUNDER
    reduced = x - exponent * LN2[0] - exponent * LN2[1]
    series = values.like(x, SERIES[-1])
    for coefficient in reversed(SERIES[:-1]):
        series = series * reduced + coefficient
    bits = values.bitcast(rounded, np.dtype(np.uint32)) * 2**23
    result: Value = series * values.bitcast(bits, np.dtype(np.float32))
    return result
