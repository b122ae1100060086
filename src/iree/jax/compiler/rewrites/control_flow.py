"""Takes values that a loop or a branch only passes through out of it.

JAX threads every constant and every ref that a loop reads through the loop. IREE would copy
them, and a weight would no longer be known as one.
"""

from iree.compiler import ir

from iree.jax.compiler import ops

WHILE = "stablehlo.while"
BRANCHES = ("stablehlo.case", "stablehlo.if")


def forward_unchanged_values(module: ir.Module) -> None:
    for op in ops.find(module.operation, WHILE, *BRANCHES):
        unchanged = _unchanged_in_loop(op) if op.name == WHILE else _unchanged_in_branches(op)
        if unchanged:
            _remove_results(op, unchanged)


def _unchanged_in_loop(loop: ir.Operation) -> dict[int, ir.Value]:
    body = loop.regions[1]
    turn = zip(body.blocks[0].arguments, ops.terminator(body).operands, strict=True)
    return {i: loop.operands[i] for i, (before, after) in enumerate(turn) if before == after}


def _unchanged_in_branches(branch: ir.Operation) -> dict[int, ir.Value]:
    if len(branch.regions) < 2:
        return {}
    yielded = zip(*(ops.terminator(region).operands for region in branch.regions), strict=True)
    return {i: values[0] for i, values in enumerate(yielded) if len(set(values)) == 1}


def _remove_results(op: ir.Operation, replacements: dict[int, ir.Value]) -> None:
    is_loop = op.name == WHILE
    kept = [i for i in range(len(op.results)) if i not in replacements]
    operands = [op.operands[i] for i in kept] if is_loop else list(op.operands)
    with ir.InsertionPoint(op), op.location:
        types = [op.results[i].type for i in kept]
        slimmer = ir.Operation.create(op.name, types, operands, regions=len(op.regions))
    for index, region in enumerate(op.regions):
        block = region.blocks[0]
        if not (is_loop and index == 0):
            end = ops.terminator(region)
            yielded = [end.operands[i] for i in kept]
            ir.Operation.create(end.name, [], yielded, loc=end.location, ip=ir.InsertionPoint(end))
            end.erase()
        if is_loop:
            for i in sorted(replacements, reverse=True):
                block.arguments[i].replace_all_uses_with(replacements[i])
                block.erase_argument(i)
        block.append_to(slimmer.regions[index])
    values = replacements | dict(zip(kept, slimmer.results, strict=True))
    ops.replace(op, *(values[i] for i in range(len(values))))
