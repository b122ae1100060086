"""Repairs for WebAssembly, where LLVM calls routines that IREE does not supply.

IREE's routines for float16 have other types than LLVM's calls of them, which makes a module
invalid. And its linker has no C library.
"""

import functools

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.kernels import values
from iree.jax.compiler.kernels.functions.floats import bits, from_bits, shift_left, shift_right
from iree.jax.compiler.kernels.values import Value, where
from iree.jax.compiler.repairs import formulas, functions

# How much longer float32's fraction is than float16's, and how much larger its bias.
_DROPPED, _REBIAS = 13, (127 - 15) << 23


def repair(module: ir.Module) -> None:
    functions.replace(module, "math.round", functions.round_half_away)
    functions.replace(module, "math.roundeven", functions.round_half_even)
    extend = functools.partial(formulas.evaluate, _extend)
    truncate = functools.partial(formulas.evaluate, _truncate)
    formulas.promote_all(module, ir.F16Type.get(), extend, truncate)


def _extend(x: Value) -> Value:
    word = values.convert(bits(x), np.dtype(np.uint32))
    size = word & 0x7FFF
    normal = shift_left(size, _DROPPED) + _REBIAS
    subnormal = bits(
        values.convert(values.bitcast(size, np.dtype(np.int32)), np.dtype(np.float32)) * 2.0**-24
    )
    wide = where(size < 0x400, subnormal, where(size < 0x7C00, normal, normal + _REBIAS))
    return from_bits(wide | shift_left(word & 0x8000, 16))


def _truncate(x: Value) -> Value:
    """Rounds to the nearest, and ties to even."""
    size = bits(x) & 0x7FFFFFFF
    below_half = (1 << _DROPPED - 1) - 1
    normal = shift_right(size - _REBIAS + below_half + (shift_right(size, _DROPPED) & 1), _DROPPED)
    # The last place of 1/2 is that of float16's subnormal numbers, so the sum does the rounding.
    subnormal = bits(abs(x) + 0.5) & 0x7FF
    rounded = where(abs(x) < 2.0**-14, subnormal, values.minimum(normal, 0x7C00))
    half = where(x != x, 0x7E00, rounded) | shift_right(bits(x), 16) & 0x8000
    return from_bits(values.convert(half, np.dtype(np.uint16)))
