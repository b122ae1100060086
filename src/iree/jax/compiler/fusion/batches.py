"""Finds the statements that had better run a few items of a batch at a time, in one kernel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from iree.jax.compiler import choices
from iree.jax.compiler.fusion.dependencies import Groups
from iree.jax.compiler.ir.polynomials import Size, typical
from iree.jax.compiler.loops import indices, items, statements
from iree.jax.compiler.loops.items import Batch
from iree.jax.compiler.loops.nodes import Array, Quotient, Remainder
from iree.jax.compiler.loops.statements import AnyActive, Compute, Loop, Nest, Statement
from iree.jax.compiler.schedule import costs, strips


def of_loop(loop: Loop, used: set[Array]) -> Size | None:
    """How many items a loop had better run by themselves. `used` has its results that are read."""
    if costs.is_under(costs.of_statement(loop), choices.WORTH_A_TEAM):
        return None
    counts = dict.fromkeys(count for x in loop.carried for count in items.counts(x))
    found = (items.batch([loop], count) for count in counts)
    return _best([x for x in found if x and _suits_loop(x, loop, used)])


def _suits_loop(batch: Batch, loop: Loop, used: set[Array]) -> bool:
    inside = list(statements.walk([loop]))
    # Each strip computes these again, and an empty batch has no strip.
    shared = [x for statement in inside for x in statement.results if x not in batch.layouts]
    if not all(costs.is_under(x.nbytes, choices.SMALL_BYTES + 1) for x in shared):
        return False
    is_uneven = not isinstance(batch.count, int) or any(isinstance(x, AnyActive) for x in inside)
    if is_uneven and any(x in used and x not in batch.layouts for x in loop.results):
        return False
    count, iteration = typical(batch.count), typical(costs.of_iteration(loop))
    if strips.has_short_rows(batch, choices.LANES):
        return count >= choices.FEWEST_VECTORS_OF_ITEMS * choices.LANES
    return count >= 2 * choices.FEWEST_WORKGROUPS or iteration < count * choices.WORTH_A_TEAM


def _best(found: Sequence[Batch]) -> Size | None:
    """The fewest items that are small enough for the first-level cache, or else the most."""
    usable = sorted(filter(_is_regular, found), key=lambda batch: typical(batch.count))
    for batch in usable:
        is_near = costs.is_under(strips.footprint(batch), choices.STRIP_BYTES)
        time = typical(costs.of(batch.statements))
        is_many = typical(batch.count) >= 4 * choices.FEWEST_WORKGROUPS
        if is_near and (is_many or time <= typical(batch.count) * choices.WORKGROUP):
            return batch.count
    return usable[-1].count if usable else None


def _is_regular(batch: Batch) -> bool:
    """Whether an item fits a near cache, and no nest needs what only all items together give it."""
    sizes = (typical(strips.item_bytes(batch, x)) for x, y in batch.layouts.items() if not y.outer)
    if max(sizes, default=0) > choices.LARGEST_ITEM:
        return False
    return all(_keeps_vectors(x, batch) for x in statements.nests_in(batch.statements))


def _keeps_vectors(nest: Nest, batch: Batch) -> bool:
    item, others = batch.item, [x for x in nest.axes if x is not batch.item]
    inner = [*others, *(x for reduce in nest.reductions[:1] for x in reduce.over)]
    for load in nest.loads if item in nest.axes else ():
        position = indices.ravel(load.index, load.array.shape)
        is_divided = any(
            isinstance(x, Quotient | Remainder) and item in x.axes for x in position.operands
        )
        if is_divided and indices.typical_count(inner) < choices.LANES:
            return False
        # A strip would cut an array's columns into pieces that are too short to be prefetched.
        strides = (abs(typical(position.stride(x))) for x in inner)
        is_column = 0 < abs(typical(position.stride(item))) < max(strides, default=0)
        if is_column and not isinstance(batch.statements[0], Loop):
            return False
    return True


@dataclass
class _Rows:
    """For each number of items that still works, the arrays of which each item has a part."""

    counts: list[Size]
    operations: int


def of_rows(given: Sequence[Statement]) -> Iterator[tuple[list[Statement], Size | None]]:
    """Groups each reduction of rows, and the like, with the work that follows from it."""
    groups: Groups[_Rows | None] = Groups()
    for statement in given:
        if not isinstance(statement, Compute) or any(x.ordered for x in statement.nests):
            groups.new(statement, None)
            continue
        operations = sum(nest.operations for nest in statement.nests)
        makers = (groups.makers[x] for x in statement.read if x in groups.makers)
        for group in groups.open_to(statement, (x for x in makers if x.state)):
            assert group.state
            has_room = group.state.operations + operations <= choices.MOST_RUN_OPERATIONS
            if has_room and (counts := _common(group.members, group.state.counts, statement)):
                group.state = _Rows(counts, group.state.operations + operations)
                groups.add(statement, group)
                break
        else:
            is_tiny = costs.is_under(costs.of_statement(statement), choices.LONGEST_JOINED // 16)
            counts = list(items.counts(statement.results[0]))
            groups.new(statement, None if is_tiny else _Rows(counts, operations))
    for group in groups.ordered():
        members, count = group.members, None
        if (
            group.state
            and members[1:]
            and not costs.is_under(costs.of(members), choices.LONGEST_JOINED)
        ):
            count = _best([x for n in group.state.counts if (x := items.batch(members, n))])
        yield from [(members, count)] if count else (([x], None) for x in members)


def _common(members: Sequence[Statement], counts: Sequence[Size], new: Compute) -> list[Size]:
    """The numbers of items with which a group can take one more statement."""
    owned = [x for member in members for x in (*member.results, *member.bases.values())]
    # The group must not have read, across items, what the statement overwrites.
    again = [x for x in members if not set(new.bases.values()).isdisjoint(x.inputs)]
    checked = [*(again if members[1:] else members), new]
    found = (items.batch(checked, count, owned) for count in counts)
    return [
        batch.count
        for batch in found
        if batch and all(x in batch.layouts for x in new.results) and _is_regular(batch)
    ]
