"""Counts a loop's iterations, and changes which values a loop or a branch passes on."""

from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler.ir import ops, polynomials, size_math
from iree.jax.compiler.ir.polynomials import Polynomial, Size

WHILE = "stablehlo.while"
BRANCHES = ("stablehlo.case", "stablehlo.if")
# An attribute of the `reduce` in a batched loop's test, which `graph/batched_loops.py` describes.
ANY_ACTIVE = "iree_jax.any_active"
_ITERATIONS = "iree_jax.iterations"


def iterations(loop: ir.Operation) -> Size | None:
    """How often a loop runs that counts by ones between two known sizes, as a scan does."""
    test, body = (region.blocks[0] for region in loop.regions)
    less = ops.producer(ops.terminator(loop.regions[0]).operands[0])
    if not less or less.name != "stablehlo.compare" or less.operands[0].owner != test:
        return None
    index = ir.BlockArgument(less.operands[0]).arg_number
    step = ops.producer(ops.terminator(loop.regions[1]).operands[index])
    if (
        ops.dtype(less.operands[0]).kind != "i"
        or "LT" not in str(less.attributes["comparison_direction"])
        or not (step and step.name == "stablehlo.add" and step.operands[0] == body.arguments[index])
    ):
        return None
    bounds = loop.operands[index], less.operands[1], step.operands[1]
    start, stop, stride = map(size_math.known, bounds)
    if stride != 1 or not (
        isinstance(start, int | Polynomial) and isinstance(stop, int | Polynomial)
    ):
        return None
    return polynomials.apply("max", stop - start, 0)


def record_iterations(loop: ir.Operation) -> None:
    """Notes `iterations`, which cannot be seen once the loop's counting is in a kernel."""
    if (count := iterations(loop)) is not None:
        loop.attributes[_ITERATIONS] = ir.StringAttr.get(polynomials.spell([count]))


def recorded_iterations(loop: ir.Operation) -> Size | None:
    text = loop.attributes.get(_ITERATIONS)
    return None if text is None else polynomials.read(text.value)[0]


def forward_unchanged_values(root: ir.Operation) -> None:
    """Takes out the values that only pass through.

    JAX threads every constant and every ref that a loop reads through the loop. IREE would copy
    them, and a weight would no longer be known as one.
    """
    for op in ops.find(root, WHILE, *BRANCHES):
        forward_unchanged(op)


def forward_unchanged(op: ir.Operation) -> ir.Operation | None:
    """Does that for one loop or branch, and returns what replaces it if anything does."""
    unchanged = _unchanged_in_loop(op) if op.name == WHILE else _unchanged_in_branches(op)
    return remove_results(op, unchanged) if unchanged else None


def inline(op: ir.Operation, region: ir.Region) -> list[ir.Operation]:
    """Replaces a branch by one arm, or a loop by one iteration, and returns those operations."""
    block = region.blocks[0]
    for argument, value in zip(block.arguments, op.operands, strict=False):
        argument.replace_all_uses_with(value)
    *steps, end = (step.operation for step in block.operations)
    for step in steps:
        step.move_before(op)
    ops.replace(op, *end.operands)
    return steps


def add_result(op: ir.Operation, values: Sequence[ir.Value]) -> ir.Operation:
    """Replaces a branch by one that also returns a value for each arm.

    For a loop, whose blocks have their new argument already, `values` are the first and the next.
    """
    is_loop = op.name == WHILE
    operands = [*op.operands, values[0]] if is_loop else list(op.operands)
    with ir.InsertionPoint(op), op.location:
        types = [*op.results.types, values[0].type]
        wider = _like(op, types, operands)
    for index, region in enumerate(op.regions):
        if not (is_loop and index == 0):
            _return(region, [*ops.terminator(region).operands, values[index]])
        region.blocks[0].append_to(wider.regions[index])
    ops.replace(op, *wider.results[:-1])
    return wider


def rotate(loop: ir.Operation) -> None:
    """Evaluates a loop's test before the loop and at the end of its body, and carries the truth."""
    end = ops.terminator(loop.regions[1])
    truths = [_test_before(loop, user) for user in (loop, end)]
    test, body = (region.blocks[0] for region in loop.regions)
    carried, _ = (block.add_argument(truths[0].type, loop.location) for block in (test, body))
    _return(loop.regions[0], [carried])
    for op in reversed(list(test.operations)[:-1]):
        op.erase()
    add_result(loop, truths)


def _test_before(loop: ir.Operation, user: ir.Operation) -> ir.Value:
    """Inserts a copy of a loop's test, on the operands of `user`."""
    copy = loop.clone(ip=ir.InsertionPoint(loop))
    test = copy.regions[0].blocks[0]
    for argument, value in zip(test.arguments, user.operands, strict=True):
        argument.replace_all_uses_with(value)
    *steps, end = (op.operation for op in test.operations)
    for step in steps:
        step.move_before(user)
    truth = end.operands[0]
    copy.erase()
    return truth


def _like(op: ir.Operation, types: Sequence[ir.Type], operands: list[ir.Value]) -> ir.Operation:
    """Inserts a loop or a branch with empty regions."""
    kept = {name: op.attributes[name] for name in [_ITERATIONS] if name in op.attributes}
    return ir.Operation.create(op.name, types, operands, kept, regions=len(op.regions))


def _return(region: ir.Region, values: Sequence[ir.Value]) -> None:
    end = ops.terminator(region)
    ir.Operation.create(end.name, [], list(values), loc=end.location, ip=ir.InsertionPoint(end))
    end.erase()


def _unchanged_in_loop(loop: ir.Operation) -> dict[int, ir.Value]:
    body = loop.regions[1]
    stages = loop.operands, body.blocks[0].arguments, ops.terminator(body).operands
    return {
        i: first
        for i, (first, before, after) in enumerate(zip(*stages, strict=True))
        if after in (first, before)
    }


def _unchanged_in_branches(branch: ir.Operation) -> dict[int, ir.Value]:
    if len(branch.regions) < 2:
        return {}
    yielded = zip(*(ops.terminator(region).operands for region in branch.regions), strict=True)
    return {i: values[0] for i, values in enumerate(yielded) if len(set(values)) == 1}


def remove_results(op: ir.Operation, replacements: dict[int, ir.Value]) -> ir.Operation:
    """Rebuilds a loop or a branch without some results. Their users get the replacements."""
    is_loop = op.name == WHILE
    kept = [i for i in range(len(op.results)) if i not in replacements]
    operands = [op.operands[i] for i in kept] if is_loop else list(op.operands)
    with ir.InsertionPoint(op), op.location:
        types = [op.results[i].type for i in kept]
        slimmer = _like(op, types, operands)
    for index, region in enumerate(op.regions):
        block = region.blocks[0]
        if not (is_loop and index == 0):
            _return(region, [ops.terminator(region).operands[i] for i in kept])
        if is_loop:
            for i in sorted(replacements, reverse=True):
                block.arguments[i].replace_all_uses_with(replacements[i])
                block.erase_argument(i)
        block.append_to(slimmer.regions[index])
    values = replacements | dict(zip(kept, slimmer.results, strict=True))
    ops.replace(op, *(values[i] for i in range(len(values))))
    return slimmer
