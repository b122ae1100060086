"""Repairs for WebAssembly, where LLVM calls routines that IREE does not supply.

IREE's routines for float16 have other types than LLVM's calls of them, which makes a module
invalid. And its linker has no C library.
"""

import functools

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.kernels import values
from iree.jax.compiler.kernels.values import Value, where
from iree.jax.compiler.repairs import formulas, functions
from iree.jax.compiler.repairs.formulas import bits, from_bits, shift_left, shift_right

_FROM_LIBRARY = (
    "stablehlo.remainder",
    "stablehlo.round_nearest_afz",
    "stablehlo.round_nearest_even",
    "stablehlo.log",
    "arith.remf",
    "math.log",
    "math.round",
    "math.roundeven",
)
_KEEP_THE_BITS = ("arith.bitcast", "arith.constant", "arith.select")
# How much longer float32's fraction is than float16's, and how much larger its bias.
_DROPPED, _REBIAS = 13, (127 - 15) << 23


def needs_repair(module: ir.Module) -> bool:
    return any(
        op.name in _FROM_LIBRARY
        or any(map(_is_half, op.results))
        or any(map(_is_half, op.operands))
        for op in ops.find(module.operation)
    )


def _is_half(value: ir.Value) -> bool:
    return isinstance(getattr(value.type, "element_type", value.type), ir.F16Type)


def repair(module: ir.Module) -> None:
    # So that a matmul has operations to repair.
    ops.run_passes(module, "util.func(linalg-generalize-named-ops)")
    functions.replace(module, "arith.remf", functions.fmod)
    # IREE's needs a fused multiply-add to round as it does elsewhere.
    functions.replace(module, "math.log", functions.log)
    functions.replace(module, "math.round", functions.round_half_away)
    functions.replace(module, "math.roundeven", functions.round_half_even)
    extend = functools.partial(formulas.evaluate, _extend)
    truncate = functools.partial(formulas.evaluate, _truncate)
    for op in formulas.find(module.operation):
        if op.name not in _KEEP_THE_BITS:
            formulas.promote(op, ir.F16Type.get(), ir.F32Type.get(), extend, truncate)
    for op in ops.find(module.operation, "arith.extf", "arith.truncf"):
        if op.operands[0].type == op.result.type:
            ops.replace(op, op.operands[0])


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
