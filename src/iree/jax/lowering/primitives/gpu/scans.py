"""Running totals. Each thread takes a block, and the blocks' totals are then accumulated alike."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.compiler.choices import GPU_LONGEST_SERIAL
from iree.jax.lowering.primitives import cumulative
from iree.jax.lowering.primitives.linalg.common import padded
from iree.jax.lowering.primitives.registry import Rules, at_most, widened

rule = Rules()

# At a dynamic length, so many levels of blocks leave few steps for the last thread.
_MOST_LEVELS = 3


def _accumulate(name: str, x: Array, *, axis: int, reverse: bool) -> Array:
    if at_most(x.shape[axis], 1) or not x.size:
        return x
    rows = jnp.moveaxis(widened(jnp.flip(x, axis) if reverse else x), axis, -1)
    result = jnp.moveaxis(_along_rows(name, rows, _MOST_LEVELS), -1, axis).astype(x.dtype)
    return jnp.flip(result, axis) if reverse else result


def _along_rows(name: str, x: Array, levels: int) -> Array:
    *batch, size = x.shape
    if at_most(size, GPU_LONGEST_SERIAL) or not levels:
        return cumulative.accumulate(name, x, axis=len(batch), reverse=False)
    count = (size + GPU_LONGEST_SERIAL - 1) // GPU_LONGEST_SERIAL
    blocks = padded(x, count * GPU_LONGEST_SERIAL).reshape(*batch, count, GPU_LONGEST_SERIAL)
    within = _along_rows(name, blocks, 0)
    totals = _along_rows(name, within[..., -1], levels - 1)
    before = lax.pad(totals, np.zeros((), x.dtype), [(0, 0, 0)] * len(batch) + [(1, -1, 0)])
    is_first = lax.iota(np.int32, count)[:, None] == 0
    whole = jnp.where(is_first, within, getattr(jnp, name)(before[..., None], within))
    return padded(lax.collapse(whole, len(batch)), size)


for _primitive, _name in cumulative.COMBINER_NAMES.items():
    rule(_primitive)(functools.partial(_accumulate, _name))
