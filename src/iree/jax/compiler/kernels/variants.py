"""Code for each width of vectors, in kernels that lowering writes before the target is known."""

import json
from collections.abc import Iterator

from iree.compiler import ir

from iree.jax.compiler.kernels import builder, calls, nodes, statements, values
from iree.jax.compiler.kernels.nodes import Statement
from iree.jax.compiler.machines import Machine

# The bytes of a vector: none without a CPU, AVX's or two of NEON's, and AVX-512's.
SCALAR, NARROW, WIDE = 0, 32, 64
_VARIANTS = {f"vectors_of_{width}_bytes": width for width in (SCALAR, NARROW, WIDE)}


def vector_bytes() -> Iterator[int]:
    """Traces the loop's body for each width of vectors. Only one of them is compiled."""
    for name, width in _VARIANTS.items():
        with statements.when(values.constant(width == SCALAR, values.BOOL)):
            yield width
        written = builder.current().statements
        written[-1] = written[-1]._replace(detail=name)


def choose(module: ir.Module, machine: Machine | None) -> None:
    """Keeps the machine's variant in each kernel that a call brings."""
    width = SCALAR
    if machine and machine.tiles:
        width = WIDE if 4 * machine.tiles.lanes >= WIDE else NARROW
    for call in calls.find(module.operation):
        text = call.attributes[calls.SERIALIZED].value
        if any(json.dumps(name) in text for name in _VARIANTS):
            kernel = nodes.deserialize(text)
            kernel = kernel._replace(body=tuple(_chosen(x, width) for x in kernel.body))
            call.attributes[calls.SERIALIZED] = ir.StringAttr.get(nodes.serialize(kernel))


def _chosen(statement: Statement, width: int) -> Statement:
    blocks = statement.blocks
    if statement.detail in _VARIANTS:
        (body, nothing), own = blocks, _VARIANTS[str(statement.detail)]
        kept = body if own == width else nothing
        # The condition is true for scalars and false for vectors, so that block is the one to run.
        blocks = (kept, nothing) if own == SCALAR else (nothing, kept)
    inner = (x._replace(statements=tuple(_chosen(y, width) for y in x.statements)) for x in blocks)
    return statement._replace(blocks=tuple(inner)) if blocks else statement
