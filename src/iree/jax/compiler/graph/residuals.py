"""Drops a scan's stacked outputs that follow from its others by a little arithmetic.

A gradient stacks both `tanh(x)` and its slope for each step. The backward scan had better compute
the slope from the slice that it reads anyway.
"""

from collections.abc import Mapping

from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.graph import dead_code
from iree.jax.compiler.graph.scans import Scan, without_views
from iree.jax.compiler.ir import control_flow, ops, stablehlo, table, view_axes
from iree.jax.compiler.ir.table import Trait

_CHEAP = tuple(f"stablehlo.{name}" for name in ("add", "multiply", "negate", "subtract"))


def drop(module: ir.Module) -> None:
    scans = filter(None, map(Scan.of, ops.find(module.operation, control_flow.WHILE)))
    if sum(map(_drop_stacks, scans)):
        dead_code.remove(module)
        ops.run_passes(module, "cse")


def _drop_stacks(scan: Scan) -> bool:
    stacks: dict[ir.Value, ir.Value] = {}
    index = None
    for position, stack in enumerate(scan.loop.results):
        update = scan.stacking(position)
        if (
            update
            and ops.is_used(stack)
            and (index := index or update.operands[2]) == update.operands[2]
        ):
            stacks[without_views(update.operands[1])] = stack
    kept = dict(stacks)
    for value, stack in stacks.items():
        others = {x: y for x, y in kept.items() if x != value and y.type == stack.type}
        readers = ops.users(stack)
        if all(map(_is_read_as_slice, readers)) and _follows(
            value, others, choices.DEEPEST_RESIDUAL
        ):
            del kept[value]
            for reader in readers:
                with ir.InsertionPoint(reader), reader.location:
                    ops.replace(reader, _computed(value, others, reader))
    return len(kept) < len(stacks)


def _is_read_as_slice(reader: ir.Operation) -> bool:
    """Whether only elementwise work needs a slice. A matmul would need it stored again."""

    def is_fused(user: ir.Operation) -> bool:
        if view_axes.keeps_order(user):
            return all(map(is_fused, ops.users(user.result)))
        return user.name in table.named(Trait.ELEMENTWISE)

    return reader.name == "stablehlo.dynamic_slice" and all(map(is_fused, ops.users(reader.result)))


def _follows(value: ir.Value, stacks: Mapping[ir.Value, ir.Value], depth: int) -> bool:
    if value in stacks or ops.splat_value(value) is not None:
        return True
    op = ops.producer(value)
    if not op or not depth or op.name not in _CHEAP or ops.dtype(value).kind != "f":
        return False
    return all(_follows(x, stacks, depth - 1) for x in op.operands)


def _computed(
    value: ir.Value, stacks: Mapping[ir.Value, ir.Value], reader: ir.Operation
) -> ir.Value:
    """Inserts what `reader` would read from a stack of `value`."""
    if value in stacks:
        copy = reader.clone(ip=ir.InsertionPoint.current)
        copy.operands[0] = stacks[value]
        return copy.result
    if (number := ops.splat_value(value)) is not None:
        scalar = stablehlo.splat(ops.reshaped_type(value, []), number)
        return stablehlo.broadcast(scalar, ops.shape(reader.result), [])
    operands = (_computed(x, stacks, reader) for x in value.owner.operands)
    return ops.build(value.owner.name, reader.result.type, *operands)
