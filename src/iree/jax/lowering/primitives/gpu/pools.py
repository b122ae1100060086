"""The gradient of a pool of extremes. Each element collects from the windows that chose it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.statements import Variable, loops, when
from iree.jax.compiler.kernels.values import Number, as_index
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives import windows
from iree.jax.lowering.primitives.registry import Rules

rule = Rules()


def _add_at_extremes(
    source: Array, x: Array, window: Sequence[int], strides: Sequence[int], is_max: bool
) -> Array:
    places = [math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim)]

    def choose(given: statements.Array, chosen: statements.Array) -> None:
        index = _own_index(chosen.shape)
        corner = sum(i * (s * p) for i, s, p in zip(index, strides, places, strict=True))
        found = windows.first_extreme(given.reshape(-1), corner, window, places, is_max)
        chosen[*index] = values.convert(corner + as_index(found), chosen.dtype)

    def collect(given: statements.Array, chosen: statements.Array, sums: statements.Array) -> None:
        index, total = _own_index(sums.shape), Variable(sums.zero())
        reaches = [
            (size + stride - 1) // stride for size, stride in zip(window, strides, strict=True)
        ]
        with loops(reaches) as steps:
            at = [
                i // s - (n - 1) + j
                for i, s, n, j in zip(index, strides, reaches, steps, strict=True)
            ]
            is_window: Any = values.constant(True, values.BOOL)
            for i, size in zip(at, given.shape, strict=True):
                is_window &= (i >= 0) & (i < size)
            with when(is_window), when(as_index(chosen[*at]) == statements.workgroup()):
                total.value = (
                    total.value | given[*at] if x.dtype == bool else total.value + given[*at]
                )
        sums[*index] = total.value

    (chosen,) = call(choose, [x], [(source.shape, np.int32)], parts=source.size)
    return call(collect, [source, chosen], [(x.shape, source.dtype)], parts=x.size)[0]


def _own_index(shape: Sequence[Number]) -> list[Number]:
    return [statements.workgroup() // math.prod(shape[a + 1 :]) % n for a, n in enumerate(shape)]


windows.add_scatter_to_selected(rule, _add_at_extremes)
