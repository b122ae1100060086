"""Simplifies operations, branches and loops in one walk, and leaves what is unused to `dead_code`.

A rewrite keeps the answer to the last bit, unless XLA makes it too. XLA drops `x + 0`, though that
would change -0, and multiplies by a constant's reciprocal in place of dividing.
"""

import math
from collections.abc import Callable

from iree.compiler import ir

from iree.jax.compiler.graph import masks, splats
from iree.jax.compiler.graph.splats import Number
from iree.jax.compiler.ir import control_flow, ops, size_math, stablehlo
from iree.jax.compiler.ir.control_flow import BRANCHES, WHILE
from iree.jax.compiler.unit import Unit


def _named(*names: str) -> frozenset[str]:
    return frozenset(f"stablehlo.{name}" for name in names)


_KEEP_SPLATS = _named("broadcast_in_dim", "reshape", "reverse", "slice", "transpose")
# The right operand that changes nothing. That of `and` holds only for booleans.
_NEUTRAL = dict.fromkeys(_named("and", "divide", "multiply"), 1) | dict.fromkeys(
    _named("add", "or", "shift_left", "shift_right_arithmetic", "shift_right_logical")
    | _named("subtract", "xor"),
    0,
)
_COMMUTATIVE = _named("add", "and", "multiply", "or", "xor")


def simplify(unit: Unit) -> None:
    simplifier = _Simplifier(unit.mutable)
    for function in (op.operation for op in unit.module.body.operations):
        if function.name in ops.FUNCTIONS:
            simplifier.visit_regions(function)
    ops.run_passes(unit.module, "cse")


class _Simplifier:
    def __init__(self, mutable: set[str]) -> None:
        self._mutable = mutable
        # The arrays whose elements are all one known number.
        self._numbers: dict[ir.Value, Number] = {}
        self._rules: dict[str, Callable[[ir.Operation], ir.Value | None]] = {
            **dict.fromkeys(_NEUTRAL, self._binary),
            **dict.fromkeys(_named("negate", "not"), _twice),
            "stablehlo.compare": self._compare,
            "stablehlo.select": self._select,
            "stablehlo.slice": _slice,
            "stablehlo.transpose": _transpose,
        }

    def visit_regions(self, parent: ir.Operation) -> None:
        for block in (block for region in parent.regions for block in region.blocks):
            for op in [op.operation for op in block.operations]:
                self._visit(op)

    def _visit(self, op: ir.Operation) -> None:
        name = op.name
        if name == WHILE:
            self._loop(op)
        elif name in BRANCHES:
            self._branch(op)
        elif name == "stablehlo.constant":
            if (number := splats.of_constant(op)) is not None:
                self._numbers[op.result] = number
        elif name in _KEEP_SPLATS and (number := self._numbers.get(op.operands[0])) is not None:
            self._numbers[op.result] = number
        elif name in self._rules or name in splats.FOLDED:
            found = self._folded(op) if name in splats.FOLDED else None
            if found is None and name in self._rules:
                found = self._rules[name](op)
            if found is not None and found.type == op.result.type:
                ops.replace(op, found)

    def _folded(self, op: ir.Operation) -> ir.Value | None:
        numbers = []
        for operand in op.operands:
            if (number := self._numbers.get(operand)) is None:
                return None
            numbers.append(number)
        result = splats.fold(op, numbers)
        return None if result is None else self._filled(op, result)

    def _filled(self, op: ir.Operation, number: Number) -> ir.Value | None:
        """An array like the result of `op`."""
        if ops.is_unknown(op.result):
            return None
        with ir.InsertionPoint(op), op.location:
            value = stablehlo.splat(ops.reshaped_type(op.result, []), number)
            if shape := ops.shape(op.result):
                value = stablehlo.broadcast(value, shape, [])
        self._numbers[value] = number
        return value

    def _binary(self, op: ir.Operation) -> ir.Value | None:
        x, y = op.operands[0], op.operands[1]
        name, number = op.name, self._numbers.get(y)
        if number is None and name in _COMMUTATIVE:
            x, y, number = y, x, self._numbers.get(x)
        if number is None:
            return x if name in ("stablehlo.and", "stablehlo.or") and x == y else None
        is_boolean = ops.facts(x.type).element == "i1"
        if number == _NEUTRAL[name] and (is_boolean or name != "stablehlo.and"):
            return x
        if isinstance(number, float):
            return self._divide(op, number) if name == "stablehlo.divide" else None
        if name in ("stablehlo.and", "stablehlo.multiply") and number == 0:
            return y
        return y if is_boolean and name == "stablehlo.or" else None

    def _divide(self, op: ir.Operation, divisor: float) -> ir.Value | None:
        x = op.operands[0]
        if not (reciprocal := splats.fold(op, [1.0, divisor])):
            return None
        # XLA divides one constant by another.
        if abs(math.frexp(divisor)[0]) != 0.5 and masks.is_folded(x, self._mutable):
            return None
        if (factor := self._filled(op, reciprocal)) is None:
            return None
        with ir.InsertionPoint(op), op.location:
            return ops.build("stablehlo.multiply", x.type, x, factor)

    def _compare(self, op: ir.Operation) -> ir.Value | None:
        number = self._numbers.get(op.operands[1])
        if number is None or ops.facts(op.operands[0].type).element != "i1":
            return None
        return op.operands[0] if (splats.direction(op), number) in (("NE", 0), ("EQ", 1)) else None

    def _select(self, op: ir.Operation) -> ir.Value | None:
        truth, then, otherwise = op.operands
        if (known := self._numbers.get(truth)) is not None:
            return then if known else otherwise
        a, b = self._numbers.get(then), self._numbers.get(otherwise)
        # Their texts tell zeros of both signs apart, but not NaNs.
        if then == otherwise or (a is not None and a == b and str(a) == str(b)):
            return then
        return truth if (a, b) == (1, 0) else None

    def _branch(self, op: ir.Operation) -> None:
        index = self._numbers.get(op.operands[0], size_math.known(op.operands[0]))
        count = len(op.regions)
        if isinstance(index, int) and op.name == "stablehlo.if":
            self._inline(op, op.regions[int(not index)])
        elif isinstance(index, int):
            self._inline(op, op.regions[index if 0 <= index < count else count - 1])
        else:
            self.visit_regions(op)
            control_flow.forward_unchanged(op)

    def _loop(self, loop: ir.Operation) -> None:
        count = control_flow.iterations(loop)
        # A test that is left out must have no effects.
        test = (op.operation for op in loop.regions[0].blocks[0].operations)
        if count in (0, 1) and not any(ops.find(op, "stablehlo.custom_call") for op in test):
            if count:
                self._inline(loop, loop.regions[1])
            else:
                self._forget(loop)
                ops.replace(loop, *loop.operands)
            return
        self.visit_regions(loop)
        if slimmer := control_flow.forward_unchanged(loop):
            # Its body now reads those values from around it, where they may be constants.
            self._loop(slimmer)
        else:
            control_flow.record_iterations(loop)

    def _inline(self, op: ir.Operation, region: ir.Region) -> None:
        self._forget(op)
        for step in control_flow.inline(op, region):
            self._visit(step)

    def _forget(self, op: ir.Operation) -> None:
        """Drops what is known of the values inside `op`, which is about to be erased.

        Otherwise a new value could get the address of one of them, and with it its number.
        """
        for result in (result for inner in ops.find(op) for result in inner.results):
            self._numbers.pop(result, None)


def _twice(op: ir.Operation) -> ir.Value | None:
    inner = ops.producer(op.operands[0])
    return inner.operands[0] if inner and inner.name == op.name else None


def _transpose(op: ir.Operation) -> ir.Value | None:
    x, order = op.operands[0], list(op.attributes["permutation"])
    if (inner := ops.producer(x)) and inner.name == op.name and not ops.is_unknown(x):
        first = list(inner.attributes["permutation"])
        x, order = inner.operands[0], [first[axis] for axis in order]
        op.operands[0], op.attributes["permutation"] = x, ops.ints(order)
    return x if order == sorted(order) else None


def _slice(op: ir.Operation) -> ir.Value | None:
    """Takes a slice of a concatenation from the one operand that it lies in."""
    while (joined := ops.producer(op.operands[0])) and joined.name == "stablehlo.concatenate":
        if ops.is_dynamic(joined.result):
            break
        axis = joined.attributes["dimension"].value
        starts, limits = (list(op.attributes[x]) for x in ("start_indices", "limit_indices"))
        part, *others = joined.operands
        while others and starts[axis] >= (length := ops.shape(part)[axis]):
            starts[axis] -= length
            limits[axis] -= length
            part = others.pop(0)
        if limits[axis] > ops.shape(part)[axis]:
            break
        op.operands[0] = part
        op.attributes["start_indices"] = ops.ints(starts)
        op.attributes["limit_indices"] = ops.ints(limits)
    is_whole = op.operands[0].type == op.result.type and not ops.is_dynamic(op.result)
    return op.operands[0] if is_whole else None
