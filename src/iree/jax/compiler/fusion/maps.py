"""The pattern that takes all that is left: each array that must be stored gets a kernel.

The kernel also computes what that array is made from, back to the arrays that are stored.
"""

import collections
from collections.abc import Hashable
from typing import NamedTuple

from iree.compiler import ir

from iree.jax.compiler.cpu import elements, elementwise, map_kernel, map_writer, serial_code, views
from iree.jax.compiler.cpu.reductions import DOT, REDUCE
from iree.jax.compiler.fusion.partitioner import Declined, Pattern
from iree.jax.compiler.fusion.regions import Region
from iree.jax.compiler.graph.empty_operands import is_empty
from iree.jax.compiler.ir import contractions, ops, polynomials, table
from iree.jax.compiler.ir.control_flow import BRANCHES, WHILE
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import calls, indices

_CONCATENATE, _UPDATE, _BARRIER, _RESHAPE, _TRANSPOSE = (
    f"stablehlo.{x}"
    for x in ("concatenate", "dynamic_update_slice", "optimization_barrier", "reshape", "transpose")
)
_GATHERS = "stablehlo.gather", "stablehlo.dynamic_gather"
# LLVM is slow on a longer function, and a CPU prefetches only so many arrays at once.
_MOST_OPERATIONS, _MOST_ARRAYS = 400, 26
# Python's stack limits the length of an expression.
_DEEPEST = 80
# An array that takes no more operations is computed again wherever it is read.
_CHEAP = 8
_COSTLY = (
    *(name for name in table.named(Trait.ELEMENTWISE) if name not in table.named(Trait.EXACT)),
    *("stablehlo.divide", "stablehlo.sqrt", *_GATHERS, REDUCE, DOT),
)
# In a path: each element is read several times, or inside the loop of a reduction.
_REPEATED, _REDUCED = "repeated", "reduced"


class _Access(NamedTuple):
    """How a kernel reads an array. Equal paths reach the same element at the same time."""

    root: ir.Operation
    path: tuple[Hashable, ...]


class Maps(Pattern):
    """Elementwise work, views, gathers, pads, concatenations, updates and reductions."""

    declined = "has no kernel"

    def seeds(self) -> list[ir.Operation]:
        self._members: dict[ir.Value, list[ir.Operation]] = {}
        may_fuse = bool(self.unit.machine and self.unit.machine.is_tuned)
        blocks = (
            region.blocks[0]
            for op in ops.find(self.unit.module.operation, *ops.FUNCTIONS, WHILE, *BRANCHES)
            for region in op.regions
        )
        for block in blocks:
            planned = _Planner(block, may_fuse).plan()
            self._members |= {root.results[0]: members for root, members in planned.items()}
        # Producers come first, since a kernel would read through a view that is to be stored.
        return [members[0] for members in reversed(self._members.values())]

    def grow(self, seed: ir.Operation) -> Region:
        if reason := _objection(seed):
            raise Declined(reason)
        return Region(self._members[seed.results[0]][::-1])

    def emit(self, region: Region) -> ir.Operation:
        root = region.operations[-1]
        overwritten = root.operands[: calls.updated_operands(root)]
        call = map_kernel.emit(
            region.operations, list(root.results), overwritten, self.tiles.lanes, self.unit.kernels
        )
        for op in reversed(region.operations):
            if not any(map(ops.is_used, op.results)):
                op.erase()
        return call

    def finish(self) -> None:
        """A barrier between two kernels has done its work, which is to keep them apart."""
        for barrier in ops.find(self.unit.module.operation, _BARRIER):
            if all(map(_is_from_a_kernel, barrier.operands)):
                ops.replace(barrier, *barrier.operands)


def _is_from_a_kernel(value: ir.Value) -> bool:
    op = ops.producer(value)
    if op and op.name == _RESHAPE:
        return _is_from_a_kernel(op.operands[0])
    return bool(op and ops.is_call_to(op, calls.KERNEL_CALL))


def _objection(op: ir.Operation) -> str | None:
    if reason := elementwise.unsupported(*op.operands, *op.results):
        return reason
    if op.name in map_writer.PADS:
        return None if map_writer.amounts(op) else "its amounts are not known"
    if op.name in (REDUCE, DOT):
        return next(filter(None, map(serial_code.lacks, ops.find(op))), None)
    is_known = op.name in (_CONCATENATE, _UPDATE) or elements.is_view(op)
    return None if is_known else elementwise.objection(op)


_KINDS = (
    *table.named(Trait.ELEMENTWISE | Trait.VIEW),
    *(*map_writer.PADS, _CONCATENATE, _UPDATE, REDUCE, DOT),
)


class _Planner:
    def __init__(self, block: ir.Block, may_fuse: bool) -> None:
        self._operations = [op.operation for op in block.operations]
        self._block, self._may_fuse = block, may_fuse
        self._known = {op for op in self._operations if op.name in _KINDS and not _objection(op)}
        # For each array, what computing it once more would cost: operations and large reads.
        self._costs: dict[ir.Value, tuple[int, int]] = {}
        self._accesses: dict[ir.Value, dict[_Access, int]] = collections.defaultdict(dict)
        # For each root: its operations from the last, and the arrays that they read.
        self._members: dict[ir.Operation, list[ir.Operation]] = {}
        self._inputs: dict[ir.Operation, set[ir.Value]] = {}
        self._inlined: set[ir.Operation] = set()
        self._adjacency = views.Adjacency()

    def plan(self) -> dict[ir.Operation, list[ir.Operation]]:
        for op in filter(self._known.__contains__, self._operations):
            self._note_cost(op)
        for op in reversed(self._operations):
            if op in self._known:
                self._place(op)
            elif op.name in _KINDS and op.operands and not is_empty(op.results[0]):
                self._members[op] = [op]
        return self._members

    def _place(self, op: ir.Operation) -> None:
        users = [user for x in op.results for user in ops.users(x)]
        accesses = self._accesses.pop(op.results[0], {})
        # Whether only kernels need it, and none of them as memory to update.
        is_inner = all(self._is_computed(x) and not _updates(x, op.results[0]) for x in users)
        is_free = not _needs_kernel(op, users)
        is_inline = is_free or (is_inner and self._may_inline(op, accesses))
        if not is_inline or self._is_overwritten(op, accesses):
            self._members[op], self._inputs[op] = [], set()
            self._add(op, _Access(op, ()), 0)
            return
        for access, depth in accesses.items():
            self._add(op, access, depth + 1)
        if is_inner:
            self._inlined.add(op)

    def _is_computed(self, op: ir.Operation) -> bool:
        return op in self._inlined or op in self._inputs

    def _may_inline(self, op: ir.Operation, accesses: dict[_Access, int]) -> bool:
        if elements.is_read_through(op):
            return True
        if len(op.results) > 1 or not self._may_fuse:
            return False
        for root in {access.root for access in accesses}:
            inputs = self._inputs[root] | set(elements.sources(op.operands))
            if len(self._members[root]) >= _MOST_OPERATIONS or len(inputs) > _MOST_ARRAYS:
                return False
        if max(accesses.values(), default=0) > _DEEPEST:
            return False
        paths = [access.path for access in accesses]
        if op.name in (REDUCE, DOT):
            return paths == [()]
        if map_writer.has_pieces(op) and not _joins_halves(op):
            return False
        if op.name == _TRANSPOSE and self._turns(op):
            return all(self._only_moves(x) or self._turns_back(x) for x in accesses)
        if elements.is_view(op) and op.name not in _GATHERS:
            return True
        is_once = len(paths) == 1 and _REPEATED not in paths[0]
        return is_once or self._is_cheap(op.result)

    def _add(self, op: ir.Operation, access: _Access, depth: int) -> None:
        members, inputs = self._members[access.root], self._inputs[access.root]
        if not members or (members[-1] != op and not elements.is_read_through(op)):
            members.append(op)
            inputs.discard(op.results[0])
            inputs.update(elements.sources(op.operands))
        for index, operand in enumerate(op.operands):
            further = _Access(access.root, access.path + _step(op, index))
            self._accesses[operand][further] = max(depth, self._accesses[operand].get(further, 0))

    def _turns(self, transpose: ir.Operation) -> bool:
        """Whether vectors along its result's last axis would be scattered over memory."""
        shape = ops.shape(transpose.result)
        axis = self._adjacency.axis(transpose.result)
        return axis is not None and axis != indices.last_long_axis(shape)

    def _turns_back(self, access: _Access) -> bool:
        """Whether a later transpose has the kernel read memory in order after all."""
        later = (step for step in access.path if isinstance(step, ir.Operation))
        return any(op.name == _TRANSPOSE and not self._turns(op) for op in later)

    def _only_moves(self, access: _Access) -> bool:
        """Whether a kernel reads no other large array, and so can follow this one's order."""
        large = polynomials.typical(ops.size(access.root.results[0]))
        sizes = (polynomials.typical(ops.size(x)) for x in self._inputs[access.root])
        return sum(size >= large for size in sizes) <= 1

    def _is_overwritten(self, op: ir.Operation, accesses: dict[_Access, int]) -> bool:
        """Whether an operand is updated in place before a kernel would get to reading it."""
        for operand in op.operands:
            for user in ops.users(operand) if accesses else ():
                if user != op and user.block == self._block and _updates(user, operand):
                    roots = (access.root for access in accesses)
                    if any(user == root or user.is_before_in_block(root) for root in roots):
                        return True
        return False

    def _note_cost(self, op: ir.Operation) -> None:
        size = polynomials.typical(ops.size(op.results[0]))
        count, reads = 0 if elements.is_view(op) else 1, 0
        for x in op.operands:
            is_stored = x not in self._costs or (not self._is_cheap(x) and len(ops.users(x)) > 1)
            is_large = 4 * polynomials.typical(ops.size(x)) > size
            inner = (0, 1) if is_stored else self._costs[x]
            count, reads = count + inner[0], reads + inner[1] * is_large
        self._costs[op.results[0]] = (
            count + _CHEAP * (op.name in _COSTLY) + (op.name in _GATHERS),
            reads,
        )

    def _is_cheap(self, value: ir.Value) -> bool:
        count, reads = self._costs[value]
        return count <= _CHEAP and reads <= 2


def _step(op: ir.Operation, index: int) -> tuple[Hashable, ...]:
    """What an operation adds to the path to one of its operands."""
    operand, result = op.operands[index], op.results[0]
    if op.name in _GATHERS:
        return () if index else (op, _REPEATED)
    if op.name == _CONCATENATE and not map_writer.has_pieces(op):
        return ()
    if op.name in table.named(Trait.ELEMENTWISE) or (not index and elements.keeps_order(op)):
        return () if ops.size(operand) == ops.size(result) else (_REPEATED,)
    if op.name == REDUCE:
        return (_REDUCED,) if index < len(op.results) else (_REPEATED,)
    if op.name == DOT:
        other = ops.shape(op.operands[1 - index])
        is_once = ops.product(other, contractions.axes(op, 1 - index).free) == 1
        return (op, index) if is_once else (_REPEATED,)
    if op.name in ("stablehlo.broadcast_in_dim", ops.WINDOWS) or not operand.type.rank:
        return op, _REPEATED
    return op, index


def _joins_halves(op: ir.Operation) -> bool:
    """Whether it joins two arrays at a multiple of any vector's length, as a rotation does."""
    if op.name != _CONCATENATE or len(op.operands) != 2:
        return False
    sizes = (x.type.shape[op.attributes["dimension"].value] for x in op.operands)
    return all(size > 0 and not size % 16 for size in sizes)


def _updates(user: ir.Operation, value: ir.Value) -> bool:
    count = len(user.operands) if user.name == WHILE else calls.updated_operands(user)
    return value in list(user.operands)[:count]


def _needs_kernel(op: ir.Operation, users: list[ir.Operation]) -> bool:
    """A reshape moves nothing, and `splats` fills the arrays that are not then updated."""
    if not users or op.name in (_RESHAPE, "stablehlo.constant", ops.SIZES):
        return False
    return not ops.is_splat(op.results[0]) or any(_updates(user, op.result) for user in users)
