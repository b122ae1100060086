"""Reads blocks of StableHLO as the loop IR, with a statement for each operation that computes.

A view gets none, since its readers can load from its operand. It gets one where memory is needed.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.ir import control_flow, messages, ops, polynomials, view_axes
from iree.jax.compiler.ir.control_flow import ANY_ACTIVE, BRANCHES, WHILE
from iree.jax.compiler.kernels import calls
from iree.jax.compiler.kernels.calls import KernelTable
from iree.jax.compiler.loops import indices, pieces, rewriting, statements, support, unpacking
from iree.jax.compiler.loops.elements import Formula, Reader
from iree.jax.compiler.loops.nodes import (
    Apply,
    Array,
    Clamp,
    Constant,
    Load,
    Quotient,
    Reduce,
    Remainder,
    Scan,
)
from iree.jax.compiler.loops.statements import (
    AnyActive,
    Block,
    Branch,
    Call,
    Compute,
    Host,
    Loop,
    Nest,
    Statement,
    Store,
)

_BARRIER = "stablehlo.optimization_barrier"
_LOADS = "ml_program.global_load", "util.global.load"


class Lowering(Reader):
    """`sources` has the value of each array that comes from outside, or None if the array
    is empty or has `data`."""

    def __init__(self, kernels: KernelTable) -> None:
        super().__init__()
        self.sources: dict[Array, ir.Value | None] = {}
        self._kernels = kernels
        # The statements of the open blocks. Each formula has the list of the block that made it.
        self._statements: list[Statement] = []
        self._homes: dict[ir.Value, list[Statement]] = {}
        self._stored: dict[ir.Value, Array] = {}
        self._pinned: set[Array] = set()

    def find(self, value: ir.Value) -> Array | Formula:
        if value not in self.known:
            self.known[value] = array = _array_like(value)
            self.sources[array] = value
        return self.known[value]

    def block(self, operations: Iterable[ir.Operation], results: Sequence[ir.Value]) -> Block:
        outer, self._statements = self._statements, []
        for op in operations:
            self._lower(op)
        arrays = tuple(self._memory(x) for x in results)
        found, self._statements = tuple(map(self._with_pin, self._statements)), outer
        return statements.without_unused(Block(found, arrays))

    def region(self, region: ir.Region) -> Block:
        *operations, end = (op.operation for op in region.blocks[0].operations)
        return self.block(operations, list(end.operands))

    def _with_pin(self, statement: Statement) -> Statement:
        if isinstance(statement, Compute) and not self._pinned.isdisjoint(statement.results):
            return dataclasses.replace(statement, is_pinned=True)
        return statement

    def _lower(self, op: ir.Operation) -> None:
        name, results = op.name, list(op.results)
        if name == WHILE:
            self._loop(op)
        elif name in BRANCHES:
            choice, arms = self._memory(op.operands[0]), tuple(map(self.region, op.regions))
            self._statements.append(Branch(op, self._new(results), choice, arms))
        elif name == _BARRIER:
            self._pinned.update(kept := list(map(self._memory, op.operands)))
            self.known.update(zip(results, kept, strict=True))
        elif ops.is_call_to(op, unpacking.UNPACK_CALL):
            shape = ops.shape(op.result)
            found = Formula(shape, unpacking.element(op, indices.over(shape)[1], self.read))
            self.known[op.result], self._homes[op.result] = found, self._statements
        elif name == "stablehlo.custom_call":
            self._custom_call(op)
        elif results and all(map(ops.is_empty, results)):
            self.sources |= dict.fromkeys(self._new(results))
        elif name in _LOADS or support.is_table(op):
            self.find(op.result)
        elif view_axes.keeps_order(op) and not ops.is_unknown(op.result):
            self.known[op.result] = self.find(op.operands[0])
            self._homes[op.result] = self._statements
        elif not results or support.unsupported(*op.operands, *results) or not self._compute(op):
            self._host(op)

    def _compute(self, op: ir.Operation) -> bool:
        """False if the loop IR cannot express the operation."""
        match op.name.removeprefix("stablehlo."):
            case "concatenate":
                (result,) = results = self._new(op.results)
                self._add(op, results, pieces.concatenation(op, result, self.read))
            case "pad" | "dynamic_pad" if pieces.amounts(op) is not None:
                (result,) = results = self._new(op.results)
                self._add(op, results, pieces.padding(op, result, self.read))
            case "dynamic_update_slice":
                bases, results = self._bases(op, 1), self._new(op.results)
                self._add(op, results, pieces.update(op, results[0], self.read), bases)
            case _:
                if (found := self.formulas(op)) is None:
                    return False
                self._define(op, found)
        return True

    def _define(self, op: ir.Operation, formulas: Sequence[Formula]) -> None:
        if len(formulas) == 1 and _is_free(formulas[0]) and ANY_ACTIVE not in op.attributes:
            self.known[op.result], self._homes[op.result] = formulas[0], self._statements
            return
        results, (axes, index) = self._new(op.results), indices.over(formulas[0].shape)
        stores = (Store(x, index, y.element) for x, y in zip(results, formulas, strict=True))
        nests = (Nest(axes, tuple(stores)),)
        if ANY_ACTIVE in op.attributes:
            self._statements.append(AnyActive(op, results, nests, {}, (op,), is_pinned=True))
        else:
            self._add(op, results, nests)

    def _add(
        self,
        op: ir.Operation,
        results: tuple[Array, ...],
        nests: Sequence[Nest],
        bases: Sequence[Array] = (),
    ) -> None:
        if not bases and len(results) == 1 and (data := _folded(results[0], nests)) is not None:
            self.known[op.results[0]] = table = Array(results[0].dtype, results[0].shape, data)
            self.sources[table] = None
            return
        updated = dict(zip(results, bases, strict=False))
        self._statements.append(Compute(op, results, tuple(nests), updated, (op,)))

    def _bases(self, op: ir.Operation, count: int) -> list[Array]:
        """The memory that an operation updates. Any view of it among the operands is stored."""
        bases = [self._memory(x, is_updated=True) for x in list(op.operands)[:count]]
        for value in list(op.operands)[count:]:
            if isinstance(found := self.known.get(value), Formula):
                loads = (x for x in rewriting.walk([found.element]) if isinstance(x, Load))
                if any(load.array in bases for load in loads):
                    self.known[value] = self._memory(value)
        return bases

    def _loop(self, op: ir.Operation) -> None:
        starts = tuple(self._memory(x, is_updated=True) for x in op.operands)
        carried = tuple(map(_array_like, op.results))
        for region in op.regions:
            self.known.update(zip(region.blocks[0].arguments, carried, strict=True))
        test, body = map(self.region, op.regions)
        count = control_flow.recorded_iterations(op)
        self._statements.append(Loop(op, self._new(op.results), starts, carried, test, body, count))

    def _custom_call(self, op: ir.Operation) -> None:
        sizes = calls.known_sizes(op) if ops.is_call_to(op, calls.KERNEL_CALL) else None
        if sizes is None:
            self._host(op)
            return
        updates, operands = calls.updated_operands(op), list(op.operands)[:-1]
        bases = self._bases(op, updates)
        if calls.MEANING in op.attributes and not support.unsupported(*operands, *op.results):
            results = self._new(op.results)
            self._add(op, results, pieces.of_kernel(op, results, self.read), bases)
            # A running total cannot be computed for one element by itself.
            self._pinned.update(() if bases else results)
            return
        given, kernel = (*bases, *map(self._memory, operands[updates:])), self._kernels[op]
        call = Call(op, self._new(op.results), given, updates, kernel, tuple(sizes))
        self._statements.append(call)

    def _host(self, op: ir.Operation) -> None:
        if op.regions:
            raise messages.refusal(op, ": no kernel takes it in this form")
        operands = tuple(map(self._memory, op.operands))
        has_effect = not op.results or op.name == "stablehlo.custom_call"
        self._statements.append(Host(op, self._new(op.results), operands, has_effect))

    def _new(self, values: Iterable[ir.Value]) -> tuple[Array, ...]:
        new = {value: _array_like(value) for value in values}
        self.known |= new
        return tuple(new.values())

    def _memory(self, value: ir.Value, is_updated: bool = False) -> Array:
        """A value's elements in their order, in any shape. Each update gets a view of its own."""
        if isinstance(found := self.find(value), Array):
            return found
        if isinstance(load := found.element, Load) and load.array.size == ops.size(value):
            own = indices.ravel(indices.over(found.shape)[1], found.shape)
            if indices.ravel(load.index, load.array.shape) is own:
                return load.array
        if is_updated or value not in self._stored:
            op, array = value.owner.operation, Array(ops.dtype(value), found.shape)
            fill = Compute(op, (array,), (statements.filling(array, found.at),), {}, (op,))
            (self._statements if is_updated else self._homes[value]).append(fill)
            if is_updated:
                return array
            self._stored[value] = array
        return self._stored[value]


def _is_free(formula: Formula) -> bool:
    """Whether reading it costs no more than reading memory, and keeps little memory waiting."""
    divisions = 0
    for node in rewriting.walk([formula.element]):
        if isinstance(node, Apply | Clamp | Reduce):
            return False
        divisions += isinstance(node, Quotient | Remainder)
    if isinstance(load := formula.element, Load):
        # Reading a small part now lets an update of the whole go ahead in place.
        part = indices.typical_count(load.axes)
        is_large = polynomials.typical(load.array.nbytes) > choices.SMALL_BYTES
        if is_large and 4 * part <= polynomials.typical(load.array.size):
            return False
    return divisions <= choices.MOST_DIVISIONS


def _folded(array: Array, nests: Sequence[Nest]) -> np.ndarray[Any, Any] | None:
    """The elements of a few integers that follow from constants, as the corner of an update may."""
    if array.dtype.kind not in "iu" or array.size not in range(choices.LARGEST_FOLDED + 1):
        return None
    for node in (node for nest in nests for node in nest.nodes):
        if isinstance(node, Reduce | Scan) or (isinstance(node, Load) and node.array.data is None):
            return None
    data = np.zeros(array.shape, array.dtype)
    for nest in nests:
        for store in statements.unrolled(nest, nest.axes).stores:
            if not isinstance(store.value, Constant):
                return None
            data[tuple(index.constant for index in store.index)] = store.value.value
    return data


def _array_like(value: ir.Value) -> Array:
    """What is no array, such as an index of the host, gets a dtype that nothing computes in."""
    if not isinstance(value.type, ir.RankedTensorType):
        return Array(np.dtype("V1"), ())
    dtype, shape, op = ops.dtype(value), ops.shape(value), ops.producer(value)
    is_table = op and op.name == "stablehlo.constant" and not support.unsupported(value)
    is_readable = dtype.kind in "iuf" and dtype.itemsize >= 4
    if op and is_table and is_readable and ops.size(value) <= choices.LARGEST_KNOWN_TABLE:
        return Array(dtype, shape, np.array(op.attributes["value"]).reshape(shape))
    return Array(dtype, shape)
