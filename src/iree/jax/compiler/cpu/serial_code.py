"""Writes StableHLO's operations, loops and branches one after another into a kernel."""

import math
from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler.cpu import costs, elements, elementwise, map_writer
from iree.jax.compiler.cpu.buffers import Buffers
from iree.jax.compiler.cpu.elements import Reader
from iree.jax.compiler.cpu.inlining import Schedule
from iree.jax.compiler.cpu.reductions import Reduction
from iree.jax.compiler.ir import locations, ops, polynomials, stablehlo
from iree.jax.compiler.ir.control_flow import BRANCHES, WHILE
from iree.jax.compiler.kernels import calls, indices, statements, values
from iree.jax.compiler.kernels.calls import KernelTable
from iree.jax.compiler.kernels.statements import Array
from iree.jax.compiler.kernels.values import Number

_STEPS = (
    *(WHILE, *BRANCHES, "stablehlo.dynamic_update_slice"),
    *("stablehlo.concatenate", "stablehlo.optimization_barrier"),
)
_ON_SCALARS = "stablehlo.constant", "stablehlo.return"
# What lists a kernel's sizes.
_SIZES = ("arith.constant", "tensor.from_elements")
_LARGEST_COPY = 2**20
_MANY_ROWS = 32
_MOST_OPERATIONS = 20_000


def captured(root: ir.Operation) -> list[ir.Value]:
    """The arrays that an operation's regions read from around it. Moves their tables there too."""
    for table in filter(elements.is_table, ops.find(root)):
        table.move_before(root)
    inner = ops.find(root)[:-1]
    blocks = {block for op in (root, *inner) for region in op.regions for block in region.blocks}
    return elements.sources(x for op in inner for x in _inputs(op) if ops.home(x) not in blocks)


def _inputs(op: ir.Operation) -> list[ir.Value]:
    """The operands that are arrays."""
    if op.name in _SIZES:
        return []
    return list(op.operands[:-1] if ops.is_call_to(op, calls.KERNEL_CALL) else op.operands)


def against_loop(root: ir.Operation) -> str | None:
    """Why a loop or a branch cannot run inside a kernel, however short it is."""
    if (count := len(inner := ops.find(root))) > _MOST_OPERATIONS:
        return f"it has {count} operations, over {_MOST_OPERATIONS}"
    for op in inner:
        if reason := objection(op):
            return f"it holds `{locations.primitive(op)}`, and {reason}"
    return None if _copies_little(root) else "each iteration would copy a large array"


def _copies_little(root: ir.Operation) -> bool:
    """Whether no large array would be copied on every iteration, where the plan swaps buffers."""
    for op in ops.find(root, WHILE, *BRANCHES):
        for block in (region.blocks[0] for region in op.regions[op.name == WHILE :]):
            for index, value in enumerate(block.operations[-1].operands):
                if isinstance(size := ops.size(value), int) and size <= _LARGEST_COPY:
                    continue
                # Such a copy takes no longer than the work that the estimate has counted.
                if not isinstance(size, int) and size in _computed_sizes(op):
                    continue
                if op != root or op.name != WHILE:
                    return False
                if _origin(value, Schedule(block)) != block.arguments[index]:
                    return False
    return True


def _computed_sizes(root: ir.Operation) -> set[ops.Size]:
    working = (op for op in ops.find(root) if costs.of_operation(op) != 0)
    return {ops.size(x) for op in working for x in op.results[calls.updated_operands(op) :]}


def _origin(value: ir.Value, schedule: Schedule) -> ir.Value:
    """Where a chain of updates in place begins."""
    while op := ops.producer(value):
        index = ir.OpResult(value).result_number
        if index >= calls.updated_operands(op) or not schedule.may_overwrite(op, index):
            break
        value = op.operands[index]
    return value


def objection(op: ir.Operation) -> str | None:
    """Why a Sequencer cannot write an operation. Those in its regions are not looked at."""
    if op.name in _SIZES:
        users = (user.name for user in ops.users(op.result))
        is_listed = all(name in (*_SIZES, "stablehlo.custom_call") for name in users)
        return None if is_listed else "its size is not known"
    return lacks(op)


def lacks(op: ir.Operation) -> str | None:
    """Why our kernels have no code for an operation, whatever its size."""
    if reason := elementwise.unsupported(*_inputs(op), *op.results):
        return reason
    return None if _is_written(op) else "our kernels lack this form of it"


def _is_written(op: ir.Operation) -> bool:
    is_scalar = bool(elementwise.function_of(op)) or op.name in _ON_SCALARS
    if op.parent.name == "stablehlo.reduce":
        is_small = all(ops.size(x) == 1 for x in (*op.operands, *op.results))
        return is_small and (is_scalar or elements.keeps_order(op))
    match op.name.removeprefix("stablehlo."):
        case "custom_call":
            return calls.can_be_inlined(op)
        case "dot_general":
            dtypes = set(map(ops.dtype, (*op.operands, op.result)))
            return len(dtypes) == 1 and dtypes.pop().itemsize >= 4
        case "reduce":
            pairs = zip(op.operands, op.results, strict=False)
            return all(ops.dtype(x) == ops.dtype(result) for x, result in pairs)
        case "pad":
            return all(amount >= 0 for amounts in stablehlo.padding(op) for amount in amounts)
        case "dynamic_pad":
            return map_writer.amounts(op) is not None
    return is_scalar or elements.is_view(op) or op.name in _STEPS


def _has_many_short_rows(array: ir.Value) -> bool:
    """As an array of points has. A vector along one row would be mostly idle."""
    *rows, last = [size for size in ops.shape(array) if size != 1] or [1]
    return map_writer.is_short(last) and polynomials.typical(math.prod(rows)) >= _MANY_ROWS


class Sequencer:
    def __init__(
        self, stored: dict[ir.Value, Array], buffers: Buffers, lanes: int, kernels: KernelTable
    ) -> None:
        self._stored, self._buffers, self._lanes, self._kernels = stored, buffers, lanes, kernels
        self._reserved: dict[ir.Value, Array] = {}

    def run_loop(self, loop: ir.Operation, carried: Sequence[Array]) -> None:
        """Changes `carried` in place."""
        test, body = (region.blocks[0] for region in loop.regions)
        for block in (test, body):
            self._stored.update(zip(block.arguments, carried, strict=True))

        def holds() -> values.Value:
            # The body still needs what the test is given.
            (truth,) = self._run(test, may_overwrite=False)
            return Reader(self._stored).read(truth, ())

        with statements.while_(holds):
            pairs = zip(self._run(body), carried, strict=True)
            changed = [(value, old) for value, old in pairs if self._stored.get(value) is not old]
            # No new value may be written while another still has to read the old ones.
            staged = [self._apart_from(carried, value) for value, _ in changed]
            for new, (_, old) in zip(staged, changed, strict=True):
                for index in indices.everywhere([math.prod(new.shape)], self._lanes):
                    old.reshape(-1)[index] = new.reshape(-1)[index]

    def run_block(self, block: ir.Block, results: Sequence[Array]) -> None:
        returned = list(block.operations[-1].operands)
        self._reserved = dict(zip(returned, results, strict=True))
        for value, result in zip(self._run(block), results, strict=True):
            if self._stored.get(value) is not result:
                self._place(value, result)

    def _run(self, block: ir.Block, may_overwrite: bool = True) -> list[ir.Value]:
        schedule = Schedule(block)
        for group in schedule.groups():
            if elementwise.function_of(op := group[0]):
                self._write_together(group, schedule.read_after(group))
                continue
            if op.name in _SIZES:
                continue
            count = len(op.operands) if op.name == WHILE else calls.updated_operands(op)
            results = [
                self._stored[value]
                if may_overwrite and schedule.may_overwrite(op, index)
                else self._copy(value)
                for index, value in enumerate(op.operands[:count])
            ]
            results += map(self._new, op.results[count:])
            with statements.scope():
                self._write(op, results)
            self._stored.update(zip(op.results, results, strict=True))
        return list(block.operations[-1].operands)

    def _new(self, value: ir.Value) -> Array:
        return self._reserved.get(value) or self._buffers.new(value)

    def _write_together(self, group: Sequence[ir.Operation], kept: Sequence[ir.Value]) -> None:
        """Elementwise operations of one shape share a loop, and pass elements on in registers."""
        arrays = {value: self._new(value) for value in kept}
        if kept and _has_many_short_rows(kept[0]):
            self._write_as_map(group, kept, list(arrays.values()))
        else:
            for index in indices.everywhere(ops.shape(group[0].result), self._lanes):
                reader = Reader(self._stored)
                computed = {op.result: reader.read(op.result, index) for op in group}
                for value, array in arrays.items():
                    elements.store(array, index, computed[value])
        self._stored.update(arrays)

    def _write_as_map(
        self, group: Sequence[ir.Operation], outputs: Sequence[ir.Value], arrays: Sequence[Array]
    ) -> None:
        map_writer.MapWriter(group, self._stored, arrays, self._lanes, self._buffers).write(outputs)

    def _write(self, op: ir.Operation, results: Sequence[Array]) -> None:
        match op.name.removeprefix("stablehlo."):
            case "concatenate" if _has_many_short_rows(op.result):
                self._write_as_map([op], [op.result], results)
            case "dynamic_pad":
                self._write_as_map([op], [op.result], results)
            case "while":
                self.run_loop(op, results)
            case "case" | "if":
                self._branch(op, results)
            case "custom_call":
                self._inline(op, results)
            case "dot_general" | "reduce":
                Reduction(op, self._stored, self._lanes).write(results)
            case "optimization_barrier":
                for result, value in zip(results, op.operands, strict=True):
                    self._place(value, result)
            case "concatenate":
                axis, corner = op.attributes["dimension"].value, [0] * op.result.type.rank
                for value in op.operands:
                    self._place(value, results[0], corner)
                    corner[axis] += ops.shape(value)[axis]
            case "pad":
                for index in indices.everywhere(results[0].shape, self._lanes):
                    elements.store(results[0], index, Reader(self._stored).read(op.operands[1], ()))
                low, _, gaps = stablehlo.padding(op)
                self._place(op.operands[0], results[0], low, [gap + 1 for gap in gaps])
            case "dynamic_update_slice":
                _, update, *starts = op.operands
                room = zip(starts, results[0].shape, ops.shape(update), strict=True)
                read = Reader(self._stored).read
                window = [elements.clamped(read(start, ()), n - k) for start, n, k in room]
                self._place(update, results[0], window)
            case _:
                for index in indices.everywhere(results[0].shape, self._lanes):
                    elements.store(results[0], index, Reader(self._stored).evaluate(op, index))

    def _branch(self, op: ir.Operation, results: Sequence[Array]) -> None:
        choice, last = Reader(self._stored).read(op.operands[0], ()), len(op.regions) - 1
        if op.name == "stablehlo.if":
            conditions = [choice, ~choice]
        else:
            conditions = [*(choice == arm for arm in range(last)), (choice < 0) | (choice >= last)]
        for condition, region in zip(conditions, op.regions, strict=True):
            with statements.when(condition):
                for value, result in zip(self._run(region.blocks[0]), results, strict=True):
                    self._place(value, result)

    def _inline(self, call: ir.Operation, results: Sequence[Array]) -> None:
        updates = calls.updated_operands(call)
        given = [self._in_memory(value) for value in _inputs(call)[updates:]]
        arrays = [*results[:updates], *given, *results[updates:]]
        kernel, (count, *sizes) = self._kernels[call], calls.known_sizes(call) or []
        with statements.loop(0, count) as workgroup:
            statements.call(kernel, workgroup, sizes[len(sizes) - len(kernel.sizes) :], arrays)

    def _in_memory(self, value: ir.Value) -> Array:
        """Its elements in their order, in any shape."""
        while value not in self._stored and value.owner.name == "stablehlo.reshape":
            value = value.owner.operands[0]
        return self._stored[value] if value in self._stored else self._copy(value)

    def _apart_from(self, arrays: Sequence[Array], value: ir.Value) -> Array:
        is_apart = value in self._stored and all(self._stored[value] is not x for x in arrays)
        return self._stored[value] if is_apart else self._copy(value)

    def _copy(self, value: ir.Value) -> Array:
        self._place(value, copy := self._buffers.new(value))
        return copy

    def _place(
        self,
        value: ir.Value,
        target: Array,
        corner: Sequence[Number] = (),
        steps: Sequence[int] = (),
    ) -> None:
        """Writes `value` into a window of `target`."""
        shape, rank = ops.shape(value), value.type.rank
        corner, steps = list(corner) or [0] * rank, steps or [1] * rank
        last = indices.last_long_axis(shape)
        is_adjacent = (
            last is not None and last == indices.last_long_axis(target.shape) and steps[last] == 1
        )
        for index in indices.everywhere(shape, self._lanes if is_adjacent else 1):
            moved = (
                (i if step == 1 else i * step) + start
                for i, step, start in zip(index, steps, corner, strict=True)
            )
            elements.store(target, tuple(moved), Reader(self._stored).read(value, index))
