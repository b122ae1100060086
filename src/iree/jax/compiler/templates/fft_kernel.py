"""The kernel of Fourier transforms, which lowering leaves named until the target is known.

It transforms the columns of matrices, so a vector holds one element of several transforms. The
method is Cooley and Tukey's decimation in time: after the first pass, all work is in place.
"""

import cmath
import collections
import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.cpu import costs
from iree.jax.compiler.ir import ops, size_math
from iree.jax.compiler.ir.ops import Size
from iree.jax.compiler.kernels import calls, indices, statements, values
from iree.jax.compiler.kernels.statements import Array, Variable, loop
from iree.jax.compiler.kernels.values import Complex, Number
from iree.jax.compiler.unit import Unit

# A custom call, from the real and imaginary parts of [matrices, length, columns] to those of the
# forward transforms. The length is static, and `radices` can factor it.
FFT_CALL = "iree_jax.fft"

_RADICES = (4, 2, 3, 5, 7)
# The elements that a task takes through all passes, within the second-level cache.
_TASK_ELEMENTS = 2**16
# Vulkan promises no larger grid.
_MOST_WORKGROUPS = 2**16 - 1
_PICOSECONDS_PER_PASS = 200

# Loops over the columns of a task.
Spans = Callable[[], Iterator[Number]]


def radices(length: int) -> list[int] | None:
    """Its factors, or None if it has a prime above 7."""
    found = []
    for radix in _RADICES:
        while length % radix == 0:
            length //= radix
            found.append(radix)
    return found if length == 1 else None


def schedule(unit: Unit) -> None:
    tiles = unit.machine and unit.machine.tiles
    for op in ops.find_calls(unit.module.operation, FFT_CALL):
        lanes = tiles.lanes * 4 // ops.dtype(op.operands[0]).itemsize if tiles else 1
        with ir.InsertionPoint(op), op.location:
            ops.replace(op, *_emit(op, lanes, unit.kernels).results)


def _emit(op: ir.Operation, lanes: int, kernels: calls.KernelTable) -> ir.Operation:
    dtype, shape = ops.dtype(op.operands[0]), ops.shape_of(op.operands[0])
    matrices, length, columns = shape
    each = max(_TASK_ELEMENTS // length // lanes, 1) * lanes if lanes > 1 else 1
    parts = size_math.ceil_divide(columns, each)
    tasks, size = size_math.apply("mul", matrices, parts), size_math.product(shape)

    def bind(*shape: Size, size: Size) -> Array:
        planes = tuple(statements.next_binding(dtype, size) for _ in ("real", "imag"))
        return Array(planes, dtype, tuple(map(values.extent, shape)))

    def write() -> None:
        source, roots = bind(*shape, size=size), bind(length, size=length)
        result = bind(*shape, size=size)
        with loop(statements.workgroup(), tasks, _MOST_WORKGROUPS) as task:
            matrix, first = task // parts, task % parts * each
            spans = functools.partial(_spans, columns, lanes, first, first + each)
            _transform(source[matrix], result[matrix], roots, spans)

    traced, _ = kernels.trace(write, dtype, *shape)
    given, types = [*op.operands, *_roots(length, dtype)], list(op.results.types)
    workgroups = size_math.apply("min", tasks, _MOST_WORKGROUPS)
    call = kernels.call(traced, f"fft_{length}", given, types, workgroups, shapes=[shape] * 2)
    costs.record(call, costs.elements(op.operands[0]) * length.bit_length() * _PICOSECONDS_PER_PASS)
    return call


def _spans(columns: Size, lanes: int, start: Number, stop: Number) -> Iterator[Number]:
    if isinstance(columns, int):
        return indices.cover(columns, lanes, start, stop)
    return statements.each(start, values.minimum(stop, columns), [lanes] * (lanes > 1))


def _roots(length: int, dtype: np.dtype[np.floating]) -> list[ir.Value]:
    """exp(-2 pi i k / length). Whole quarters of the circle are taken out first, exactly."""
    quarters, rest = np.divmod(4 * np.arange(length) + length // 2, length)
    near_one = np.exp((rest - length // 2) * (-0.5j * np.pi / length))
    roots = near_one * np.array([1, -1j, -1, 1j])[quarters % 4]
    tables = (ops.dense(part.astype(dtype)) for part in (roots.real, roots.imag))
    return [ops.build("stablehlo.constant", table.type, value=table) for table in tables]


def _transform(source: Array, result: Array, roots: Array, spans: Spans) -> None:
    length = roots.shape[0]
    first, *later = radices(length) or []
    with loop(0, length // first) as group:
        # The first pass reads its rows in the order of their reversed digits.
        digits = indices.unravel(group, later[::-1])[::-1]
        start = indices.ravel(digits, later)
        for span in spans():
            terms = [source[start + k * (length // first), span] for k in range(first)]
            for k, total in enumerate(_butterfly(terms)):
                result[group * first + k, span] = total
    done = Variable(first)  # The length of the transforms that are finished.
    for radix, count in collections.Counter(later).items():
        with loop(0, count):
            _combine(result, roots, radix, done.value, spans)
            done.value *= radix


def _combine(x: Array, roots: Array, radix: int, done: Number, spans: Spans) -> None:
    """Joins each `radix` adjacent transforms of length `done` into one."""
    groups = roots.shape[0] // radix // done
    with statements.loops([groups, done]) as (group, place):
        rows = [(group * radix + k) * done + place for k in range(radix)]
        twiddles = [roots[place * groups * k] for k in range(1, radix)]
        for span in spans():
            turned = (x[row, span] * w for row, w in zip(rows[1:], twiddles, strict=True))
            for row, total in zip(rows, _butterfly([x[rows[0], span], *turned]), strict=True):
                x[row, span] = total


def _butterfly(x: Sequence[Number]) -> list[Number]:
    """The transform of a few values. Terms k and n - k share their cosines and sines."""
    n, pairs = len(x), range(1, (len(x) + 1) // 2)
    sums, differences = ({k: x[k] + x[n - k] for k in pairs}, {k: x[k] - x[n - k] for k in pairs})
    results = {}
    for j in range(n // 2 + 1):
        roots = {k: cmath.exp(2j * math.pi * j * k / n) for k in range(n)}
        even = _weighted_sum(
            [(x[0], 1.0), *((sums[k], roots[k].real) for k in pairs)]
            + [(x[n // 2], roots[n // 2].real)] * (n % 2 == 0)
        )
        results[j] = even
        if j in pairs:
            odd = _weighted_sum([(differences[k], roots[k].imag) for k in pairs])
            turned = Complex(odd.imag, -odd.real)
            results[j], results[n - j] = even + turned, even - turned
    return [results[j] for j in range(n)]


def _weighted_sum(terms: Sequence[tuple[Number, float]]) -> Number:
    first, *rest = (value * weight for value, weight in terms if abs(weight) > 1e-9)
    return sum(rest, first)
