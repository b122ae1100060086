"""Turns loops and branches into blocks and jumps.

IREE would make `scf.while` of a loop, and its resource analysis crashes once canonicalization has
left that with other operands than results, as in `odeint`. Its analyses of jumps are sound.
"""

from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler.ir import ops, stablehlo
from iree.jax.compiler.ir.control_flow import BRANCHES, WHILE

_BARRIER = "stablehlo.optimization_barrier"
_VIEWS = ("builtin.unrealized_conversion_cast", "flow.tensor.reshape", "stablehlo.reshape")
# These update a buffer, or hand it on.
_KEEPERS = (
    "builtin.unrealized_conversion_cast",
    "cf.br",
    "cf.cond_br",
    "flow.dispatch",
    "ml_program.global_store",
    "stablehlo.dynamic_update_slice",
)


def flatten_control_flow(module: ir.Module) -> None:
    for op in reversed(ops.find(module.operation, WHILE, *BRANCHES)):
        # Outer ones go first. What remains nested is in the scalar body of a reduction or the like.
        if op.parent.name == "func.func":
            with op.location:
                (_flatten_loop if op.name == WHILE else _flatten_branch)(op)
    for function in ops.find(module.operation, "func.func"):
        for block in list(function.regions[0].blocks)[1:]:
            _pin_arguments(block)
    for jump in ops.find(module.operation, "cf.br"):
        _pin_again(jump)


def _pin_arguments(block: ir.Block) -> None:
    """Puts a barrier on each argument of a block that is updated or handed on.

    IREE forgets which device holds a block's argument, and copies it there for each user. Behind a
    barrier it does not, and updates it in place: `ownership` has made that safe.
    """
    with ir.InsertionPoint.at_block_begin(block), block.operations[0].location:
        for argument in block.arguments:
            # A barrier waits for the device, which costs more than copying for a mere reader.
            if any(use.owner.operation.name in _KEEPERS for use in argument.uses):
                pinned = stablehlo.barrier(argument)
                argument.replace_all_uses_except(pinned, pinned.owner.operation)


def _pin_again(jump: ir.Operation) -> None:
    """Gives a jump barriers of its own for the values that another block has pinned.

    IREE finds the size behind a barrier at the first jump, and reuses it on other paths.
    """
    for index, value in enumerate(jump.operands):
        source = ops.producer(value)
        while source and source.name in _VIEWS:
            source = ops.producer(source.operands[0])
        if source and source.name == _BARRIER and source.block != jump.block:
            with ir.InsertionPoint(jump), jump.location:
                jump.operands[index] = stablehlo.barrier(value)


def _flatten_loop(loop: ir.Operation) -> None:
    start, after = loop.block, _split_after(loop)
    # Each block has the values as its own arguments, or IREE would copy them before an update.
    results = [after.add_argument(result.type, loop.location) for result in loop.results]
    test, body = (after.create_before(*(result.type for result in results)) for _ in range(2))
    for region, block in zip(loop.regions, (test, body), strict=True):
        _move(region, block, block.arguments)
    _jump(start, test, loop.operands)
    (condition,) = _take_results(test)
    with ir.InsertionPoint(test):
        _jump_if(_scalar(condition), body, after, list(test.arguments))
    _jump(body, test, _take_results(body))
    ops.replace(loop, *results)


def _flatten_branch(branch: ir.Operation) -> None:
    chooser, after = branch.block, _split_after(branch)
    results = [after.add_argument(result.type, branch.location) for result in branch.results]
    arms = [after.create_before() for _ in branch.regions]
    for region, arm in zip(branch.regions, arms, strict=True):
        _move(region, arm, [])
        _jump(arm, after, _take_results(arm))
    for arm in arms[:-1]:
        with ir.InsertionPoint.at_block_begin(arm):
            _keep_block()
    with ir.InsertionPoint(chooser):
        choice = _scalar(branch.operands[0])
    # The last arm also takes any index that is out of range.
    for index, arm in enumerate(arms[:-1]):
        otherwise = arm.create_after()
        with ir.InsertionPoint(chooser):
            _jump_if(
                choice if branch.name == "stablehlo.if" else _equals(choice, index), arm, otherwise
            )
        chooser = otherwise
    _jump(chooser, arms[-1], [])
    ops.replace(branch, *results)


def _keep_block() -> None:
    """Inserts an operation that IREE cannot remove, so that a branch's arm is never empty.

    IREE would turn a branch with empty arms into a choice between buffers, and misschedule it.
    """
    ops.build("util.optimization_barrier", ir.IndexType.get(), ops.index(0))


def _split_after(op: ir.Operation) -> ir.Block:
    """Moves what follows `op` to a new block."""
    after = op.block.create_after()
    following = list(op.block.operations)
    for later in following[following.index(op) + 1 :]:
        after.append(later)
    return after


def _move(region: ir.Region, block: ir.Block, arguments: Sequence[ir.Value]) -> None:
    source = region.blocks[0]
    for old, new in zip(source.arguments, arguments, strict=True):
        old.replace_all_uses_with(new)
    for op in list(source.operations):
        block.append(op)


def _take_results(block: ir.Block) -> list[ir.Value]:
    end = block.operations[-1].operation
    values = list(end.operands)
    end.erase()
    return values


def _scalar(tensor: ir.Value) -> ir.Value:
    return ops.build("tensor.extract", tensor.type.element_type, tensor)


def _equals(value: ir.Value, number: int) -> ir.Value:
    constant = ops.build("arith.constant", value.type, value=ir.IntegerAttr.get(value.type, number))
    equal = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), 0)
    return ops.build("arith.cmpi", ir.IntegerType.get_signless(1), value, constant, predicate=equal)


def _jump(source: ir.Block, target: ir.Block, values: Sequence[ir.Value]) -> None:
    ir.Operation.create(
        "cf.br", [], list(values), successors=[target], ip=ir.InsertionPoint(source)
    )


def _jump_if(
    condition: ir.Value, then: ir.Block, otherwise: ir.Block, values: Sequence[ir.Value] = ()
) -> None:
    sizes = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, len(values), len(values)])}
    ir.Operation.create("cf.cond_br", [], [condition, *values, *values], sizes, [then, otherwise])
