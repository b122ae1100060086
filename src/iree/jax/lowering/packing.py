"""Stores weights of the types that IREE lacks as bytes, with two or four numbers in one."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from iree.jax.format.arrays import CARRIED_DTYPES, carrier
from iree.jax.lowering.primitives.registry import standard_config


def is_packed(array: Any) -> bool:
    return array.dtype.name in CARRIED_DTYPES


def packed(array: Any) -> Any:
    """A weight as a module stores it. The first number of a byte is in its low bits."""
    if not is_packed(array):
        return array
    bits, each = _widths(array.dtype)
    codes = np.asarray(array).reshape(-1).view(np.uint8) & np.uint8(2**bits - 1)
    groups = np.pad(codes, (0, -codes.size % each)).reshape(-1, each)
    return np.bitwise_or.reduce(groups << np.arange(0, 8, bits, dtype=np.uint8), 1)


def packed_type(aval: Any) -> Any:
    if not is_packed(aval):
        return aval
    return jax.core.ShapedArray((math.ceil(aval.size / _widths(aval.dtype)[1]),), np.uint8)


def unpacked(stored: jax.Array, aval: Any) -> jax.Array:
    if not is_packed(aval):
        return stored
    bits, each = _widths(aval.dtype)
    table = np.arange(2**bits, dtype=np.uint8).view(aval.dtype).astype(carrier(aval.dtype.name))
    with standard_config():
        shifts = bits * jax.lax.iota(np.int32, each)
        codes = (stored.astype(np.int32)[:, None] >> shifts) & (2**bits - 1)
        numbers = jnp.take(table, codes, mode="clip").astype(aval.dtype)
        return numbers.reshape(-1)[: aval.size].reshape(aval.shape)


def _widths(dtype: np.dtype[Any]) -> tuple[int, int]:
    """The bits of a number, and how many numbers share a byte."""
    bits = jax.dtypes.itemsize_bits(dtype)
    return bits, 8 // bits
