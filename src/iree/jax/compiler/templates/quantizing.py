"""Turns groups of weights into small integers, with one scale for each group."""

from typing import Any

import ml_dtypes
import numpy as np

from iree.jax.format.arrays import Array

INT4, INT8 = np.dtype(ml_dtypes.int4), np.dtype(np.int8)
# Adding this makes every int4 weight positive.
INT4_OFFSET = 8
# How many weights along the summed axis share a scale, which is then bfloat16 or float32.
SHORT_GROUP, LONG_GROUP = 32, 64
# In how many steps from zero the extreme weight may lie. Beyond 8 it is clipped.
_INT4_REACHES = (8, 7, 7.5, 8.4, 8.8)
# A CPU may flush a scale that is smaller to zero.
_LEAST_SCALE = np.finfo(np.float32).tiny


def bits(dtype: np.dtype[Any]) -> int:
    return 4 if dtype == INT4 else 8 * dtype.itemsize


def quantize(groups: Array, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """From float32 [groups, group, columns] to int8, and the scales [groups, 1, columns]."""
    if dtype == INT4:
        scales = _stored(_int4_scales(groups))
    else:
        scales = np.maximum(np.abs(groups).max(1, keepdims=True) / np.float32(127), _LEAST_SCALE)
        if groups.shape[1] < LONG_GROUP:
            # The scale is rounded upwards, or the largest weight would be clipped.
            scales = _stored(((scales.view(np.uint32) + 0xFFFF) & 0xFFFF0000).view(np.float32))
    return _steps(groups / scales.astype(np.float32), bits(dtype)).astype(np.int8), scales


def _int4_scales(groups: Array) -> Array:
    """Of a few ways to round a group, takes the one with the least squared error.

    Each error counts by its weight's square. Otherwise the choice clips large weights, which harms
    a language model. A scale's sign lets the extreme weight have -8.
    """
    low, high = groups.min(1, keepdims=True), groups.max(1, keepdims=True)
    extreme = _stored(np.where(high > -low, -high, -low)).astype(np.float32)
    relative = groups / extreme
    importance = np.square(relative)
    best_fit, best_step = np.zeros_like(extreme), np.zeros_like(extreme)
    for reach in _INT4_REACHES:
        steps = _steps(relative * np.float32(reach), 4)
        counted = steps * importance
        overlap, length = (np.einsum("gkc,gkc->gc", x, counted)[:, None] for x in (relative, steps))
        step = _stored(overlap / np.maximum(length, 1) * extreme).astype(np.float32) / extreme
        fit = step * (2 * overlap - step * length)
        best_step, best_fit = np.where(fit > best_fit, step, best_step), np.maximum(fit, best_fit)
    return best_step * extreme


def _steps(exact: Array, width: int) -> Array:
    """Rounds and clips to signed integers of `width` bits, in place."""
    limit = 2 ** (width - 1)
    return np.clip(np.rint(exact, exact), -limit, limit - 1, exact)


def _stored(scales: Array) -> Array:
    bounded = np.clip(np.abs(scales), _LEAST_SCALE, float(ml_dtypes.finfo("bfloat16").max))
    return np.asarray(np.copysign(bounded, scales), ml_dtypes.bfloat16)
