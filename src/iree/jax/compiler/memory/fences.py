"""Makes the reads of a buffer end before it is updated in place.

IREE orders its batches of kernels only by the values that they pass on. So it may put a read into
a later batch than the update, or run both at once. A fence is a barrier on all that was computed
from the buffer, and on the buffer itself. The host waits there.
"""

import itertools
from collections.abc import Container, Iterable, Iterator

from iree.compiler import ir

from iree.jax.compiler.ir import globals as globals_
from iree.jax.compiler.ir import ops, stablehlo
from iree.jax.compiler.ir.control_flow import BRANCHES, WHILE
from iree.jax.compiler.ir.copies import opaque_copy

_BARRIER = "stablehlo.optimization_barrier"
# A fence's number, and then those of the fences that it comes after.
_FENCE = "iree_jax.fence"
_UPDATES = ("stablehlo.custom_call", "stablehlo.dynamic_update_slice")
# Any other result may be a view of the buffer, which would not outlast the update.
_NOT_VIEWS = (*_UPDATES, *BRANCHES, WHILE, _BARRIER, "stablehlo.dot_general")


def before(uses: Iterable[tuple[ir.Operation, int]]) -> None:
    """Fences operands that their users overwrite, or hand on for that. None has a later reader."""
    numbers = itertools.count()
    for user, index in uses:
        if user.name not in (globals_.STORE, "func.return"):
            _before(user, index, numbers)


def _before(user: ir.Operation, index: int, numbers: Iterator[int]) -> None:
    array = user.operands[index]
    for block, anchor in ops.holders(user).items():
        computed, earlier = _computed_from(array, anchor)
        needed = [x for x in computed if _needs_waiting(x, anchor)]
        overwritten = [array] if anchor.name in _UPDATES else []
        if needed or (earlier and overwritten):
            _fence(needed, anchor, overwritten, [next(numbers), *earlier])
        if block == ops.home(array):
            return


def between_calls(module: ir.Module, in_place: Container[str]) -> None:
    """A call waits only for its results, so what it stores may still be reading a global."""
    for function in ops.find(module.operation, "func.func"):
        accesses = ops.find(function, globals_.LOAD, globals_.STORE)
        if any(globals_.symbol_of(access) in in_place for access in accesses):
            for store in ops.find(function, globals_.STORE):
                with ir.InsertionPoint(store), store.location:
                    value = store.operands[0]
                    # Behind a barrier, IREE cannot store a constant or an argument in a global.
                    is_owned = globals_.symbol_of(store) in in_place
                    store.operands[0] = stablehlo.barrier(value if is_owned else opaque_copy(value))


def lower(module: ir.Module) -> None:
    """IREE's barrier takes only one array, so a fence is a chain of them, linked by a bit."""
    bit = ir.IntegerType.get_signless(1)
    last_links: dict[int, ir.Value] = {}
    for fence in filter(_is_fence, ops.find(module.operation, _BARRIER)):
        number, *earlier = fence.attributes[_FENCE]
        with ir.InsertionPoint(fence), fence.location:
            link, done = ops.build("arith.constant", bit, value=ir.IntegerAttr.get(bit, 1)), []
            for other in earlier:
                link = ops.build("arith.andi", bit, link, last_links[other])
            for value in fence.operands:
                plain = ops.signless(value)
                held, link = ir.Operation.create(
                    "util.optimization_barrier", [plain.type, bit], [plain, link]
                ).results
                done.append(ops.cast(held, value.type))
        last_links[number] = link
        ops.replace(fence, *done)


def _is_fence(op: ir.Operation) -> bool:
    return op.name == _BARRIER and _FENCE in op.attributes


def _computed_from(array: ir.Value, anchor: ir.Operation) -> tuple[list[ir.Value], list[int]]:
    """What the anchor's block computes from the data of `array`, before the anchor.

    What has passed a fence is done, and the number of that fence stands for it.
    """
    found: list[ir.Value] = []
    readers: set[ir.Operation] = set()
    pending, block = [array], anchor.block
    while pending:
        for user in ops.users(pending.pop()):
            reader = user if user.block == block else ops.holders(user).get(block)
            if not reader or reader in readers or not reader.is_before_in_block(anchor):
                continue
            readers.add(reader)
            if ops.reads_data(reader) and not _is_fence(reader):
                results = [x for x in reader.results if _has_data(x)]
                found += results
                pending += results
    return found, sorted(fence.attributes[_FENCE][0] for fence in filter(_is_fence, readers))


def _needs_waiting(value: ir.Value, anchor: ir.Operation) -> bool:
    """An update waits for its own operands anyway."""
    users = (user for user, _ in _uses_from(value, anchor))
    return any(user != anchor or user.name not in _UPDATES for user in users)


def _fence(
    computed: list[ir.Value], anchor: ir.Operation, overwritten: list[ir.Value], numbers: list[int]
) -> None:
    uses = [_uses_from(value, anchor) for value in (*computed, *overwritten)]
    with ir.InsertionPoint(anchor), anchor.location:
        held = [x if x.owner.name in _NOT_VIEWS else opaque_copy(x) for x in computed] + overwritten
        mark = {_FENCE: ops.ints(numbers)}
        fence = ir.Operation.create(_BARRIER, [x.type for x in held], held, mark)
    for result, of_result in zip(fence.results, uses, strict=True):
        for user, index in of_result:
            user.operands[index] = result


def _uses_from(value: ir.Value, anchor: ir.Operation) -> list[tuple[ir.Operation, int]]:
    """The uses in the anchor and after it."""
    uses = ((use.owner.operation, use.operand_number) for use in value.uses)
    return [
        (user, index)
        for user, index in uses
        if (holder := ops.holders(user).get(anchor.block)) and not holder.is_before_in_block(anchor)
    ]


def _has_data(value: ir.Value) -> bool:
    is_array = isinstance(value.type, ir.RankedTensorType)
    return is_array and not isinstance(value.type.element_type, ir.IndexType)
