"""Reads StableHLO's reductions."""

from typing import NamedTuple

from iree.compiler import ir

from iree.jax.compiler.ir import ops


class Reduction(NamedTuple):
    along: list[int]
    combiner: str
    start: float


def read(op: ir.Operation) -> Reduction | None:
    """What a reduction does, if any of its parts may begin with its start."""
    if op.name != "stablehlo.reduce" or len(op.results) != 1:
        return None
    names = "add", "maximum", "minimum", "and", "or"
    name, start = (
        next((x for x in names if combines_with(op, x)), None),
        ops.splat_value(op.operands[1]),
    )
    if name is None or start is None or (name == "add" and start != 0):
        return None
    return Reduction(list(op.attributes["dimensions"]), name, start)


def combines_with(reduce: ir.Operation, name: str) -> bool:
    """Whether a reduction's body is StableHLO's one operation of that name."""
    body = reduce.regions[0].blocks[0]
    *steps, end = (step.operation for step in body.operations)
    is_named = [step.name for step in steps] == [f"stablehlo.{name}"]
    return (
        is_named
        and {*steps[0].operands} == {*body.arguments}
        and end.operands[0] == steps[0].result
    )
