"""Computes in float32 what a CPU's kernel does in bfloat16, for which LLVM would call routines."""

import functools

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.kernels import values
from iree.jax.compiler.kernels.functions.floats import bits, from_bits, shift_left, shift_right
from iree.jax.compiler.kernels.values import Value, where
from iree.jax.compiler.repairs import formulas


def emulate(module: ir.Module) -> None:
    extend = functools.partial(formulas.evaluate, _extend)
    truncate = functools.partial(formulas.evaluate, _truncate)
    formulas.promote_all(module, ir.BF16Type.get(), extend, truncate)


def _extend(x: Value) -> Value:
    return from_bits(shift_left(values.convert(bits(x), np.dtype(np.uint32)), 16))


def _truncate(x: Value) -> Value:
    """Rounds to the nearest, and ties to even."""
    nearest = bits(x) + 0x7FFF + (shift_right(bits(x), 16) & 1)
    half = shift_right(where(x != x, bits(x) | 2**22, nearest), 16)
    return values.bitcast(values.convert(half, np.dtype(np.uint16)), np.dtype("bfloat16"))
