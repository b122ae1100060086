"""Turns a program's run-time checks into one status, which the host reads before it changes state.

The status is an ordinary array, so a loop with checks can still become one kernel. It is 0, or the
number of the first message that was raised. Once it is set no loop goes on, since a check may be
all that ends one. The host also reads it before each callback, which must not see what follows
from a failed check.
"""

from iree.compiler import ir

from iree.jax.compiler.ir import control_flow, ops, size_math, stablehlo
from iree.jax.compiler.ir.control_flow import BRANCHES, WHILE
from iree.jax.compiler.link.imports import IMPORT_CALL

# Raises the one of its `messages` that its int32 operand numbers. Its results are never computed.
RAISE_CALL = "iree_jax.raise"
# Likewise, if its first operand is true. It has no results.
_CHECK_CALL = "iree_jax.check"
# Ends the call, unless its operand is 0. That numbers its `messages` from 1.
FAIL_CALL = "iree_jax.fail"


def messages(call: ir.Operation) -> tuple[str, ...]:
    return tuple(item.value for item in call.attributes["messages"])


def assert_statuses(module: ir.Module) -> None:
    """Has IREE's host read each status, and fail with its message."""
    for call in ops.find_calls(module.operation, FAIL_CALL):
        with ir.InsertionPoint(call), call.location:
            (code,) = size_math.elements(call.operands[0])
            for number, message in enumerate(messages(call), 1):
                size_math.require(size_math.compare("!=", code, number), message)
        call.erase()


def lower(module: ir.Module) -> None:
    for function in ops.find(module.operation, "func.func"):
        _lower(function)


def _lower(function: ir.Operation) -> None:
    for call in ops.find_calls(function, RAISE_CALL):
        with call.location:
            _make_conditional(call)
    if not ops.find_calls(function, _CHECK_CALL):
        return
    control_flow.forward_unchanged_values(function)
    for loop in ops.find(function, WHILE):
        # A loop's test could not pass the status on, or read it before a callback.
        test = [op.operation for op in loop.regions[0].blocks[0].operations]
        if any(ops.find_calls(op, name) for op in test for name in (_CHECK_CALL, IMPORT_CALL)):
            control_flow.rotate(loop)
    body = function.regions[0].blocks[0]
    operations = [op.operation for op in body.operations]
    end = operations[
        operations.index(ops.holder(ops.find_calls(function, _CHECK_CALL)[-1], body)) + 1
    ]
    threader = _Threader()
    with ir.InsertionPoint.at_block_begin(body), function.location:
        status = threader.run(body, _integer(0), end)
    attributes = {
        "call_target_name": ir.StringAttr.get(FAIL_CALL),
        "has_side_effect": ir.BoolAttr.get(True),
        "messages": ir.ArrayAttr.get(list(map(ir.StringAttr.get, threader.numbers))),
    }
    for later, known in (*threader.before_callbacks, (end, status)):
        with ir.InsertionPoint(later), later.location:
            ir.Operation.create("stablehlo.custom_call", [], [known], attributes)


def _make_conditional(call: ir.Operation) -> None:
    """Replaces a two-way branch, of which one arm raises, by a check and its other arm."""
    branch, index = call.parent, call.operands[0]
    if branch.name != "stablehlo.case" or len(branch.regions) != 2:
        return
    arms = [region.blocks[0] for region in branch.regions]
    raises_first = arms[0] == call.block
    *steps, end = (op.operation for op in arms[raises_first].operations)
    while (first := call.block.operations[0].operation) != call:
        first.move_before(branch)
    with ir.InsertionPoint(branch):
        fails = _compare("EQ" if raises_first else "NE", branch.operands[0], _integer(0))
        attributes = {
            "call_target_name": ir.StringAttr.get(_CHECK_CALL),
            "messages": call.attributes["messages"],
        }
        ir.Operation.create("stablehlo.custom_call", [], [fails, index], attributes)
    for step in steps:
        step.move_before(branch)
    ops.replace(branch, *end.operands)


class _Threader:
    """Passes the status through blocks. `numbers` has the number of each message."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.before_callbacks: list[tuple[ir.Operation, ir.Value]] = []
        self._may_have_failed = False

    def run(self, block: ir.Block, status: ir.Value, end: ir.Operation | None = None) -> ir.Value:
        """The status at the end of a block, or before `end`."""
        for op in [op.operation for op in block.operations]:
            if end is not None and op == end:
                break
            if ops.is_call_to(op, _CHECK_CALL):
                with ir.InsertionPoint(op), op.location:
                    status = self._check(op, status)
                op.erase()
            elif ops.is_call_to(op, IMPORT_CALL) and self._may_have_failed:
                self.before_callbacks.append((op, status))
            elif op.name == WHILE or op.name in BRANCHES:
                with ir.InsertionPoint(op), op.location:
                    status = self._control_flow(op, status)
        return status

    def _check(self, call: ir.Operation, status: ir.Value) -> ir.Value:
        self._may_have_failed = True
        fails, index = call.operands
        texts = messages(call)
        if (known := size_math.constant(index)) is not None:
            texts = (texts[known],)
        code, *others = (
            _integer(self.numbers.setdefault(text, len(self.numbers) + 1)) for text in texts
        )
        for place, other in enumerate(others, 1):
            code = _select(_compare("EQ", index, _integer(place)), other, code)
        return _select(_is_clear(status, fails), code, status)

    def _control_flow(self, op: ir.Operation, status: ir.Value) -> ir.Value:
        has_checks = bool(ops.find_calls(op, _CHECK_CALL))
        if op.name in BRANCHES:
            outcomes = [self.run(region.blocks[0], status) for region in op.regions]
            return control_flow.add_result(op, outcomes).results[-1] if has_checks else status
        if not has_checks and not self._may_have_failed:
            return status
        test, body = (region.blocks[0] for region in op.regions)
        tested = entering = status
        if has_checks:
            self._may_have_failed = True
            tested, entering = (b.add_argument(status.type, op.location) for b in (test, body))
        leaving, end = self.run(body, entering), ops.terminator(op.regions[0])
        with ir.InsertionPoint(end):
            end.operands[0] = _is_clear(tested, end.operands[0])
        return control_flow.add_result(op, [status, leaving]).results[-1] if has_checks else status


def _integer(number: int) -> ir.Value:
    return stablehlo.splat(ops.array_type([], ir.IntegerType.get_signless(32)), number)


def _compare(direction: str, a: ir.Value, b: ir.Value) -> ir.Value:
    truth = ir.RankedTensorType.get([], ir.IntegerType.get_signless(1))
    attribute = ir.Attribute.parse(f"#stablehlo<comparison_direction {direction}>")
    return ops.build("stablehlo.compare", truth, a, b, comparison_direction=attribute)


def _select(condition: ir.Value, then: ir.Value, otherwise: ir.Value) -> ir.Value:
    return ops.build("stablehlo.select", then.type, condition, then, otherwise)


def _is_clear(status: ir.Value, condition: ir.Value) -> ir.Value:
    """Whether `condition` holds, and no check has failed."""
    return ops.build(
        "stablehlo.and", condition.type, condition, _compare("EQ", status, _integer(0))
    )
