"""The kernels that copy and clear buffers of any size."""

import functools
from collections.abc import Iterator

import numpy as np

from iree.jax.compiler import choices
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.kernels import builder, native, statements, values
from iree.jax.compiler.kernels.statements import Array
from iree.jax.compiler.plan.steps import KernelSource

_BYTE = np.dtype(np.uint8)
_LENGTH = polynomials.variable("bytes")


@functools.cache
def copy() -> KernelSource:
    """It takes the source, the target, and their size."""
    with builder.building() as traced:
        source, target = _bind(), _bind()
        for span in _spans():
            target[span] = source[span]
    return KernelSource("copy", native.code(traced.finish("copy")))


@functools.cache
def clear() -> KernelSource:
    """It takes the target and its size."""
    with builder.building() as traced:
        target = _bind()
        for span in _spans():
            target[span] = 0
    return KernelSource("clear", native.code(traced.finish("clear")))


def _bind() -> Array:
    return Array((statements.next_binding(_BYTE, _LENGTH),), _BYTE, (-1,))


def _spans() -> Iterator[values.Lanes]:
    start = statements.workgroup() * choices.BYTES_MOVED_PER_WORKGROUP
    stop = values.minimum(start + choices.BYTES_MOVED_PER_WORKGROUP, values.extent(_LENGTH))
    return statements.each(start, stop, widths=(64, 4))
