"""Runs a reduction of rows in one kernel with the work around it, as in a softmax or a norm.

IREE makes several passes over the whole array. Here each row stays in the first-level cache.
"""

import math
from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler import ops
from iree.jax.compiler.cpu import arithmetic, elements, indices, reductions, sequences, work
from iree.jax.compiler.cpu.buffers import Buffers
from iree.jax.compiler.cpu.elements import Reader
from iree.jax.compiler.cpu.indices import Index
from iree.jax.compiler.cpu.schedules import Schedule
from iree.jax.compiler.kernels import calls, statements, values, writer
from iree.jax.compiler.kernels.statements import Array

_REDUCE = "stablehlo.reduce"
# A row has one thread.
_LONGEST_ROW = 2**16
_WORKGROUP_ELEMENTS = 2**13
_MOST_STEPS = 100


def fuse(module: ir.Module, lanes: int) -> None:
    # By result, since an operation's hash changes with its operands.
    waiting = {op.results[0]: op for op in ops.find(module.operation, _REDUCE)}
    while waiting:
        first = waiting.pop(next(iter(waiting)))
        shape = first.operands[0].type.shape
        rows = shape[: len(shape) - len(first.attributes["dimensions"])]
        if rows and _is_by_row(first, rows) and shape[-1] >= lanes:
            group = _group(first, rows)
            if _is_worth_a_kernel(group, rows):
                for op in group:
                    waiting.pop(op.results[0], None)
                _fuse(_enclose(group), rows, lanes)
    ops.erase_unused(module.operation, *elements.VIEWS)


def _is_by_row(op: ir.Operation, rows: Sequence[int]) -> bool:
    """Whether each row of the results comes from the same row of the operands."""
    rank = len(rows)
    match op.name.removeprefix("stablehlo."):
        case "reduce" if sequences.can_run(op):
            arrays = [op.operands[0], *op.results]
            keeps_rows = all(axis >= rank for axis in op.attributes["dimensions"])
        case "broadcast_in_dim" if elements.is_view(op):
            arrays = [*op.operands, op.result]
            keeps_rows = list(op.attributes["broadcast_dimensions"])[:rank] == list(range(rank))
        case name if arithmetic.function_of(op) or (name == "reshape" and elements.is_view(op)):
            arrays, keeps_rows = [*op.operands, op.result], True
        case _:
            return False
    shapes = [x.type.shape for x in arrays]
    return keeps_rows and all(
        shape[:rank] == rows and math.prod(shape[rank:]) <= _LONGEST_ROW for shape in shapes
    )


def _group(first: ir.Operation, rows: Sequence[int]) -> list[ir.Operation]:
    """What follows from a reduction until anything else needs it, and what only all that needs."""
    group: set[ir.Operation] = set()
    waiting = {first}
    while waiting and len(group) < _MOST_STEPS:
        if not _is_by_row(op := ops.in_order(waiting)[0], rows):
            break
        group.add(op)
        waiting = waiting.union(_users(op)) - group
    waiting = set(group)
    while waiting:
        waiting.remove(op := ops.in_order(waiting)[-1])
        if op in group and elements.is_view(op) and group.isdisjoint(_users(op)):
            group.remove(op)
        elif op in group or (_is_by_row(op, rows) and group.issuperset(_users(op))):
            group.add(op)
            waiting.update(ops.producer(x) for x in op.operands if _is_computed_beside(x, op))
    return ops.in_order(group)


def _is_computed_beside(value: ir.Value, op: ir.Operation) -> bool:
    return ops.producer(value) is not None and ops.home(value) == op.block


def _users(op: ir.Operation) -> list[ir.Operation]:
    """For a use inside a region, the operation beside `op` that holds it."""
    return [ops.holder(user, op.block) for result in op.results for user in ops.users(result)]


def _is_worth_a_kernel(group: Sequence[ir.Operation], rows: Sequence[int]) -> bool:
    """Whether a reduction is spread over its row again. IREE is as good with one that is not."""
    own = {x for op in group for x in op.results}
    given = elements.sources(x for op in group for x in op.operands if x not in own)
    spread = (op for op in group if op.name == "stablehlo.broadcast_in_dim")
    return len(given) + len(_outputs(group)) < calls.MOST_ARRAYS and any(
        op.operands[0] in own and ops.size(op.result) > math.prod(rows) for op in spread
    )


def _outputs(group: Sequence[ir.Operation]) -> list[ir.Value]:
    members = set(group)
    return [x for op in group for x in op.results if not members.issuperset(ops.users(x))]


def _enclose(group: Sequence[ir.Operation]) -> ir.Operation:
    """Moves the group into the region of a new operation, which returns its outputs."""
    outputs, last = _outputs(group), group[-1]
    with ir.InsertionPoint(last), last.location:
        holder = ir.Operation.create("stablehlo.case", [x.type for x in outputs], regions=1)
    for inner, outer in zip(outputs, holder.results, strict=True):
        inner.replace_all_uses_except(outer, list(group))
    with ir.InsertionPoint(holder.regions[0].blocks.append()):
        end = ir.Operation.create("stablehlo.return", operands=outputs)
    for op in group:
        op.move_before(end)
    _move_users_after(holder)
    return holder


def _move_users_after(op: ir.Operation) -> None:
    for user in _users(op):
        if user.is_before_in_block(op):
            user.move_after(op)
            _move_users_after(user)


def _fuse(holder: ir.Operation, rows: Sequence[int], lanes: int) -> None:
    captured, count = sequences.captured(holder), math.prod(rows)
    block = holder.regions[0].blocks[0]
    length = max(ops.size(op.operands[0]) for op in ops.find(holder, _REDUCE)) // count
    each = math.ceil(_WORKGROUP_ELEMENTS / length)
    steps, outputs = Schedule(block).steps, block.operations[-1].operands
    with writer.writing() as text:
        stored = {value: elements.bind(value) for value in captured}
        results = {value: elements.bind(value) for value in outputs}
        buffers = Buffers()
        for value in (x for op in steps for x in op.results):
            one_row = (1,) * len(rows) + tuple(value.type.shape[len(rows) :])
            if value in results:
                stored[value] = results.pop(value)
            else:
                stored[value] = buffers.on_stack(value, one_row) or buffers.new(value)
        first = statements.workgroup() * each
        with statements.loop(first, values.minimum(first + each, count)) as position:
            row = tuple(indices.unravel(position, rows))
            # Several vectors at once hide the latency of a reduction's step.
            width = lanes * min(4, 2 ** int(math.log2(max(length // (2 * lanes), 1))))
            _write_row(steps, results, stored, row, width)
        scratch = buffers.bind_scratch()
    with ir.InsertionPoint(holder), holder.location:
        types = [*(result.type for result in holder.results), *scratch]
        label = f"rows_{count}x{length}"
        call = calls.create(label, text, captured, types, [math.ceil(count / each)])
    work.record(call, work.of(holder))
    ops.replace(holder, *call.results[: len(outputs)])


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
            if op.name == _REDUCE:
                reductions.write_reduce(op, stored, [stored[x] for x in op.results], lanes, row)
            else:
                _write_elements(op, stored[op.result], stored, row, lanes)
    for value, array in views.items():
        _write_elements(value.owner.operation, array, stored, row, lanes)


def _write_elements(
    op: ir.Operation, target: Array, stored: dict[ir.Value, Array], row: Index, lanes: int
) -> None:
    for index in indices.everywhere(target.shape, lanes, row):
        elements.store(target, index, Reader(stored).evaluate(op, index))
