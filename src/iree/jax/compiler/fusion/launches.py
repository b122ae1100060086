"""Decides which statements share a kernel, and which loops and branches are left to the plan."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from iree.jax.compiler import choices, estimates
from iree.jax.compiler.fusion import batches
from iree.jax.compiler.fusion.dependencies import Groups
from iree.jax.compiler.ir import locations
from iree.jax.compiler.ir.polynomials import Size, typical
from iree.jax.compiler.kernels import calls
from iree.jax.compiler.loops import statements
from iree.jax.compiler.loops.nodes import Array, Scan
from iree.jax.compiler.loops.statements import (
    Block,
    Branch,
    Call,
    Compute,
    Fused,
    Host,
    Loop,
    Statement,
)
from iree.jax.compiler.schedule import costs

# Notes why a statement is slower than it might be.
Remark = Callable[[Statement, str], None]


@dataclass
class _Launch:
    """A run may take more small statements. `count` is the number of items of a batch."""

    is_run: bool = False
    count: Size | None = None
    operations: int = 0


def one_by_one(block: Block) -> Block:
    """The plainest way: a kernel for each statement that computes."""
    found = (
        _fused([x], None, set(x.results))
        if isinstance(x, Compute)
        else x.with_blocks(map(one_by_one, x.blocks))
        for x in block.statements
    )
    return Block(tuple(found), block.results)


def group(block: Block, remark: Remark, is_shared: bool = False) -> Block:
    """If threads share a loop's work, they share its short steps too, so that data stays put."""
    longest = (
        min(choices.LONGEST_JOINED, choices.WORTH_SHARING) if is_shared else choices.LONGEST_JOINED
    )
    used = {*block.results, *(x for statement in block.statements for x in statement.inputs)}
    groups: Groups[_Launch] = Groups()
    run = None
    for members, count in batches.of_rows(block.statements):
        statement = members[0]
        if isinstance(statement, Loop):
            count = batches.of_loop(statement, used)
        if count:
            groups.new(_fused(members, count, None), _Launch(count=count))
        elif not _is_small(statement, longest, remark):
            repeats = is_shared or isinstance(statement, Loop)
            inner = statement.with_blocks(group(x, remark, repeats) for x in statement.blocks)
            groups.new(inner, _Launch())
        else:
            operations = _operations([statement])
            if run and run.state.operations + operations <= choices.MOST_RUN_OPERATIONS:
                run = next(groups.open_to(statement, [run]), None)
            else:
                run = None
            if run:
                groups.add(statement, run)
            else:
                run = groups.new(statement, _Launch(is_run=True))
            run.state.operations += operations
    found: list[Statement] = []
    needed = set(block.results)
    for launch in reversed(list(groups.ordered())):
        (first, *others), state = launch.members, launch.state
        if isinstance(first, Fused):
            first = _fused(first.block.statements, first.count, needed)
        elif isinstance(first, Compute) or (state.is_run and (others or first.blocks)):
            first = _fused(launch.members, None, needed)
        needed.update(first.inputs)
        found.append(first)
    return Block(tuple(reversed(found)), block.results)


def _fused(members: Sequence[Statement], count: Size | None, needed: set[Array] | None) -> Fused:
    """A kernel of one nest writes all of its results."""
    is_lone = len(members) == 1 and isinstance(members[0], Compute)
    made = (x for statement in members for x in statement.results)
    results = tuple(x for x in made if needed is None or is_lone or x in needed)
    return Fused(members[-1].op, results, Block(tuple(members), results), count)


def _operations(given: Sequence[Statement]) -> int:
    return sum(nest.operations for nest in statements.nests_in(given)) + sum(
        isinstance(x, Call) * choices.CALL_OPERATIONS for x in statements.walk(given)
    )


def _is_small(statement: Statement, longest: int, remark: Remark) -> bool:
    """Whether it can be written into a kernel of one thread, and loses nothing there."""
    time = costs.of_statement(statement)
    if isinstance(statement, Compute):
        return costs.is_under(time, longest) or (
            isinstance(time, int) and time < choices.LONGEST_JOINED and not _is_parallel(statement)
        )
    if isinstance(statement, Call):
        limit = min(choices.LONGEST_JOINED_CALL, longest)
        return calls.can_be_inlined(statement.op) and costs.is_under(time, limit)
    if isinstance(statement, Host):
        return False
    if reason := _against_one_kernel(statement):
        remark(statement, f"is run by the plan, with a launch for each step: {reason}")
    return not reason


def _against_one_kernel(root: Statement) -> str | None:
    for statement in statements.walk([root]):
        is_apart = isinstance(statement, Call) and not calls.can_be_inlined(statement.op)
        if is_apart or isinstance(statement, Host):
            return f"it holds `{locations.primitive(statement.op)}`, which cannot join a kernel"
    if (count := _operations([root])) > choices.MOST_LOOP_OPERATIONS:
        return f"it has {count} operations, over {choices.MOST_LOOP_OPERATIONS}"
    time = costs.of_iteration(root) if isinstance(root, Loop) else costs.of_statement(root)
    if not isinstance(time, int):
        return "at large sizes its steps are worth threads"
    shared = sum(x for block in root.blocks for x in _shared(block))
    if shared and 3 * shared >= time:
        return f"its steps are worth threads, and take {estimates.describe(time)} in all"
    return None


def _shared(block: Block) -> Iterator[int]:
    """The times of the statements that threads would share."""
    used = {*block.results, *(x for statement in block.statements for x in statement.inputs)}
    for statement in block.statements:
        time = typical(costs.of_statement(statement))
        if time < choices.WORTH_A_TEAM:
            continue
        if isinstance(statement, Loop) and not batches.of_loop(statement, used):
            repeats = typical(costs.iterations(statement))
            yield from (x * repeats for inner in statement.blocks for x in _shared(inner))
        elif isinstance(statement, Branch):
            yield max(sum(_shared(arm)) for arm in statement.arms)
        elif _is_parallel(statement):
            yield time


def _is_parallel(statement: Statement) -> bool:
    if isinstance(statement, Call):
        return bool(statement.sizes[0] != 1)
    for nest in statement.nests if isinstance(statement, Compute) else ():
        scanned = {x.along for x in nest.nodes if isinstance(x, Scan)}
        if not (axes := [x for x in nest.axes if x not in scanned]) or axes[0] in nest.ordered:
            return False
    return True
