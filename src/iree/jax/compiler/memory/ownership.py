"""Lets IREE update a buffer in place only where nothing else can see the buffer.

IREE's copy-on-write looks at the users of one SSA value, and misses every other name for the same
buffer: the caller's argument, a constant, a second global, the result of a branch. So an update
must own its destination. Ownership passes along a chain of updates, loops and branches from a
mutable global, a donated argument or a copy; wherever the chain breaks, a copy is inserted.
"""

import math
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping

from iree.compiler import ir

from iree.jax.compiler.ir import globals as globals_
from iree.jax.compiler.ir import ops, stablehlo, table
from iree.jax.compiler.ir.control_flow import BRANCHES, WHILE
from iree.jax.compiler.ir.copies import opaque_copy
from iree.jax.compiler.ir.globals import Global
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import calls
from iree.jax.compiler.memory import fences
from iree.jax.compiler.unit import Unit

_UPDATE = "stablehlo.dynamic_update_slice"
# These keep their operands' buffers under another name.
_HOLDERS = (
    WHILE,
    globals_.STORE,
    "func.return",
    "stablehlo.return",
    "stablehlo.optimization_barrier",
)
# No simplification turns these into one of their operands.
_ALWAYS_COMPUTED = (*table.named(Trait.CONTRACTION), "stablehlo.custom_call")


def guard_updates(unit: Unit) -> None:
    """Inserts the copies that are needed, and notes the globals and arguments updated in place."""
    module, declared, donated = unit.module, unit.globals, unit.donated
    stores = ops.find(module.operation, globals_.STORE)
    owner = _Owner(declared, donated, stores, ops.find(module.operation, "cf.assert"))
    updates = ops.find(module.operation, _UPDATE, "stablehlo.custom_call")
    destinations = [
        (update, i) for update in updates for i in range(calls.updated_operands(update))
    ]
    for destination in destinations:
        owner.claim(*destination)
    # Such a global must hold a buffer of its own between calls, which may involve more globals.
    while due := [store for store in stores if globals_.symbol_of(store) in owner.in_place]:
        stores = [store for store in stores if globals_.symbol_of(store) not in owner.in_place]
        for store in due:
            owner.claim(store, 0)
    # Its caller takes the result that stands for such an argument as a buffer of its own.
    returned: set[ir.Value] = set()
    while arguments := owner.overwritten - returned:
        returned |= arguments
        for argument in sorted(arguments, key=donated.__getitem__):
            owner.claim(argument.owner.operations[-1].operation, donated[argument])
    for load in ops.find(module.operation, globals_.LOAD):
        if globals_.symbol_of(load) in owner.in_place:
            owner.copy_for_other_holders(load.result)
    for update, index in destinations:
        with ir.InsertionPoint(update), update.location:
            _add_barriers(update, index)
    fences.before(owner.claimed.values())
    fences.between_calls(module, owner.in_place)
    unit.in_place, unit.overwritten = owner.in_place, {donated[x] for x in owner.overwritten}


def _add_barriers(update: ir.Operation, index: int) -> None:
    destination = update.operands[index]
    if _is_only_use(update, index):
        # IREE would copy for the sake of a branch's other arm.
        if _is_captured(update, destination):
            update.operands[index] = stablehlo.barrier(destination)
        return
    # IREE would fuse a read of the destination into the update, which overwrites what it reads.
    for other in range(calls.updated_operands(update), len(update.operands)):
        operand = update.operands[other]
        if operand.type.rank and destination in ops.fused_inputs(operand):
            update.operands[other] = stablehlo.barrier(operand)


class _Owner:
    def __init__(
        self,
        declared: Mapping[str, Global],
        donated: Container[ir.Value],
        stores: Iterable[ir.Operation],
        assertions: Iterable[ir.Operation],
    ) -> None:
        self.in_place: set[str] = set()
        self.overwritten: set[ir.Value] = set()
        self._donated = donated
        self._declared = declared
        self._stored = {(store.block, globals_.symbol_of(store)) for store in stores}
        self._last_assertions = {assertion.block: assertion for assertion in assertions}
        self.claimed: dict[tuple[Hashable, int], tuple[ir.Operation, int]] = {}
        self._copies: set[Hashable] = set()

    def claim(self, user: ir.Operation, index: int) -> None:
        """Makes `user` the only holder of the buffer behind one of its operands."""
        pending = [(user, index)]
        while pending:
            use = user, index = pending.pop()
            if (key := (ops.identity(user), index)) in self.claimed:
                continue
            self.claimed[key] = use
            sources = self._sources(*use)
            if sources is None:
                self._copy_operand(*use)
            else:
                pending += sources

    def copy_for_other_holders(self, value: ir.Value) -> None:
        """Keeps results and other globals from sharing a buffer that a later call updates."""
        for user, index in list(self._holders(value)):
            if (ops.identity(user), index) not in self.claimed:
                self._copy_operand(user, index)

    def _copy_operand(self, user: ir.Operation, index: int) -> None:
        with ir.InsertionPoint(user), user.location:
            user.operands[index] = opaque_copy(user.operands[index])
        self._copies.add(user.operands[index])

    def _sources(self, user: ir.Operation, index: int) -> list[tuple[ir.Operation, int]] | None:
        """The uses that this use can inherit ownership from, or None if it needs a copy."""
        value = user.operands[index]
        rivals = (use for use in self._holders(value, user) if use != (user, index))
        if _repeats(user, value) or any(not _exclusive(user, rival) for rival, _ in rivals):
            return None
        # A fence covers the earlier readers.
        if any(_reads_later(other, user) for other in ops.users(value)):
            return None
        is_jump = user.name == WHILE or (
            user.name == "stablehlo.return" and _is_captured(user, value)
        )
        if is_jump and not _is_only_use(user, index):
            return None
        if value in self._donated:
            self.overwritten.add(value)
            return []
        op = ops.producer(value)
        if op is None:
            loop = value.owner.owner.operation
            in_body = loop.name == WHILE and value.owner == loop.regions[1].blocks[0]
            return _loop_sources(loop, ir.BlockArgument(value).arg_number) if in_body else None
        position = ir.OpResult(value).result_number
        if op.name == _UPDATE or ops.is_call_to(op, calls.KERNEL_CALL):
            return []
        if op.name == WHILE:
            return _loop_sources(op, position)
        if op.name in BRANCHES:
            return [(ops.terminator(region), position) for region in op.regions]
        if (
            op.name == globals_.LOAD
            and self._is_replaced(op)
            and not self._may_fail_after(user, op)
        ):
            self.in_place.add(globals_.symbol_of(op))
            return []
        return None

    def _is_replaced(self, load: ir.Operation) -> bool:
        """Whether the function that loads a global also stores it, giving up its old value."""
        symbol = globals_.symbol_of(load)
        return self._declared[symbol].mutable and (load.block, symbol) in self._stored

    def _may_fail_after(self, user: ir.Operation, load: ir.Operation) -> bool:
        """Whether a check is still to come. If it fails, the state must be as it was."""
        last = self._last_assertions.get(load.block)
        return bool(last and ops.holder(user, load.block).is_before_in_block(last))

    def _holders(
        self, value: ir.Value, *claimants: ir.Operation
    ) -> Iterator[tuple[ir.Operation, int]]:
        """The uses that may keep or overwrite the buffer, once IREE has folded `x * 1` and such."""
        pending, seen = [value], {value}
        while pending:
            for use in pending.pop().uses:
                user, index = use.owner.operation, use.operand_number
                if (
                    user.name in _HOLDERS
                    or user in claimants
                    or index < calls.updated_operands(user)
                ):
                    yield user, index
                elif user.name not in _ALWAYS_COMPUTED and ops.identity(user) not in self._copies:
                    same_size = {r for r in user.results if _may_be_as_large(r, value)} - seen
                    seen |= same_size
                    pending += same_size


def _may_be_as_large(result: ir.Value, array: ir.Value) -> bool:
    if not isinstance(result.type, ir.RankedTensorType):
        return False
    if ops.is_dynamic(result, array):
        return True
    return bool(math.prod(result.type.shape) == math.prod(array.type.shape))


def _loop_sources(loop: ir.Operation, position: int) -> list[tuple[ir.Operation, int]]:
    return [(loop, position), (ops.terminator(loop.regions[1]), position)]


def _is_captured(user: ir.Operation, value: ir.Value) -> bool:
    return bool(user.block != ops.home(value))


def _is_only_use(user: ir.Operation, index: int) -> bool:
    """Whether no other use of an operand can run together with this one."""
    uses = ((use.owner.operation, use.operand_number) for use in user.operands[index].uses)
    return all(use == (user, index) or _exclusive(user, use[0]) for use in uses)


def _reads_later(reader: ir.Operation, user: ir.Operation) -> bool:
    around = ops.holders(user)
    block, holder = next(pair for pair in ops.holders(reader).items() if pair[0] in around)
    return ops.reads_data(reader) and bool(around[block].is_before_in_block(holder))


def _repeats(user: ir.Operation, value: ir.Value) -> bool:
    """Whether `user` sits in a loop that `value` comes from outside of."""
    for block in ops.holders(user):
        if block == ops.home(value):
            break
        if block.owner.operation.name == WHILE:
            return True
    return False


def _exclusive(first: ir.Operation, second: ir.Operation) -> bool:
    """Whether the two sit in different arms of one branch."""
    arms = {block.owner.operation: block for block in ops.holders(first)}
    return any(
        block.owner.operation.name in BRANCHES and arms.get(block.owner.operation, block) != block
        for block in ops.holders(second)
    )
