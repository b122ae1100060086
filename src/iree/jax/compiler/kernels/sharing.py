"""Decides which formulas and called kernels are printed once, as functions, and not inlined."""

import collections
import functools
from collections.abc import Iterable, Iterator, Sequence

from iree.jax.compiler import choices
from iree.jax.compiler.kernels import formulas
from iree.jax.compiler.kernels.nodes import Kernel, Statement

Callee = Kernel | formulas.Key

_FREE = ("bitcast", "broadcast", "constant")


def callee(statement: Statement) -> Callee | None:
    if statement.opcode in (formulas.USUAL, formulas.RARE):
        return formulas.key(statement)
    return statement.detail if isinstance(statement.detail, Kernel) else None


def shared(statements: Sequence[Statement]) -> set[Callee]:
    """The callees of these statements that are printed as functions."""
    uses = [x for x in _nested(statements) if callee(x)]
    # The printer computes a formula of the same operands once.
    distinct = {(x.detail, x.operands): x for x in uses if x.opcode == formulas.USUAL}
    calls = [x for x in uses if isinstance(x.detail, Kernel)]
    counts = collections.Counter(map(callee, (*distinct.values(), *calls)))
    many = {
        x
        for x, count in counts.items()
        if x and (count - 1) * _length_of(x) > choices.MOST_INLINED_STATEMENTS
    }
    return many | {formulas.key(x) for x in uses if x.opcode == formulas.RARE}


def length(statements: Sequence[Statement]) -> int:
    """About how many instructions the statements come to, with the callees that are inlined."""
    functions = shared(statements)
    return sum(
        _length_of(found) if (found := callee(x)) and found not in functions else 1
        for x in _nested(statements)
        if x.opcode not in _FREE
    )


@functools.lru_cache(maxsize=256)
def _length_of(called: Callee) -> int:
    return length(called.body if isinstance(called, Kernel) else formulas.body(called).statements)


def _nested(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        for block in statement.blocks:
            yield from _nested(block.statements)
