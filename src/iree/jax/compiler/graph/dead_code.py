"""Removes what no result and no effect needs, including values that loops and branches pass on.

Everything is dead until it is found to be needed, so a carry that only feeds itself goes too.
"""

from collections.abc import Iterator

from iree.compiler import ir

from iree.jax.compiler.ir import control_flow, ops
from iree.jax.compiler.ir.control_flow import BRANCHES, WHILE
from iree.jax.compiler.kernels import calls

_CONTROL_FLOW = WHILE, *BRANCHES


def remove(module: ir.Module) -> None:
    has_lost_calls = False
    for function in [op.operation for op in module.body.operations]:
        if function.name in ops.FUNCTIONS and function.regions[0].blocks:
            has_lost_calls |= "func.call" in _Liveness(function).sweep()
    if has_lost_calls:
        ops.run_passes(module, "symbol-dce")


class _Liveness:
    def __init__(self, function: ir.Operation) -> None:
        self._function = function
        self._values: set[ir.Value] = set()
        # The operations that must run, each by its first result or else by its first block.
        self._running: set[ir.Value | ir.Block] = set()
        self._pending: list[ir.Value] = []
        for op in _effects(function):
            self._pending += op.operands
            self._run(op.parent)
            self._running.update(op.results)
        while self._pending:
            if (value := self._pending.pop()) not in self._values:
                self._values.add(value)
                self._need(value)

    def _need(self, value: ir.Value) -> None:
        owner = value.owner
        if isinstance(owner, ir.Block):
            if (parent := owner.owner.operation).name == WHILE:
                self._pending.append(parent.results[ir.BlockArgument(value).arg_number])
            return
        op = owner.operation
        if op.name not in _CONTROL_FLOW:
            self._running.add(op.results[0])
            self._pending += ops.inputs(op)
            return
        self._run(op)
        index, regions = ir.OpResult(value).result_number, list(op.regions)
        if op.name == WHILE:
            self._pending.append(op.operands[index])
            del regions[0]
        self._pending += (ops.terminator(region).operands[index] for region in regions)

    def _run(self, op: ir.Operation) -> None:
        """Marks a loop or a branch as running, with those around it, and needs their conditions."""
        while op.name in _CONTROL_FLOW and (key := op.regions[0].blocks[0]) not in self._running:
            self._running.add(key)
            deciding = ops.terminator(op.regions[0]) if op.name == WHILE else op
            self._pending.append(deciding.operands[0])
            op = op.parent

    def sweep(self) -> set[str]:
        """Returns the names of the operations that it has erased."""
        dead: list[ir.Operation] = []
        self._collect(self._function, dead)
        names = {inner.name for op in dead for inner in ops.find(op)}
        for op in reversed(dead):
            op.erase()
        return names

    def _collect(self, parent: ir.Operation, dead: list[ir.Operation]) -> None:
        """Lists the dead operations in order, and takes the dead results from the others."""
        for region in parent.regions:
            for op in [op.operation for op in region.blocks[0].operations]:
                if op.name not in _CONTROL_FLOW:
                    if op.results and op.results[0] not in self._running:
                        dead.append(op)
                elif op.regions[0].blocks[0] not in self._running:
                    dead.append(op)
                else:
                    unused = {i: x for i, x in enumerate(op.results) if x not in self._values}
                    # Only dead operations read these, so they go after their readers.
                    with ir.InsertionPoint(op), op.location:
                        stand_ins = {i: _undefined(x.type) for i, x in unused.items()}
                    dead += (x.owner.operation for x in stand_ins.values())
                    self._collect(op, dead)
                    if stand_ins:
                        control_flow.remove_results(op, stand_ins)


def _effects(parent: ir.Operation) -> Iterator[ir.Operation]:
    """The stores, checks, callbacks and returns of a function."""
    for region in parent.regions:
        for op in (op.operation for op in region.blocks[0].operations):
            name = op.name
            if name in _CONTROL_FLOW:
                yield from _effects(op)
            elif name == "stablehlo.custom_call":
                if not ops.is_call_to(op, calls.KERNEL_CALL):
                    yield op
            elif not op.results and name != "stablehlo.return":
                yield op


def _undefined(type_: ir.Type) -> ir.Value:
    return ops.build("builtin.unrealized_conversion_cast", type_)
