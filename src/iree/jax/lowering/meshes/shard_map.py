"""Writes the body of each `shard_map` out once for every virtual device.

The rest of a sharded program needs nothing: it runs once, on whole arrays.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy, stablehlo

from iree.jax.lowering.jax_ir import all_operations, zeros
from iree.jax.lowering.meshes import collectives, tilings
from iree.jax.lowering.meshes.collectives import Values

_MANUAL = "sdy.manual_computation"
# Each with the attribute that names its function.
_CALLS = {"func.call": "callee", "stablehlo.composite": "decomposition"}
_DEPENDS_ON_OTHERS = (*collectives.NAMES, _MANUAL, "stablehlo.partition_id")


def unroll(module: Any, devices: int) -> None:
    unroller = _Unroller(module, devices)
    pending, seen = ["main"], {"main"}
    while pending:
        function = unroller.functions[pending.pop()]
        for op in [op for op in all_operations(function) if _is_outermost(op, devices)]:
            # With no manual axes, the body is to run once.
            once = op.name == _MANUAL and not _manual_axes(op)
            with ir.InsertionPoint(op), op.location:
                results = (_Unroller(module, 1) if once else unroller).emit(op)
            for old, new in zip(op.results, results, strict=True):
                old.replace_all_uses_with(new[0])
            op.erase()
        callees = {_callee(op) for op in all_operations(function) if op.name in _CALLS}
        pending += callees - seen
        seen |= callees
    for name in unroller.functions.keys() - seen:
        unroller.functions[name].erase()


class _Unroller:
    """Emits operations for all devices in lockstep."""

    def __init__(self, module: Any, devices: int) -> None:
        self.functions = {
            op.attributes["sym_name"].value: op.operation
            for op in module.body.operations
            if op.operation.name == "func.func"
        }
        self._module = module
        self._devices = range(devices)
        # What each of the body's values has become. The others are the same for all devices.
        self._values: dict[Any, Values] = {}

    def emit(self, op: Any) -> list[Values]:
        operands = [self._lookup(value) for value in op.operands]
        if op.name == _MANUAL:
            return self._manual(op, operands)
        if op.name in collectives.NAMES:
            return [collectives.apply(self._module, op, operand) for operand in operands]
        if op.name == "stablehlo.partition_id":
            return [[_constant(np.uint32(device)) for device in self._devices]]
        if not self._depends_on_others(op):
            copies = [self._copy(op, device).results for device in self._devices]
            return [list(results) for results in zip(*copies, strict=True)]
        if op.name in _CALLS:
            return self._region(self.functions[_callee(op)].regions[0], operands)
        if op.name == "stablehlo.while":
            return self._loop(op, operands)
        return self._branch(op, operands[0])

    def _lookup(self, value: Any) -> Values:
        return self._values.get(value) or [value] * len(self._devices)

    def _region(self, region: Any, arguments: Sequence[Values]) -> list[Values]:
        block = region.blocks[0]
        self._values.update(zip(block.arguments, arguments, strict=True))
        *steps, end = (op.operation for op in block.operations)
        for step in steps:
            with step.location:
                self._values.update(zip(step.results, self.emit(step), strict=True))
        return [self._lookup(value) for value in end.operands]

    def _copy(self, op: Any, device: int) -> Any:
        copy = op.clone().operation
        for inner in all_operations(copy):
            for index, operand in enumerate(inner.operands):
                inner.operands[index] = self._lookup(operand)[device]
        return copy

    def _depends_on_others(self, op: Any) -> bool:
        return any(
            inner.name in _DEPENDS_ON_OTHERS
            or (inner.name in _CALLS and self._depends_on_others(self.functions[_callee(inner)]))
            for inner in all_operations(op)
        )

    def _manual(self, op: Any, operands: list[Values]) -> list[Values]:
        axes = _manual_axes(op)
        inward, outward = (
            sdy.TensorShardingPerValueAttr(op.attributes[name]).shardings
            for name in ("in_shardings", "out_shardings")
        )

        def tiling(sharding: Any, whole: Any) -> tilings.Tiling:
            return tilings.tiling(
                self._module, sharding, whole.type.shape, len(self._devices), axes
            )

        arguments = []
        for sharding, wholes in zip(inward, operands, strict=True):
            cuts = tiling(sharding, wholes[0])
            arguments.append([collectives.cut(x, cuts.slices(d)) for d, x in enumerate(wholes)])
        results = self._region(op.regions[0], arguments)
        for tiles, sharding, result in zip(results, outward, op.results, strict=True):
            if not (cuts := tiling(sharding, result)).is_replicated:
                joined: dict[int, Any] = {}
                for group in tilings.mesh_of(self._module, sharding).groups(axes):
                    whole = _assemble({cuts.places[d]: tiles[d] for d in reversed(group)})
                    joined |= dict.fromkeys(group, whole)
                results[result.result_number] = [joined[device] for device in self._devices]
        return results

    def _loop(self, op: Any, start: list[Values]) -> list[Values]:
        """Runs while any device goes on. Those that have finished keep their values."""
        (going,) = self._region(op.regions[0], start)
        first = _flat([going, *start])
        loop = stablehlo.WhileOp([value.type for value in first], first)
        test, body = (region.blocks.append(*loop.results.types) for region in loop.regions)
        with ir.InsertionPoint(test):
            stablehlo.return_([_any(self._grouped(test.arguments)[0])])
        with ir.InsertionPoint(body):
            going, *before = self._grouped(body.arguments)
            after = _select(going, self._region(op.regions[1], before), before)
            stablehlo.return_(_flat([*self._region(op.regions[0], after), *after]))
        return self._grouped(loop.results)[1:]

    def _branch(self, op: Any, indices: Values) -> list[Values]:
        """Runs each arm that any device takes. JAX has clamped the indices."""
        results = [[zeros(result.type)] * len(self._devices) for result in op.results]
        equal = stablehlo.ComparisonDirectionAttr.get("EQ")
        for number, arm in enumerate(op.regions):
            taken = [stablehlo.compare(x, _constant(np.int32(number)), equal) for x in indices]
            choice = stablehlo.IfOp([value.type for value in _flat(results)], _any(taken))
            with ir.InsertionPoint(choice.true_branch.blocks.append()):
                stablehlo.return_(_flat(_select(taken, self._region(arm, []), results)))
            with ir.InsertionPoint(choice.false_branch.blocks.append()):
                stablehlo.return_(_flat(results))
            results = self._grouped(choice.results)
        return results

    def _grouped(self, flat: Any) -> list[Values]:
        values, count = list(flat), len(self._devices)
        return [values[start : start + count] for start in range(0, len(values), count)]


def _flat(groups: Sequence[Values]) -> list[Any]:
    return [value for group in groups for value in group]


def _any(truths: Values) -> Any:
    return functools.reduce(stablehlo.or_, truths)


def _select(truths: Values, chosen: Sequence[Values], others: Sequence[Values]) -> list[Values]:
    select: Callable[..., Any] = stablehlo.select
    return [list(map(select, truths, a, b)) for a, b in zip(chosen, others, strict=True)]


def _constant(number: np.generic) -> Any:
    is_signless = isinstance(number, np.signedinteger)
    return stablehlo.constant(ir.DenseElementsAttr.get(np.array(number), signless=is_signless))


def _assemble(tiles: dict[tuple[int, ...], Any], axis: int = 0) -> Any:
    if len(tiles) == 1:
        return next(iter(tiles.values()))
    rows = [
        _assemble({place: x for place, x in tiles.items() if place[axis] == row}, axis + 1)
        for row in sorted({place[axis] for place in tiles})
    ]
    return stablehlo.concatenate(rows, axis)


def _manual_axes(op: Any) -> list[str]:
    axes = sdy.ManualAxesAttr(op.attributes["manual_axes"])
    return [axes[index] for index in range(len(axes))]


def _callee(call: Any) -> str:
    return str(call.attributes[_CALLS[call.name]].value)


def _is_outermost(op: Any, devices: int) -> bool:
    """For one device JAX writes no `shard_map`, only the collectives that were in it."""
    if op.name not in (_DEPENDS_ON_OTHERS if devices == 1 else (_MANUAL,)):
        return False
    while (op := op.parent).name != "func.func":
        if op.name == _MANUAL:
            return False
    return True
