"""How a kernel holds, stores and converts each dtype."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import builder, float8, nodes, statements, values
from iree.jax.compiler.kernels.nodes import Buffer
from iree.jax.compiler.kernels.statements import BFLOAT16_BITS, Array
from iree.jax.compiler.kernels.values import Value, apply, bitcast, where

_NARROW_FLOATS = ("bfloat16", "float16", *float8.FORMATS)
_FLOAT32, _WORD = np.dtype(np.float32), np.dtype(np.uint32)


def computed_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which a kernel holds numbers of `dtype`.

    Floats of 8 and 16 bits are held in float32, and rounded after each operation as in JAX.
    """
    return _FLOAT32 if values.name_of(dtype) in _NARROW_FLOATS else dtype


def stored_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if values.name_of(dtype) in float8.FORMATS:
        return float8.BITS
    return BFLOAT16_BITS if values.name_of(dtype) == "bfloat16" else statements.stored_dtype(dtype)


def array_in(plane: Buffer, dtype: np.dtype[Any], shape: Sequence[Size]) -> Array:
    """An array of `dtype`, in memory of the dtype that `stored_as` gives."""
    encoding = float8.FORMATS.get(values.name_of(dtype))
    return Array((plane,), computed_as(dtype), tuple(shape), encoding=encoding)


def converted(x: Value, dtype: np.dtype[Any]) -> Value:
    if values.name_of(x.dtype) == "float64" and values.name_of(dtype) in float8.FORMATS:
        return rounded(_narrowed_to_odd(x), dtype)
    return rounded(values.convert(x, computed_as(dtype)), dtype)


def _narrowed_to_odd(x: Value) -> Value:
    """A float32 that is odd unless it is exact, so a second rounding meets no false tie."""
    nearest = values.convert(x, _FLOAT32)
    bits, back = bitcast(nearest, _WORD), values.convert(nearest, x.dtype)
    truncated = where(abs(back) > abs(x), bits - 1, bits)
    return bitcast(where(back == x, bits, truncated | 1), _FLOAT32)


def rounded(x: Value, dtype: np.dtype[Any], has_short_nans: bool = False) -> Value:
    if values.name_of(dtype) == "float16":
        x = values.convert(values.convert(x, dtype), _FLOAT32)
    elif values.name_of(dtype) == "bfloat16":
        bits = bitcast(x, _WORD)
        nearest = bits + 0x7FFF + (bits // 2**16 & 1)
        if not has_short_nans:
            nearest = where(apply("unordered", x, x), bits | 2**22, nearest)
        x = bitcast(nearest & 0xFFFF0000, _FLOAT32)
    elif encoding := float8.FORMATS.get(values.name_of(dtype)):
        x = encoding.decoded(encoding.encoded(x))
    return x


def to_bits(x: Value, dtype: np.dtype[Any]) -> Any:
    bits = np.dtype(f"u{dtype.itemsize}")
    if encoding := float8.FORMATS.get(dtype.name):
        return encoding.encoded(x)
    if dtype.name == "bfloat16":
        return values.convert(bitcast(x, _WORD) // 2**16, bits)
    return bitcast(values.convert(x, dtype), bits)


def from_bits(bits: Value, dtype: np.dtype[Any]) -> Any:
    if encoding := float8.FORMATS.get(dtype.name):
        return encoding.decoded(bits)
    if dtype.name == "bfloat16":
        return bitcast(values.convert(bits, _WORD) * 2**16, _FLOAT32)
    return values.convert(bitcast(bits, dtype), computed_as(dtype))


def bind(dtype: np.dtype[Any], shape: Sequence[Size]) -> Array:
    """The kernel's next operand or result."""
    return array_in(statements.next_binding(stored_as(dtype), math.prod(shape)), dtype, shape)


def on_stack(dtype: np.dtype[Any], length: int) -> Array:
    """Flat memory that each workgroup has to itself."""
    plane = builder.current().new_buffer(stored_as(dtype).name, length, nodes.STACK)
    return array_in(plane, dtype, (length,))


def shared(dtype: np.dtype[Any], length: int) -> Array:
    """Flat memory for the threads of a GPU's group. Not every GPU has it for narrow types."""
    stored = dtype if dtype.itemsize >= _WORD.itemsize else _WORD
    return Array((builder.current().new_buffer(stored.name, length, nodes.SHARED),), dtype, (-1,))
