"""Functions of C's library, from operations that every target computes exactly."""

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.kernels import values
from iree.jax.compiler.kernels.functions.floats import bits, copysign, shift_right
from iree.jax.compiler.kernels.values import Value, where
from iree.jax.compiler.repairs import formulas


def replace(module: ir.Module, name: str, formula: formulas.Formula) -> None:
    """Narrower floats go through float32."""
    float32 = ir.F32Type.get()
    for op in formulas.find(module.operation, name):
        narrow = formulas.element(op.result.type)
        if narrow.width >= float32.width or isinstance(narrow, ir.IntegerType):
            ops.replace(op, formulas.evaluate(formula, *op.operands))
        else:
            operands = (formulas.convert("extf", x, float32) for x in op.operands)
            result = formulas.evaluate(formula, *operands)
            ops.replace(op, formulas.convert("truncf", result, narrow))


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


def count_ones(x: Value) -> Value:
    """Adds neighbouring bits, then pairs of them, and so on."""
    width, count = 8 * np.dtype(x.dtype).itemsize, bits(x)
    for step in (2**n for n in range(width.bit_length() - 1)):
        mask = (2**width - 1) // (2**step + 1)
        count = (count & mask) + (shift_right(count, step) & mask)
    return count


def count_leading_zeros(x: Value) -> Value:
    width, smeared = 8 * np.dtype(x.dtype).itemsize, bits(x)
    for step in (2**n for n in range(width.bit_length() - 1)):
        smeared |= shift_right(smeared, step)
    return count_ones(smeared ^ (2**width - 1))
