"""The common kernels that move elements. Each has one workgroup."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.kernels import builder, indices, native, statements, values
from iree.jax.compiler.kernels.statements import Array, each, loop, when
from iree.jax.compiler.kernels.values import Number, Value
from iree.jax.compiler.plan.steps import KernelSource

# How many axes a walk over a view has.
RANK = 5
# A place is a number of elements that is added to a view's offset.
PLACE = np.dtype(np.int64)
_VECTOR_BYTES = 64


@functools.cache
def read(itemsize: int) -> KernelSource:
    """Copies a view into a whole buffer. It takes the view's buffer, its places, and that one."""

    def write_code() -> None:
        source, places, target = _bind(f"u{itemsize}", PLACE, f"u{itemsize}")
        with _rows(places) as (start, length, step, first, spot):
            with when(step == 1):
                for span in each(0, length, (_VECTOR_BYTES // itemsize,)):
                    target[span + start] = source[span + first]
            with when(step == 0):
                element = source[first]
                for span in each(0, length, (_VECTOR_BYTES // itemsize,)):
                    target[span + start] = element
            with when((step != 0) & (step != 1)), loop(0, length) as index:
                target[start + index] = source[spot(index)]

    return _kernel("read", write_code)


@functools.cache
def write(itemsize: int) -> KernelSource:
    """Copies a whole buffer into a view. It takes the view's buffer, its places, and that one."""

    def write_code() -> None:
        target, places, source = _bind(f"u{itemsize}", PLACE, f"u{itemsize}")
        with _rows(places) as (start, length, step, first, spot):
            with when(step == 1):
                for span in each(0, length, (_VECTOR_BYTES // itemsize,)):
                    target[span + first] = source[span + start]
            with when(step != 1), loop(0, length) as index:
                target[spot(index)] = source[start + index]

    return _kernel("write", write_code)


@functools.cache
def add_places(dtype: np.dtype[Any]) -> KernelSource:
    """Adds to each place its start along one axis, clamped and times the axis's stride."""

    def write_code() -> None:
        count, highest, stride = _sizes(3)
        places, starts = _bind(PLACE, dtype)
        with loop(0, count) as index:
            start = indices.clamped(starts[index], highest)
            places[index] = values.as_index(places[index]) + start * stride

    return _kernel("add_places", write_code)


@functools.cache
def iota() -> KernelSource:
    """It takes an array of int32 and its length."""

    def write_code() -> None:
        (count,), (target,) = _sizes(1), _bind(np.int32)
        with loop(0, count) as index:
            target[index] = index

    return _kernel("iota", write_code)


@contextlib.contextmanager
def _rows(places: Array) -> Iterator[tuple[Value, Value, Value, Value, Callable[[Value], Value]]]:
    """Loops over a view's rows. The sizes are its offset, shape and strides, and those of `places`.

    Gives a row's start in the whole buffer, its length, its step and first element in the view's
    buffer, and where each element lies there. The step is -1 if the place varies along the row.
    """
    offset, *sizes = _sizes(1 + 3 * RANK)
    shape, strides, place_strides = (sizes[i : i + RANK] for i in range(0, len(sizes), RANK))
    start = statements.Variable(0)
    with statements.loops(shape[:-1]) as outer:
        corner = offset + sum(map(operator.mul, outer, strides))
        first_place = sum(map(operator.mul, outer, place_strides))

        def spot(index: Number) -> Number:
            place = values.as_index(places[first_place + index * place_strides[-1]])
            return corner + place + index * strides[-1]

        step = values.where(place_strides[-1] == 0, strides[-1], values.constant(-1))
        yield start.value, shape[-1], step, spot(0), spot
        start.value += shape[-1]


def _kernel(name: str, write_code: Callable[[], None]) -> KernelSource:
    with builder.building() as traced:
        write_code()
    return KernelSource(name, native.code(traced.finish(name)))


def _sizes(count: int) -> list[Value]:
    """The kernel's sizes, in the order in which it takes them."""
    return [values.constant(polynomials.variable(f"size{number}")) for number in range(count)]


def _bind(*dtypes: Any) -> list[Array]:
    return [Array((statements.next_binding(x, 1),), x, (-1,)) for x in map(np.dtype, dtypes)]
