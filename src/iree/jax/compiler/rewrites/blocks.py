"""Turns loops and branches into blocks and jumps.

IREE would make `scf.while` of a loop, and its resource analysis crashes once canonicalization has
left that with other operands than results, as in `odeint`. Its analyses of jumps are sound.
"""

from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler import ops
from iree.jax.compiler.rewrites.control_flow import BRANCHES, WHILE


def flatten_control_flow(module: ir.Module) -> None:
    for op in reversed(ops.find(module.operation, WHILE, *BRANCHES)):
        # Outer ones go first. What remains nested is in the scalar body of a reduction or the like.
        if op.parent.name == "func.func":
            with op.location:
                (_flatten_loop if op.name == WHILE else _flatten_branch)(op)


def _flatten_loop(loop: ir.Operation) -> None:
    start, after = loop.block, _split_after(loop)
    test, body = (_adopt(region, after) for region in loop.regions)
    _jump(start, test, loop.operands)
    (condition,) = _take_results(test)
    with ir.InsertionPoint(test):
        carried = list(test.arguments)
        _jump_if(_scalar(condition), body, after, carried)
    _jump(body, test, _take_results(body))
    ops.replace(loop, *after.arguments)


def _flatten_branch(branch: ir.Operation) -> None:
    chooser, after = branch.block, _split_after(branch)
    arms = [_adopt(region, after) for region in branch.regions]
    for arm in arms:
        _jump(arm, after, _take_results(arm))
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
    ops.replace(branch, *after.arguments)


def _split_after(op: ir.Operation) -> ir.Block:
    """Moves what follows `op` to a new block, whose arguments stand for its results."""
    after = op.block.create_after(*(result.type for result in op.results))
    following = list(op.block.operations)
    for later in following[following.index(op) + 1 :]:
        after.append(later)
    return after


def _adopt(region: ir.Region, before: ir.Block) -> ir.Block:
    """Moves a region's operations to a new block of the function."""
    old = region.blocks[0]
    new = before.create_before(*(argument.type for argument in old.arguments))
    for theirs, ours in zip(old.arguments, new.arguments, strict=True):
        theirs.replace_all_uses_with(ours)
    for op in list(old.operations):
        new.append(op)
    return new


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
