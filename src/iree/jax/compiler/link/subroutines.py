"""Inlines JAX's functions, apart from a long one that is called again and again.

That stays a subroutine, which is fused, planned and compiled once. It gives up only what the
passes could have done across its boundary, so it is kept where that is little.
"""

import collections
import functools
from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.ir import ops, table
from iree.jax.compiler.ir.control_flow import WHILE
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.link import checks, imports

CALL = "func.call"
_KEPT = "no_inline"


def inline_most(module: ir.Module) -> list[ir.Operation]:
    """Inlines all functions but the subroutines, which it returns. Only `main` then has calls."""
    for composite in ops.find(module.operation, "stablehlo.composite"):
        callee = {"callee": composite.attributes["decomposition"]}
        with ir.InsertionPoint(composite), composite.location:
            operands = list(composite.operands)
            call = ir.Operation.create(CALL, composite.results.types, operands, callee)
        ops.replace(composite, *call.results)
    functions = {_name(op): op for op in ops.find(module.operation, "func.func")}
    for call in _repeated_calls(functions):
        call.attributes[_KEPT] = ir.UnitAttr.get()
    _inline(module)
    symbols = ir.SymbolTable(module.operation)
    groups = _by_callee(ops.find(module.operation, CALL))
    constants = _constants(symbols["main"].operation) if groups else set()
    declined = [
        call
        for name, calls in groups.items()
        if not _is_worth_keeping(symbols[name].operation, calls, constants)
        for call in calls
    ]
    _inline_calls(module, declined)
    return [op for op in ops.find(module.operation, "func.func") if _name(op) != "main"]


def inline_all(module: ir.Module) -> None:
    _inline_calls(module, ops.find(module.operation, CALL))


def _inline_calls(module: ir.Module, calls: Sequence[ir.Operation]) -> None:
    for call in calls:
        del call.attributes[_KEPT]
    if calls:
        _inline(module)


def _inline(module: ir.Module) -> None:
    """Inlines the calls that are not marked as kept, and merges equal work.

    Merging now makes every later walk shorter.
    """
    ops.run_passes(module, "inline{default-pipeline=},symbol-dce,cse")


def _repeated_calls(functions: dict[str, ir.Operation]) -> list[ir.Operation]:
    """The calls of the outermost functions that are long and often called, outside loops."""

    @functools.cache
    def length(name: str) -> int:
        inner = ops.find(functions[name])
        return len(inner) + sum(length(_callee(op)) for op in inner if op.name == CALL)

    found, pending = [], ["main"]
    for caller in pending:
        calls = filter(_is_outside_loops, ops.find(functions[caller], CALL))
        for name, group in _by_callee(list(calls)).items():
            if len(group) >= choices.FEWEST_SUBROUTINE_CALLS and _saves_much(
                length(name), len(group)
            ):
                found += group
            elif name not in pending:
                pending.append(name)
    return found


def _saves_much(length: int, calls: int) -> bool:
    return (
        length >= choices.SHORTEST_SUBROUTINE
        and length * (calls - 1) >= choices.FEWEST_SAVED_OPERATIONS
    )


def _is_worth_keeping(
    function: ir.Operation, calls: Sequence[ir.Operation], constants: set[ir.Value]
) -> bool:
    inner = ops.find(function)
    if not _saves_much(len(inner), len(calls)) or not all(map(_is_in_main, calls)):
        return False
    ports = [*calls[0].operands, *calls[0].results]
    if any(isinstance(x.type.element_type, ir.ComplexType) or 0 in x.type.shape for x in ports):
        return False
    for op in inner:
        has_effect = any(ops.is_call_to(op, x) for x in (checks.RAISE_CALL, imports.IMPORT_CALL))
        if has_effect or op.name == CALL or ops.is_dynamic(*op.operands, *op.results):
            return False
    large = [
        x for call in calls for x in call.operands if ops.size(x) > choices.SMALL_OPERAND_ELEMENTS
    ]
    # A weight would not be packed, and an update would not be in place.
    needs_operands = ("stablehlo.dynamic_update_slice", *table.named(Trait.CONTRACTION))
    if large and any(op.name in needs_operands or _updates(op) for op in inner):
        return False
    is_constant = any(constants.issuperset(call.operands) for call in calls)
    return not is_constant and constants.isdisjoint(large)


def _updates(op: ir.Operation) -> bool:
    return op.name == "stablehlo.custom_call" and bool(int(op.attributes.get("updates", 0)))


def _constants(main: ir.Operation) -> set[ir.Value]:
    """The values that do not depend on the arguments."""
    found: set[ir.Value] = set()
    for op in ops.find(main):
        if not op.regions and found.issuperset(op.operands):
            found.update(op.results)
    return found


def _is_in_main(call: ir.Operation) -> bool:
    *_, body = ops.holders(call)
    return _name(body.owner.operation) == "main" and _is_outside_loops(call)


def _is_outside_loops(call: ir.Operation) -> bool:
    """Whether no loop holds a call. A loop with a call could not become one kernel."""
    return all(op.name != WHILE for op in ops.holders(call).values())


def _by_callee(calls: Sequence[ir.Operation]) -> dict[str, list[ir.Operation]]:
    groups = collections.defaultdict(list)
    for call in calls:
        groups[_callee(call)].append(call)
    return groups


def _callee(call: ir.Operation) -> str:
    return str(call.attributes["callee"].value)


def _name(function: ir.Operation) -> str:
    return str(function.attributes["sym_name"].value)
