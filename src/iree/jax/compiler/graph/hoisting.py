"""Computes once what would be computed again and again: by each call, or by each iteration."""

import math
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass

from iree.compiler import ir

from iree.jax.compiler import choices, estimates
from iree.jax.compiler.ir import control_flow, ops, size_math, table
from iree.jax.compiler.ir import globals as globals_
from iree.jax.compiler.ir.control_flow import BRANCHES, WHILE
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import calls
from iree.jax.compiler.unit import Unit

# The initializer stores what it has computed in globals, from which the functions load it.
LOAD, STORE = "util.global.load", "util.global.store"
_CHEAP = (
    *table.named(Trait.EXACT | Trait.FREE),
    *(f"stablehlo.{name}" for name in ("ceil", "concatenate", "floor", "slice")),
    globals_.LOAD,
)
_VARIABLE = (
    *(WHILE, *BRANCHES, "func.call", ops.SIZES),
    *("stablehlo.optimization_barrier", "util.optimization_barrier"),
)
# Their users read through these at no cost.
_FREE = (
    *table.named(Trait.FREE),
    *("stablehlo.reshape", "builtin.unrealized_conversion_cast", "tensor.empty", globals_.LOAD),
)
# An update is worth more in place, and the others may have effects.
_STAYS_IN_LOOP = (
    *("stablehlo.custom_call", "stablehlo.dynamic_update_slice", "stablehlo.return"),
    *(WHILE, *BRANCHES),
)


@dataclass(frozen=True)
class _Constant:
    """What is known of a value that follows from weights and constants.

    `source_bytes` is the size of the weights behind it. A splat has equal elements.
    """

    source_bytes: int
    is_splat: bool
    is_cheap: bool = True


def hoist_invariants(module: ir.Module) -> None:
    for loop in ops.find(module.operation, WHILE):
        blocks = [region.blocks[0] for region in loop.regions]
        for op in (op.operation for block in blocks for op in list(block.operations)):
            may_move = op.name in table.TRAITS and op.name not in _STAYS_IN_LOOP
            if may_move and not any(ops.home(value) in blocks for value in ops.inputs(op)):
                op.move_before(loop)


def hoist_constants(unit: Unit) -> None:
    """Moves what follows from weights and constants to when the module is loaded.

    IREE can do so too, but it gives each value an initializer and a kernel of its own, and its time
    grows with the square of their number. Here they share one initializer, in which they fuse.
    """
    module, mutable = unit.module, unit.mutable
    constants: dict[ir.Value, _Constant] = {}
    steps = []
    needed: set[ir.Value] = set()
    is_planned = unit.machine is not None

    def is_constant(op: ir.Operation) -> bool:
        if op.name not in (WHILE, *BRANCHES):
            return _is_pure(op, mutable) and all(x in constants for x in ops.inputs(op))
        is_given = is_planned and all(x in constants for x in op.operands)
        return is_given and _is_brief(op, mutable) and all(x in constants for x in ops.inputs(op))

    for function in ops.find(module.operation, "func.func"):
        for op in _operations(function, is_constant):
            if is_constant(op):
                inputs = ops.inputs(op)
                sources = [(constants[x], _bytes(x)) for x in inputs]
                constants.update(dict.fromkeys(op.results, _describe(op, sources)))
                steps.append((op, inputs))
            else:
                used = op.operands if op.name in (WHILE, *BRANCHES) else ops.inputs(op)
                needed.update(x for x in used if x in constants)
    # From the last to the first: a value is hoisted, or else its operands are considered.
    hoisted = []
    for op, inputs in reversed(steps):
        results = [x for x in op.results if x in needed]
        is_worth = all(_is_worth_hoisting(x, constants[x]) for x in results)
        if results and is_worth and not (is_planned and _is_cheaper_inline(op)):
            hoisted += results
        elif results:
            needed.update(inputs)
    if hoisted:
        _compute_at_load(module, steps, hoisted[::-1])
    for op, _ in reversed(steps):
        if not any(map(ops.is_used, op.results)):
            op.erase()


def _operations(
    parent: ir.Operation, is_whole: Callable[[ir.Operation], bool]
) -> Iterator[ir.Operation]:
    """The operations under `parent` in order, without those inside one that `is_whole`."""
    for region in parent.regions:
        for op in (op.operation for op in region.blocks[0].operations):
            yield op
            if op.name in (WHILE, *BRANCHES) and not is_whole(op):
                yield from _operations(op, is_whole)


def _is_brief(root: ir.Operation, mutable: Container[str]) -> bool:
    """Whether a loop or a branch has no effect, and should end soon.

    A loop of unknown length counts only if every call runs it. In a branch, it may never end.
    """
    time, is_always_run = estimates.of(root), root.parent.name == "func.func"
    for op in ops.find(root):
        if op.name == WHILE:
            count = control_flow.recorded_iterations(op)
            if count is None and is_always_run:
                count = choices.GUESSED_ITERATIONS
            if not isinstance(count, int):
                return False
            time *= max(count, 1)
        elif op.name not in (*BRANCHES, "stablehlo.return") and not _is_pure(op, mutable):
            return False
    return isinstance(time, int) and time <= choices.LONGEST_AT_LOAD


def _is_pure(op: ir.Operation, mutable: Container[str]) -> bool:
    if op.name == globals_.LOAD:
        return globals_.symbol_of(op) not in mutable
    if op.name == "stablehlo.custom_call" and not ops.is_call_to(op, calls.KERNEL_CALL):
        return False
    return bool(op.results) and op.name not in _VARIABLE and not ops.is_dynamic(*op.results)


def _describe(op: ir.Operation, inputs: list[tuple[_Constant, int]]) -> _Constant:
    if op.name in (globals_.LOAD, "stablehlo.constant"):
        is_real = not isinstance(op.result.type.element_type, ir.ComplexType)
        is_splat = op.name != globals_.LOAD and is_real and op.attributes["value"].is_splat
        return _Constant(0 if is_splat else _bytes(op.result), is_splat)
    return _Constant(
        sum(min(x.source_bytes, size) for x, size in inputs),
        op.name in table.named(Trait.EXACT) and all(x.is_splat for x, _ in inputs),
        op.name in _CHEAP
        and all(x.is_cheap or size <= choices.MOST_CHEAP_GROWTH for x, size in inputs),
    )


def _is_worth_hoisting(value: ir.Value, constant: _Constant) -> bool:
    op, users = value.owner.operation, {user.name for user in ops.users(value)}
    if op.name in _FREE or not _bytes(value):
        return False
    # The host would have to read it back, if it is a size.
    if size_math.may_hold_sizes(value) and ops.size(value) <= choices.LONGEST_LIST_OF_SIZES:
        return False
    # IREE folds a splat into its own kernels. They also widen and transpose a weight as they read.
    if constant.is_splat and "stablehlo.custom_call" not in users:
        return False
    if op.name == "stablehlo.convert" and _bytes(value) > constant.source_bytes > 0:
        return False
    if op.name == "stablehlo.transpose" and "stablehlo.dot_general" in users:
        return False
    is_fused = constant.is_cheap and users.issubset(table.named(Trait.ELEMENTWISE | Trait.VIEW))
    growth = _bytes(value) - constant.source_bytes
    return growth <= (choices.MOST_CHEAP_GROWTH if is_fused else choices.MOST_HOISTED_GROWTH)


def _is_cheaper_inline(op: ir.Operation) -> bool:
    """Whether an operation is so small that its users' kernel had better compute than bind it."""
    is_tiny = all(
        ops.size(x) <= choices.LARGEST_RECOMPUTED_CONSTANT for x in (*op.operands, *op.results)
    )
    return is_tiny and op.name not in ("stablehlo.custom_call", WHILE, *BRANCHES)


def _bytes(value: ir.Value) -> int:
    """The size of a value in bytes, or 0 if no global can hold it."""
    bits = int(getattr(getattr(value.type, "element_type", None), "width", 0))
    return bits and ops.size(value) * math.ceil(bits / 8)


def _compute_at_load(
    module: ir.Module, steps: list[tuple[ir.Operation, list[ir.Value]]], hoisted: list[ir.Value]
) -> None:
    needed, used = set(hoisted), []
    for op, inputs in reversed(steps):
        if not needed.isdisjoint(op.results):
            needed.update(inputs)
            used.append(op)
    copies: dict[ir.Value, ir.Value] = {}
    with globals_.initializer(module):
        for op in reversed(used):
            copy = op.clone(ip=ir.InsertionPoint.current).operation
            for inner in ops.find(copy):
                for index, operand in enumerate(inner.operands):
                    inner.operands[index] = copies.get(operand, operand)
            copies.update(zip(op.results, copy.results, strict=True))
        for number, value in enumerate(hoisted):
            with value.owner.location:
                _pass_through_global(module, f"constant${number}", copies[value], value)


def _pass_through_global(
    module: ir.Module, symbol: str, computed: ir.Value, replaced: ir.Value
) -> None:
    stored, reference = ops.signless(computed), {"global": ir.FlatSymbolRefAttr.get(symbol)}
    ir.Operation.create(STORE, [], [stored], reference)
    attributes = {
        "sym_name": ir.StringAttr.get(symbol),
        "sym_visibility": ir.StringAttr.get("private"),
        "type": ir.TypeAttr.get(stored.type),
    }
    with ir.InsertionPoint.at_block_begin(module.body):
        ir.Operation.create("util.global", attributes=attributes)
    function = list(ops.holders(replaced.owner.operation))[-1]
    with ir.InsertionPoint.at_block_begin(function):
        loaded = ops.build(LOAD, stored.type, **reference)
        replaced.replace_all_uses_with(ops.cast(loaded, replaced.type))
