"""The kinds of region, each of which becomes one kind of kernel."""

import functools
import math
from collections.abc import Mapping

from iree.compiler import ir

from iree.jax.compiler.cpu import (
    elements,
    elementwise,
    map_kernel,
    row_kernel,
    serial_code,
    serial_kernel,
)
from iree.jax.compiler.fusion import regions, small
from iree.jax.compiler.fusion.partitioner import Declined, Pattern
from iree.jax.compiler.fusion.regions import Cut, Region
from iree.jax.compiler.ir import ops, polynomials, table
from iree.jax.compiler.ir.control_flow import WHILE
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import indices
from iree.jax.compiler.link import globals as globals_
from iree.jax.compiler.templates import embeddings
from iree.jax.compiler.templates.matmul import Epilogue, Matmul, Planner
from iree.jax.compiler.templates.packing import Weights
from iree.jax.compiler.unit import Unit

_REDUCE, _RESHAPE, _BROADCAST = (
    f"stablehlo.{x}" for x in ("reduce", "reshape", "broadcast_in_dim")
)
_MOST_OPERATIONS = 100
_MOST_EPILOGUE_OPERATIONS = 192
# A row has one thread.
_LONGEST_ROW = 2**16
_SMALLEST_UPDATE = 2**14


class Matmuls(Pattern):
    """A matmul, with the elementwise operations after it as its epilogue."""

    declined = "is not run by the matmul kernel"

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self._weights = Weights(unit)
        self._embeddings = embeddings.find(unit.module, self._weights)
        self._planner: Planner
        self._matmul: Matmul

    def seeds(self) -> list[ir.Operation]:
        return ops.find(self.unit.module.operation, "stablehlo.dot_general")

    def grow(self, seed: ir.Operation) -> Region:
        self._planner = Planner(self.unit, self._weights, self.tiles, ops.dtype(seed.result))
        if isinstance(planned := self._planner.plan(seed), str):
            raise Declined(planned)
        self._matmul, root = planned, planned.root
        if not planned.is_in_place:
            return _without_epilogue(root, "its result is rearranged first")
        objection = functools.partial(_against_epilogue, root.result)
        grown = regions.with_consumers(root, objection, 1 + _MOST_EPILOGUE_OPERATIONS)
        return _with_one_output(grown)

    def emit(self, region: Region) -> ir.Operation:
        root, *steps = region.operations
        own = {op.result for op in region.operations}
        inputs = [x for op in steps for x in op.operands if x not in own]
        return self._planner.emit(self._matmul, Epilogue(root.result, steps, inputs))

    def finish(self) -> None:
        for gather in self._embeddings:
            embeddings.rewrite(gather, self._weights)


def _without_epilogue(root: ir.Operation, reason: str) -> Region:
    return regions.with_consumers(root, lambda op: elementwise.objection(op) or reason, 1)


def _against_epilogue(accumulator: ir.Value, op: ir.Operation) -> str | None:
    if elements.is_view(op) and elements.keeps_order(op):
        return None
    is_alike = op.name in table.named(Trait.ELEMENTWISE) and not ops.is_unknown(op.result)
    if is_alike and ops.size(op.result) != ops.size(accumulator):
        return "its size is another"
    return elementwise.objection(op)


def _with_one_output(grown: Region) -> Region:
    """The longest beginning that ends in one array, which alone is used outside it."""
    operations, own, uses = grown.operations, set(), 0
    best = 1
    for count, op in enumerate(operations, 1):
        uses -= sum(x in own for x in op.operands)
        if not uses:
            best = count
        own.add(op.result)
        uses += len(ops.users(op.result))
    if best == len(operations):
        return grown
    return Region(
        operations[:best], Cut(operations[best], "a result on the way is needed elsewhere")
    )


class Loops(Pattern):
    """A loop with short iterations over large arrays, which it updates in place.

    A launch for each of its operations would take longer than their work.
    """

    declined = "runs on the host, not inside one kernel"

    def seeds(self) -> list[ir.Operation]:
        return [op for op in small.find_others(self.unit.module.operation, WHILE) if op.results]

    def grow(self, seed: ir.Operation) -> Region:
        if reason := small.against_one_thread(seed):
            raise Declined(reason)
        if reason := elementwise.unsupported(*serial_code.captured(seed)):
            raise Declined(f"it reads an array, and {reason}")
        return Region([seed])

    def emit(self, region: Region) -> ir.Operation:
        return serial_kernel.emit(region.operations[0], self.tiles.lanes, self.unit.kernels)


class Rows(Pattern):
    """A reduction of rows with the work around it, as in a softmax or a norm.

    Each row stays in the first-level cache.
    """

    declined = "does not share a kernel with the work on its rows"

    def seeds(self) -> list[ir.Operation]:
        return small.find_others(self.unit.module.operation, _REDUCE)

    def grow(self, seed: ir.Operation) -> Region | None:
        shape = ops.shape(seed.operands[0])
        self._rows = rows = shape[: len(shape) - len(seed.attributes["dimensions"])]
        objection = functools.partial(_against_rows, rows)
        if not rows or any(axis < len(rows) for axis in seed.attributes["dimensions"]):
            return None
        if reason := objection(seed):
            raise Declined(reason)
        if polynomials.typical(shape[-1]) < self.tiles.lanes:
            raise Declined("its rows are shorter than a vector")
        region = regions.with_consumers(seed, objection, _MOST_OPERATIONS)
        region = regions.with_producers(region, objection)
        own = {x for op in region.operations for x in op.results}
        spread = (op for op in region.operations if op.name == _BROADCAST and op.operands[0] in own)
        if all(ops.size(op.result) == math.prod(rows) for op in spread):
            return None
        return region

    def emit(self, region: Region) -> ir.Operation:
        holder = regions.enclose(region)
        return row_kernel.emit(holder, self._rows, self.tiles.lanes, self.unit.kernels)


def _against_rows(rows: indices.Shape, op: ir.Operation) -> str | None:
    """None if each row of the results comes from the same row of the operands."""
    rank, arrays, keeps_rows = len(rows), [*op.operands, *op.results], True
    if op.name == _REDUCE:
        reason = next(filter(None, map(serial_code.lacks, ops.find(op))), None)
        arrays = [op.operands[0], *op.results]
        keeps_rows = all(axis >= rank for axis in op.attributes["dimensions"])
    elif op.name in (_BROADCAST, _RESHAPE):
        reason = elementwise.unsupported(*arrays)
        if op.name == _BROADCAST:
            keeps_rows = list(op.attributes["broadcast_dimensions"])[:rank] == list(range(rank))
    else:
        reason = elementwise.objection(op)
    if reason:
        return reason
    if not keeps_rows or any(ops.shape(x)[:rank] != rows for x in arrays):
        return "it does not work row by row"
    if any(polynomials.typical(math.prod(ops.shape(x)[rank:])) > _LONGEST_ROW for x in arrays):
        return f"its rows have over {_LONGEST_ROW} elements"
    return None


class Updates(Pattern):
    """The elementwise updates of large globals and donated arguments, done in place.

    Writing each to a new buffer would double the memory that passes through the caches.
    """

    declined = "does not update its global in place"

    def seeds(self) -> list[ir.Operation]:
        self._regions: dict[ir.Value, Region] = {}
        seeds = []
        for function in ops.find(self.unit.module.operation, "func.func"):
            ends = ops.find(function, globals_.STORE)
            if any(x in self.unit.donated for x in function.regions[0].blocks[0].arguments):
                ends.append(ops.terminator(function.regions[0]))
            feeding = regions.with_producers(Region(ends), _against_update)
            computed = [op for op in feeding.operations if op not in ends]
            for part in regions.connected_parts(Region(computed)):
                self._regions[part.operations[-1].result] = part
                seeds.append(part.operations[-1])
        return seeds

    def grow(self, seed: ir.Operation) -> Region:
        region = self._regions[seed.result]
        if len(region.operations) > _MOST_OPERATIONS:
            raise Declined(f"it has over {_MOST_OPERATIONS} operations")
        if not _overwritten(region, self.unit.donated):
            raise Declined("it does not read the old value, or reads it at other places")
        return region

    def emit(self, region: Region) -> ir.Operation:
        old = _overwritten(region, self.unit.donated)
        outputs, lanes = list(old | dict.fromkeys(region.outputs)), self.tiles.lanes
        return map_kernel.emit(
            region.operations, outputs, [*old.values()], lanes, self.unit.kernels
        )


def _against_update(op: ir.Operation) -> str | None:
    if reason := elementwise.objection(op):
        return reason
    is_large = not ops.is_dynamic(op.result) and ops.size(op.result) >= _SMALLEST_UPDATE
    return None if is_large else "it is small"


def _overwritten(region: Region, donated: Mapping[ir.Value, int]) -> dict[ir.Value, ir.Value]:
    """For a new value, the old one that it replaces, if that is read only at the same place."""
    outputs, read = region.outputs, region.inputs
    stores = [user for x in outputs for user in ops.users(x) if user.name == globals_.STORE]
    stored = {globals_.symbol_of(store): store.operands[0] for store in stores}
    loads = (x for x in read if (op := ops.producer(x)) and op.name == globals_.LOAD)
    heirs = {x: stored.get(globals_.symbol_of(x.owner.operation)) for x in loads}
    end = region.operations[0].block.operations[-1]
    heirs |= {x: end.operands[donated[x]] for x in read if x in donated}
    moved = elements.sources(x for x in read if x not in heirs)
    return {new: old for old, new in heirs.items() if new in set(outputs) and old not in moved}
