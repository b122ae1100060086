"""Reads a loop as a scan, which takes one slice of each stacked array in each iteration."""

from dataclasses import dataclass

from iree.compiler import ir

from iree.jax.compiler.ir import control_flow, ops, size_math, view_axes

_LONGEST_INDEX = 16


def without_views(value: ir.Value) -> ir.Value:
    """The array that `value` only gives another shape."""
    while (op := ops.producer(value)) and view_axes.keeps_order(op):
        value = op.operands[0]
    return value


@dataclass(frozen=True)
class Scan:
    """A loop that runs `count` times, while the carry `counter` counts up from `start`."""

    loop: ir.Operation
    test: ir.Block
    body: ir.Block
    count: int
    counter: ir.Value
    start: int

    @classmethod
    def of(cls, loop: ir.Operation) -> "Scan | None":
        if not isinstance(count := control_flow.iterations(loop), int) or count < 2:
            return None
        test, body = (region.blocks[0] for region in loop.regions)
        less = ops.terminator(loop.regions[0]).operands[0].owner
        position = ir.BlockArgument(less.operands[0]).arg_number
        start = size_math.known(loop.operands[position])
        if not isinstance(start, int):
            return None
        return cls(loop, test, body, count, body.arguments[position], start)

    def only_step(self, position: int) -> ir.Operation | None:
        """The operation that makes a carry's next value, if nothing else sees either value."""
        old, new = self.body.arguments[position], self.body.operations[-1].operands[position]
        op = ops.producer(new)
        if not op or ops.is_used(self.test.arguments[position]) or len(ops.users(new)) != 1:
            return None
        return op if ops.users(old) == [op] else None

    def stacking(self, position: int) -> ir.Operation | None:
        """The update of a carry, if the loop writes each of its slices and reads none."""
        update, stack = self.only_step(position), self.body.arguments[position]
        if not update or update.name != "stablehlo.dynamic_update_slice" or not stack.type.rank:
            return None
        return update if update.operands[0] == stack and self.covers(*update.operands[:3]) else None

    def source(self, value: ir.Value) -> tuple[ir.Value, ir.Value] | None:
        """The stack from outside the loop and the index in it, if `value` is each slice in turn."""
        op = ops.producer(value := without_views(value))
        if not op or op.name != "stablehlo.dynamic_slice" or op.block != self.body:
            return None
        if not value.type.rank:
            return None
        stack, index = op.operands[:2]
        is_fixed = ops.home(stack) != self.body
        return (stack, index) if is_fixed and self.covers(stack, value, index) else None

    def covers(self, stack: ir.Value, part: ir.Value, index: ir.Value) -> bool:
        """Whether a part at this index of the first axis is each slice of a stack once."""
        if ops.is_dynamic(stack) or ops.shape(part) != (1, *ops.shape(stack)[1:]):
            return False
        ends = self._ends(index, _LONGEST_INDEX)
        return ops.shape(stack)[0] == self.count and sorted(ends or ()) == [0, self.count - 1]

    def _ends(self, index: ir.Value, depth: int) -> tuple[int, int] | None:
        """The first and the last value of an integer that changes by equal steps."""
        if index == self.counter:
            return self.start, self.start + self.count - 1
        if isinstance(number := size_math.known(index), int):
            return number, number
        op = ops.producer(index)
        if not op or not depth or len(op.operands) != 2 or not size_math.may_hold_sizes(index):
            return None
        if not (a := self._ends(op.operands[0], depth - 1)):
            return None
        if not (b := self._ends(op.operands[1], depth - 1)):
            return None
        match op.name.removeprefix("stablehlo."):
            case "add" | "subtract" as name:
                sign = 1 if name == "add" else -1
                ends = a[0] + sign * b[0], a[1] + sign * b[1]
                return ends if max(map(abs, ends)) < 2**31 else None
            case "maximum" | "minimum" as name:
                low, high = sorted((a, b))
                return (high if name == "maximum" else low) if low[1] <= high[1] else None
        return None
