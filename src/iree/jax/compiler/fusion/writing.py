"""Writes the loop IR back into its function, as calls of kernels among what the plan runs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import choices, estimates
from iree.jax.compiler.ir import globals as globals_
from iree.jax.compiler.ir import ops, polynomials
from iree.jax.compiler.kernels import calls
from iree.jax.compiler.loops import expressions, listing, statements
from iree.jax.compiler.loops.nodes import Array, Constant, Scan
from iree.jax.compiler.loops.statements import (
    Block,
    Call,
    Compute,
    Fused,
    Loop,
    Statement,
)
from iree.jax.compiler.schedule import costs, kernel, sequence
from iree.jax.compiler.schedule.gpu import kernel as gpu_kernel
from iree.jax.compiler.schedule.target import Target
from iree.jax.compiler.unit import FUSED, Unit

_LINES_PER_KERNEL = 3


class Writer:
    """`sources` has the values of the arrays that no statement defines."""

    def __init__(
        self, unit: Unit, function: ir.Operation, sources: Mapping[Array, ir.Value | None]
    ) -> None:
        assert unit.machine
        self._unit, self._function, self._machine = unit, function, unit.machine
        self._values = {array: value for array, value in sources.items() if value is not None}
        self._can_be_stopped = function.name == "func.func" and unit.machine.has_runtime
        self._flag: ir.Value | None = None

    def write(self, block: Block) -> None:
        body = self._function.regions[0].blocks[0]
        given = [op for x in self._values.values() if (op := ops.producer(x))]
        for op in reversed(given):
            if op != (first := body.operations[0].operation):
                op.move_before(first)
        self._block(block, body, len(given))
        for op in given:
            if not ops.is_used(op.result):
                op.erase()

    def _block(self, block: Block, target: ir.Block, kept: int = 0) -> None:
        """All is written before the terminator. What is then left before it has been replaced."""
        *old, end = [op.operation for op in target.operations][kept:]
        moved = {
            ops.identity(x.op) if x.op.results else x.op
            for x in block.statements
            if not isinstance(x, Fused)
        }
        old = [op for op in old if (ops.identity(op) if op.results else op) not in moved]
        with ir.InsertionPoint(end):
            for statement in block.statements:
                with statement.op.location:
                    self._statement(statement, end)
            with end.location:
                self._set_operands(end, block.results)
        for op in reversed(old):
            op.erase()

    def _statement(self, statement: Statement, end: ir.Operation) -> None:
        op = statement.op
        if isinstance(statement, Fused):
            self._fused(statement)
            return
        self._set_operands(op, statement.in_memory)
        if isinstance(statement, Call):
            op.operands[len(statement.operands)] = ops.listing(statement.sizes)
        op.move_before(end)
        for region, block in zip(op.regions, statement.blocks, strict=True):
            carried = statement.carried if isinstance(statement, Loop) else ()
            self._values.update(zip(carried, region.blocks[0].arguments, strict=True))
            self._block(block, region.blocks[0])
        self._values.update(zip(statement.results, op.results, strict=True))

    def _set_operands(self, op: ir.Operation, arrays: Sequence[Array]) -> None:
        for position, array in enumerate(arrays):
            value, wanted = self._value(array), op.operands[position].type
            op.operands[position] = (
                value if value.type == wanted else ops.build("stablehlo.reshape", wanted, value)
            )

    def _value(self, array: Array) -> ir.Value:
        if array not in self._values:
            if array.data is not None:
                return _constant(array.data)
            assert array.size == 0
            return ops.build("tensor.empty", _type(array))
        return self._values[array]

    def _fused(self, fused: Fused) -> None:
        block, kernels = fused.block, self._unit.kernels
        if tables := _as_tables(block):
            self._values |= tables
            return
        inside = list(statements.walk(block.statements))
        polls = self._can_be_stopped and any(map(sequence.may_run_long, inside))

        def write() -> kernel.Interface:
            if self._unit.is_for_cpu:
                return kernel.write(fused, Target.of(self._machine), polls)
            return gpu_kernel.write(fused, has_groups=not self._machine.is_interpreted)

        traced, interface = kernels.trace(
            write, listing.text(block, block.inputs), fused.count, polls
        )
        operands = [self._value(block.inputs[position]) for position in interface.operands]
        results = [block.results[position] for position in interface.results]
        scratch = [Array(np.dtype(np.int8), (interface.scratch,))] * (interface.scratch != 0)
        with _location(inside):
            call = kernels.call(
                traced,
                _label(fused, inside),
                operands + [self._stop_flag() for _ in range(polls)],
                list(map(_type, [*results, *scratch])),
                interface.workgroups,
                interface.updates,
            )
        estimates.record(call, costs.of_statement(fused))
        self._unit.regions[call.attributes["kernel"]] = [FUSED]
        self._values.update(zip(results, call.results, strict=False))

    def _stop_flag(self) -> ir.Value:
        self._unit.globals[globals_.STOP_FLAG.symbol] = globals_.STOP_FLAG
        return globals_.load(globals_.STOP_FLAG)


def _type(array: Array) -> ir.Type:
    return ops.array_type(array.shape, ir.Type.parse(ops.element_type(array.dtype)))


def _as_tables(block: Block) -> dict[Array, ir.Value] | None:
    """Small arrays of equal elements become constants of the module, which saves a kernel."""
    found = {}
    for statement in block.statements:
        if not isinstance(statement, Compute) or not statement.is_map:
            return None
        for store in statement.nests[0].stores:
            is_small = costs.is_under(store.array.nbytes, choices.LARGEST_FILLED_TABLE + 1)
            if not is_small or not isinstance(store.value, Constant):
                return None
            found[store.array] = expressions.value_of(store.value).astype(store.array.dtype)
    return {array: _constant(np.full(array.shape, x)) for array, x in found.items()}


def _constant(data: np.ndarray[Any, Any]) -> ir.Value:
    value = ops.dense(data)
    return ops.build("stablehlo.constant", value.type, value=value)


def _label(fused: Fused, inside: Sequence[Statement]) -> str:
    has_loop = any(isinstance(x, Loop) for x in inside)
    if fused.count is not None:
        return calls.label("batch" if has_loop else "rows", [fused.count])
    if has_loop or inside[1:] or not isinstance(only := inside[0], Compute):
        return "loop" if has_loop else "serial"
    nest = only.nests[0]
    kinds = {
        "scatter": nest.ordered,
        "update": only.bases,
        "scan": any(isinstance(x, Scan) for x in nest.nodes),
        "reduce": nest.reductions,
    }
    return calls.label(next((x for x in kinds if kinds[x]), "map"), only.results[0].shape)


def _location(inside: Iterable[Statement]) -> ir.Location:
    """Those of the operations that take the longest."""
    working = (x for x in inside if not x.blocks)
    ranked = sorted(working, key=lambda x: -polynomials.typical(costs.of_statement(x)))
    first = (x.op for x in ranked[:_LINES_PER_KERNEL])
    rest = (op for x in ranked[:1] for op in getattr(x, "origins", ())[-1:])
    found = {op.location.attr: op.location for op in (*first, *rest)}
    return ir.Location.fused(list(found.values())) if found else ir.Location.current
