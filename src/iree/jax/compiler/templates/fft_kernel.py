"""The kernel of Fourier transforms, which lowering leaves named until the target is known.

A task copies a vector's worth of lines into scratch memory, so that each vector holds one element
of every line. It transforms them there, and copies them out. A real line is transformed as a
complex one of half its length.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from iree.compiler import ir
from numpy.typing import NDArray

from iree.jax.compiler import choices, estimates
from iree.jax.compiler.ir import ops, size_math
from iree.jax.compiler.ir.fft_calls import FFT_CALL, Transform
from iree.jax.compiler.ir.ops import Size
from iree.jax.compiler.kernels import calls, statements, values
from iree.jax.compiler.kernels.statements import Array, loop
from iree.jax.compiler.kernels.values import Lanes, Number, Value
from iree.jax.compiler.templates import fft_pairs, fft_passes
from iree.jax.compiler.templates.fft_lines import Columns, Rows, Stored
from iree.jax.compiler.templates.fft_passes import Points, roots_of_unity
from iree.jax.compiler.unit import Unit

# A portable module may be compiled for Vulkan, which promises no larger grid.
_MOST_GPU_WORKGROUPS = 2**16 - 1


def schedule(unit: Unit) -> None:
    tiles = unit.machine and unit.machine.tiles
    for op in ops.find_calls(unit.module.operation, FFT_CALL):
        lanes = tiles.lanes * 4 // ops.dtype(op.operands[0]).itemsize if tiles else None
        with ir.InsertionPoint(op), op.location:
            _replace(op, lanes, unit.kernels)


def _replace(op: ir.Operation, cpu_lanes: int | None, kernels: calls.KernelTable) -> None:
    """The kernel's last result is its scratch memory."""
    transform, dtype = Transform.of(op), ops.dtype(op.operands[0])
    shape = ops.shape_of(op.operands[0])
    lines, lanes = transform.count_lines(shape), cpu_lanes or 1
    if isinstance(lines, int):
        lanes = min(lanes, 1 << (lines - 1).bit_length())
    vectors = _vectors_of_task(transform, lines, lanes, dtype.itemsize) if cpu_lanes else 1
    parts = size_math.ceil_divide(lines, vectors * lanes)
    tasks, time = size_math.apply("mul", shape[0], parts), _time_of_vector(transform.length)
    own_scratch = vectors, 2 * fft_passes.points_needed(transform.length), lanes
    workgroups = size_math.apply("min", tasks, _MOST_GPU_WORKGROUPS)
    if cpu_lanes:
        workgroups = _workgroups(tasks, vectors * time, math.prod(own_scratch) * dtype.itemsize)
    scratch = workgroups, *own_scratch
    tables, shapes = _tables(transform, lines, lanes, dtype), transform.result_shapes(shape)
    given = fft_pairs.before(list(op.operands)) if lanes > 1 else None
    made = fft_pairs.after(list(op.results)) if lanes > 1 else None
    inputs, outputs = _planes_of_each(given, len(op.operands)), _planes_of_each(made, len(shapes))

    def write() -> None:
        source = [_bind_planes(shape, dtype, planes) for planes in inputs]
        known = {
            name: _bind(planes[0].shape, planes[0].dtype, len(planes))
            for name, planes in tables.items()
        }
        result = [_bind_planes(shapes[0], dtype, planes) for planes in outputs]
        own = _bind(scratch, dtype)[statements.workgroup()]
        each = (values.extent(tasks) - 1) // values.extent(workgroups) + 1
        start = statements.workgroup() * each
        with loop(start, values.minimum(start + each, tasks)) as task:
            matrix, first = task // parts, task % parts * (vectors * lanes)
            stored = (
                [Stored(x[matrix], planes) for x, planes in side] for side in (source, result)
            )
            _run_task(transform, *stored, first=first, scratch=own, tables=known)

    # The divisor is in a table, so a transform and its inverse can share their kernel.
    key = dataclasses.replace(transform, divisor=1), dtype, inputs, outputs, *shape
    traced, _ = kernels.trace(write, *key)
    constants = [ops.dense(plane) for planes in tables.values() for plane in planes]
    operands = [given.array] if given else list(op.operands)
    operands += (ops.build("stablehlo.constant", x.type, value=x) for x in constants)
    replaced = [made.array] if made else list(op.results)
    types = [*(x.type for x in replaced), ops.array_type(scratch, op.operands[0].type.element_type)]
    label = f"fft_{transform.length * (2 if transform.from_real or transform.to_real else 1)}"
    sizes = [ops.shape(made.array)] if made else shapes
    call = kernels.call(traced, label, operands, types, workgroups, shapes=[*sizes, scratch])
    line = shape[2 if transform.from_rows else 1]
    estimates.record(call, estimates.elements(op.operands[0]) * (time // lanes // line))
    for old, new in zip(replaced, call.results, strict=False):
        old.replace_all_uses_with(new)
    fft_pairs.erase_with_users(op)


def _workgroups(tasks: Size, time_of_task: int, scratch_bytes: int) -> Size:
    fewest_tasks = max(choices.FFT_WORKGROUP // time_of_task, 1)
    most = min(choices.FFT_SCRATCH // scratch_bytes, choices.MOST_FFT_WORKGROUPS)
    most = max(most, choices.FEWEST_WORKGROUPS)
    return size_math.apply("min", size_math.ceil_divide(tasks, fewest_tasks), most)


def _planes_of_each(pairs: fft_pairs.Pairs | None, count: int) -> tuple[tuple[int, ...], ...]:
    """The planes that each array holds."""
    return (pairs.planes,) if pairs else tuple((plane,) for plane in range(count))


def _vectors_of_task(transform: Transform, lines: Size, lanes: int, itemsize: int) -> int:
    """Rows that lie a multiple of a large power of two apart fight for the caches' sets."""
    if transform.from_rows or transform.to_rows or not isinstance(lines, int):
        return 1
    if lines * itemsize % choices.CLASHING_STRIDE:
        return 1
    fitting = choices.MOST_FFT_RUN_SCRATCH // (2 * transform.length)
    run = min(choices.LONGEST_FFT_RUN, 1 << fitting.bit_length() - 1)
    return max(run // (lanes * itemsize), 1)


def _time_of_vector(length: int) -> int:
    steps = (
        math.log2(radix)
        if radix <= fft_passes.LARGEST_UNROLLED
        else radix * choices.FFT_STEPS_OF_TERM
        for radix in fft_passes.radices(length) or []
    )
    return round(length * (choices.FFT_STEPS_OF_COPIES + sum(steps)) * choices.FFT_STEP)


def _bind(shape: Sequence[Size], dtype: np.dtype[Any], count: int = 1) -> Array:
    planes = tuple(statements.next_binding(dtype, size_math.product(shape)) for _ in range(count))
    return Array(planes, dtype, tuple(map(values.extent, shape)))


def _bind_planes(shape: Sequence[Size], dtype: np.dtype[Any], planes: tuple[int, ...]) -> Stored:
    return Stored(_bind((*shape[:2], size_math.apply("mul", shape[2], len(planes))), dtype), planes)


def _tables(
    transform: Transform, lines: Any, lanes: int, dtype: np.dtype[Any]
) -> dict[str, list[NDArray[Any]]]:
    """The planes of each constant that the kernel reads."""
    length = transform.length
    # The vector of the scratch memory that each element of a line goes to.
    slots = 2 * fft_passes.places(length)
    if transform.from_real:
        slots = (slots[:, None] + np.arange(2)).ravel()
    if transform.to_real:
        slots = np.array([*slots, 2 * length])
    roots = {"roots": roots_of_unity(np.arange(length), length)}
    if transform.from_real or transform.to_real:
        roots["twists"] = fft_passes.twists(length)
    if transform.turns:
        roots |= _turns(length, lines, lanes)
    return {
        "slots": [slots.astype(np.int32)],
        "scale": [np.array([1 / transform.divisor], dtype)],
        **{name: [x.real.astype(dtype), x.imag.astype(dtype)] for name, x in roots.items()},
    }


def _turns(length: int, lines: int, lanes: int) -> dict[str, NDArray[np.complex128]]:
    """The factors of the first lines, and of every such group's first line if there are more."""
    order, elements, vectors = length * lines, np.arange(length), -(-lines // lanes)
    step = lanes * (vectors if order <= choices.LARGEST_WHOLE_FFT_TABLE else math.isqrt(vectors))
    tables = {"fine": roots_of_unity(np.outer(elements, np.arange(step)), order)}
    if step < lines:
        tables["coarse"] = roots_of_unity(np.outer(np.arange(0, lines, step), elements), order)
    return tables


def _run_task(
    transform: Transform,
    source: Sequence[Stored],
    result: Sequence[Stored],
    *,
    first: Value,
    scratch: Array,
    tables: Mapping[str, Array],
) -> None:
    """Transforms the lines of one matrix from `first` on, as many as the scratch memory holds."""
    (vectors, _, lanes), slots, scale = scratch.shape, tables["slots"], tables["scale"][0]

    def lines(parts: Sequence[Stored], are_rows: bool) -> Rows | Columns:
        return Rows(parts, first, lanes) if are_rows else Columns(parts, first, lanes, vectors)

    def keep(vector: Number, element: Number, plane: int, value: Value) -> None:
        Points(scratch[vector], lanes).write(values.as_index(slots[element]) + plane, value)

    def scaled(vector: Number, element: Number, plane: int) -> Number:
        number = element if transform.to_real else 2 * element + plane
        return Points(scratch[vector], lanes).read(number) * scale

    lines(source, transform.from_rows).read(keep)
    with loop(0, vectors) as vector:
        _compute(transform, Points(scratch[vector], lanes), first + vector * lanes, tables)
    lines(result, transform.to_rows).write(scaled)


def _compute(transform: Transform, x: Points, first: Value, tables: Mapping[str, Array]) -> None:
    """Transforms one vector of lines, of which `first` numbers the first."""
    if transform.to_real:
        fft_passes.join_spectrum(x, tables["twists"], transform.length, tables["slots"])
    fft_passes.transform(x, tables["roots"])
    if transform.from_real:
        fft_passes.split_spectrum(x, tables["twists"], transform.length)
    if transform.turns:
        step = tables["fine"].shape[1]
        with loop(0, transform.length) as j:
            factor = tables["fine"][j, Lanes.of(first % step, x.lanes)]
            if "coarse" in tables:
                factor = fft_passes.times(factor, tables["coarse"][first // step, j])
            x[j] = fft_passes.times(x[j], factor)
