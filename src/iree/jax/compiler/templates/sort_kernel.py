"""On a CPU, replaces the scalar kernels of sorts by a merge sort on vectors and threads.

Elements become words (`sort_words`). Networks sort short runs of those, one in each lane, and the
runs are then merged: within a block by one workgroup, and across blocks by a launch for each level.
The time depends only on the shape. Several keys take a sort each, from the last to the first.
"""

import json
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import choices, estimates
from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.polynomials import Size, apply, ceil_divide
from iree.jax.compiler.kernels import calls, dtypes, statements, values
from iree.jax.compiler.kernels.statements import Array, Variable, loop, when
from iree.jax.compiler.kernels.values import maximum, minimum
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.templates import sort_blocks
from iree.jax.compiler.templates.sort_blocks import Sort
from iree.jax.compiler.templates.sort_layout import Layout, time_of
from iree.jax.compiler.templates.sort_words import POSITION, Encoding, Floats, Integers, Positions
from iree.jax.compiler.unit import Unit

# What such a kernel's first result means. Its operands are sorted along their last axis.
SORTED_VALUES, STABLE_ORDER = {"kind": "sorted values"}, {"kind": "stable order"}
_FLAG = np.dtype(np.uint8)

# An array's dtype and shape.
_Type = tuple[np.dtype[Any], Sequence[Size]]


class _Work(NamedTuple):
    kind: str
    workgroups: Size
    time: Size


def schedule(unit: Unit) -> None:
    assert unit.machine
    for op in calls.find(unit.module.operation):
        meaning = calls.MEANING in op.attributes and json.loads(op.attributes[calls.MEANING].value)
        if meaning not in (SORTED_VALUES, STABLE_ORDER):
            continue
        del op.attributes[calls.MEANING]
        keys = list(op.operands)[:-1]
        if not _is_worth_vectors(keys[0], unit.machine):
            continue
        with ir.InsertionPoint(op), op.location:
            sorter = _Sorter(unit.kernels, unit.machine, ops.shape(keys[0]))
            result = sorter.values(*keys) if meaning == SORTED_VALUES else sorter.order(keys)
            op.results[0].replace_all_uses_with(result)
            op.erase()


def _is_worth_vectors(key: ir.Value, machine: Machine) -> bool:
    """A microcontroller has neither vectors nor memory to spare."""
    if ops.is_unknown(key) or machine.is_bare_metal or not machine.is_tuned:
        return False
    return not isinstance(size := ops.size(key), int) or size > choices.MOST_SORTED_AS_SCALARS


class _Sorter:
    """Inserts the launches that sort arrays of one shape."""

    def __init__(self, kernels: calls.KernelTable, machine: Machine, shape: Sequence[Size]) -> None:
        assert machine.tiles
        self._kernels, self._shape = kernels, shape
        self._rows, self._length = math.prod(shape[:-1]), shape[-1]
        self._vector_bytes = 4 * machine.tiles.lanes
        has_32_registers = (
            "avx512f" in machine.features or machine.platform.architecture == "aarch64"
        )
        self._radix = 16 if has_32_registers else 8

    def values(self, x: ir.Value) -> ir.Value:
        dtype = ops.dtype(x)
        return self._sort(x, Floats(dtype) if dtype.kind == "f" else Integers(dtype))

    def order(self, keys: Sequence[ir.Value]) -> ir.Value:
        def by(key: ir.Value) -> ir.Value:
            return self._sort(key, Positions.of(_stored(key), self._length))

        order = by(keys[-1])
        for key in reversed(keys[:-1]):
            order = self._take(order, by(self._take(key, order)))
        return order

    def _sort(self, x: ir.Value, encoding: Encoding) -> ir.Value:
        itemsize = encoding.word.itemsize
        lanes = self._vector_bytes // itemsize
        sort = Sort(Layout.of(self._rows, self._length, itemsize, lanes, self._radix), encoding)
        result, sides, _, flags = self._sort_blocks(sort, x)
        for level in range(len(sort.layout.cuts)):
            result, sides = self._merge_blocks(sort, level, result, sides)
        if isinstance(encoding, Floats):
            return self._restore_ties(encoding, result, x, flags)
        return result

    def _sort_blocks(self, sort: Sort, x: ir.Value) -> Sequence[ir.Value]:
        """Gives the result, the sides, the tiles, and a flag of odd ties for each workgroup."""
        layout, encoding = sort
        scratch = (encoding.word, layout.sides), (encoding.word, layout.tiles)
        flags = _FLAG, (layout.workgroups,)

        def write() -> None:
            given, result = self._bind(encoding.source), self._bind(encoding.result)
            sides, tiles, flag = (dtypes.bind(*type_) for type_ in (*scratch, flags))
            has_ties = sort_blocks.sort_blocks(sort, given, result, sides, tiles)
            flag[statements.workgroup()] = values.convert(has_ties, _FLAG)

        time = time_of(ops.size(x), self._length, layout.lanes)
        made = (encoding.result, self._shape), *scratch, flags
        return self._launch(write, sort, _Work("sort", layout.workgroups, time), [x], made=made)

    def _merge_blocks(
        self, sort: Sort, level: int, result: ir.Value, sides: ir.Value
    ) -> Sequence[ir.Value]:
        """It has no workgroups if the rows are too short for this level."""
        (layout, encoding), is_needed = sort, sort.layout.cuts[level]

        def write() -> None:
            arrays = self._bind(encoding.result), dtypes.bind(encoding.word, layout.sides)
            sort_blocks.merge_blocks(sort, *arrays, values.argument(level))

        time = is_needed * ops.size(result) * (choices.SORT_STEP // layout.lanes)
        work = _Work("merge", is_needed * layout.workgroups, time)
        return self._launch(write, (sort, level), work, [result, sides], updates=2)

    def _restore_ties(
        self, floats: Floats, result: ir.Value, x: ir.Value, flags: ir.Value
    ) -> ir.Value:
        """Does nothing unless one of the flags is set."""
        count = ops.size(flags)
        workgroups = apply("min", self._rows, count)

        def write() -> None:
            result, given = self._bind(floats.source), self._bind(floats.source)
            flags, has_ties = dtypes.bind(_FLAG, (count,)), Variable(False)
            with loop(0, count) as i:
                has_ties.value |= flags[i] != 0
            each = ceil_divide(self._rows, workgroups)
            first = statements.workgroup() * each
            with when(has_ties.value), loop(first, minimum(first + each, self._rows)) as row:
                floats.restore_ties(given[row], result[row])

        work = _Work("ties", workgroups, count * choices.STEP)
        return self._launch(write, (floats, count), work, [result, x, flags], updates=1)[0]

    def _take(self, table: ir.Value, order: ir.Value) -> ir.Value:
        """Each row of `table`, in the order that the same row of `order` gives."""
        dtype, length, size = _stored(table), self._length, ops.size(table)
        each = choices.WORKGROUP // choices.GATHERED_ELEMENT

        def write() -> None:
            table, order, result = (dtypes.bind(x, (size,)) for x in (dtype, POSITION, dtype))
            first = statements.workgroup() * each
            stop = minimum(first + each, size)
            with (
                loop(first - first % length, stop, length) as row,
                loop(maximum(row, first), minimum(row + length, stop)) as i,
            ):
                result[i] = table[row + values.as_index(order[i])]

        work = _Work("take", ceil_divide(size, each), size * choices.GATHERED_ELEMENT)
        return self._launch(write, dtype, work, [table, order], made=[(dtype, self._shape)])[0]

    def _bind(self, dtype: np.dtype[Any]) -> Array:
        return dtypes.bind(dtype, (self._rows, self._length))

    def _launch(
        self,
        write: Callable[[], None],
        key: Hashable,
        work: _Work,
        operands: Sequence[ir.Value],
        *,
        updates: int = 0,
        made: Sequence[_Type] = (),
    ) -> Sequence[ir.Value]:
        """Gives the operands that are updated, and then new arrays of the types in `made`."""
        traced, _ = self._kernels.trace(write, key, *self._shape)
        types = [x.type for x in operands[:updates]]
        types += (ops.array_type(shape, ir.Type.parse(ops.element_type(x))) for x, shape in made)
        label = calls.label(work.kind, self._shape)
        call = self._kernels.call(traced, label, operands, types, work.workgroups, updates)
        estimates.record(call, work.time)
        return list(call.results)


def _stored(key: ir.Value) -> np.dtype[Any]:
    return statements.stored_dtype(ops.dtype(key))
