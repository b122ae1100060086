"""The kernel that takes each row of an array through reductions and the work around them."""

import math
from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler.cpu import costs, elements, serial_code
from iree.jax.compiler.cpu.buffers import Buffers
from iree.jax.compiler.cpu.elements import Reader
from iree.jax.compiler.cpu.inlining import Schedule
from iree.jax.compiler.cpu.reductions import REDUCE, Reduction
from iree.jax.compiler.ir import fingerprints, ops, polynomials
from iree.jax.compiler.kernels import calls, indices, statements, values
from iree.jax.compiler.kernels.calls import KernelTable
from iree.jax.compiler.kernels.indices import Index, Shape
from iree.jax.compiler.kernels.statements import Array

_WORKGROUP_ELEMENTS = 2**13


def emit(holder: ir.Operation, rows: Shape, lanes: int, kernels: KernelTable) -> ir.Operation:
    """Replaces an operation that holds the work in its region. `rows` are the leading axes."""
    captured, count = serial_code.captured(holder), math.prod(rows)
    block = holder.regions[0].blocks[0]
    reduced = (ops.shape(op.operands[0])[len(rows) :] for op in ops.find(holder, REDUCE))
    length = max(map(math.prod, reduced), key=polynomials.typical)
    each = polynomials.apply("max", _WORKGROUP_ELEMENTS // length, 1)
    outputs = block.operations[-1].operands

    def write() -> list[ir.Type]:
        steps = Schedule(block).steps
        stored = {value: elements.bind(value) for value in captured}
        results = {value: elements.bind(value) for value in outputs}
        buffers = Buffers()
        for value in (x for op in steps for x in op.results):
            one_row = (1,) * len(rows) + ops.shape(value)[len(rows) :]
            if value in results:
                stored[value] = results.pop(value)
            else:
                stored[value] = buffers.on_stack(ops.dtype(value), one_row) or buffers.new(value)
        first = statements.workgroup() * each
        with statements.loop(first, values.minimum(first + each, count)) as position:
            row = tuple(indices.unravel(position, rows))
            _write_row(steps, results, stored, row, lanes)
        return buffers.bind_scratch()

    traced, scratch = kernels.trace(write, fingerprints.of_regions(holder, captured), tuple(rows))
    with ir.InsertionPoint(holder), holder.location:
        types = [*(result.type for result in holder.results), *scratch]
        label, workgroups = (
            calls.label("rows", [count, length]),
            polynomials.ceil_divide(count, each),
        )
        call = kernels.call(traced, label, captured, types, workgroups)
    costs.record(call, costs.of(holder))
    ops.replace(holder, *call.results[: len(outputs)])
    return call


def _write_row(
    steps: Sequence[ir.Operation],
    views: dict[ir.Value, Array],
    stored: dict[ir.Value, Array],
    row: Index,
    lanes: int,
) -> None:
    """`views` are the outputs that no step stores."""
    for op in steps:
        with statements.scope():
            if op.name == REDUCE:
                Reduction(op, stored, lanes).write([stored[x] for x in op.results], row)
            else:
                _write_elements(op, stored[op.result], stored, row, lanes)
    for value, array in views.items():
        _write_elements(value.owner.operation, array, stored, row, lanes)


def _write_elements(
    op: ir.Operation, target: Array, stored: dict[ir.Value, Array], row: Index, lanes: int
) -> None:
    for index in indices.everywhere(ops.shape(op.result), lanes, row):
        elements.store(target, index, Reader(stored).evaluate(op, index))
