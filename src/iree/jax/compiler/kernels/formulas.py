"""Long formulas, which are traced once and take one statement at each use.

The printer inlines such a statement, or prints the formula once as a function and calls that.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from iree.jax.compiler.kernels import builder, statements, values
from iree.jax.compiler.kernels.nodes import Block, Statement
from iree.jax.compiler.kernels.statements import Variable
from iree.jax.compiler.kernels.values import BOOL, Value

# A formula's name, and the dtype and the lanes of each operand.
Key = tuple[str, tuple[tuple[str, int], ...]]
# The opcodes of a use. Its `detail` is the formula's name. A rare one is best kept out of line.
USUAL, RARE = "formula", "rare_formula"

_BY_NAME: dict[str, Callable[..., Any]] = {}


class Formula:
    """A function from values to a value or a tuple of them. It must read nothing else."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = function.__name__
        assert _BY_NAME.setdefault(self._name, function) is function, "Names must differ."

    def __call__(self, *operands: Value) -> Any:
        results = self._use(USUAL, operands)
        return results if len(results) > 1 else results[0]

    def where(self, is_needed: Value, usual: Sequence[Value], *operands: Value) -> list[Value]:
        """Its results in the lanes that need them, which are rare, and `usual` in the others."""
        with statements.scope():
            results = list(map(Variable, usual))
            is_any = values.define("any_lane", [is_needed], BOOL) if is_needed.lanes > 1 else None
            with statements.when(is_needed if is_any is None else is_any):
                for result, found in zip(results, self._use(RARE, operands), strict=True):
                    result.value = values.where(is_needed, found, result.value)
        return [result.value for result in results]

    def _use(self, opcode: str, operands: Sequence[Value]) -> list[Value]:
        kernel, lanes = builder.current(), max(x.lanes for x in operands)
        given = tuple(values.filled(x, x.dtype, lanes).var for x in operands)
        use = Statement(opcode, (), given, detail=self._name)
        results = tuple(kernel.new_var(x.dtype, x.lanes) for x in body(key(use)).results)
        kernel.statements.append(use._replace(results=results))
        return [Value(x, np.dtype(x.dtype)) for x in results]


def key(use: Statement) -> Key:
    return str(use.detail), tuple((x.dtype, x.lanes) for x in use.operands)


@functools.cache
def body(key: Key) -> Block:
    return trace(_BY_NAME[key[0]], key[1])


def trace(function: Callable[..., Any], types: Sequence[tuple[str, int]]) -> Block:
    """What a function does to operands with these dtypes and lanes."""
    with builder.building() as traced:
        given = [Value(traced.new_var(dtype, lanes), np.dtype(dtype)) for dtype, lanes in types]
        found = function(*given)
    kernel, results = traced.finish(""), [found] if isinstance(found, Value) else found
    arguments = tuple(x.var for x in given)
    return Block(arguments, (*kernel.prologue, *kernel.body), tuple(x.var for x in results))


def lane_by_lane(function: Callable[..., Sequence[Value]], *operands: Value) -> Sequence[Value]:
    """Applies a function of scalars in a loop, whose code is short however wide the vectors are."""
    if (lanes := operands[0].lanes) == 1:
        return function(*operands)
    types = trace(function, [(x.var.dtype, 1) for x in operands]).results
    with statements.scope():
        results = [Variable(values.filled(0, np.dtype(x.dtype), lanes)) for x in types]
        with statements.loop(0, lanes) as lane:
            found = function(*(values.define("lane", [x, lane], x.dtype) for x in operands))
            for result, x in zip(results, found, strict=True):
                result.value = values.define("with_lane", [x, result.value, lane], x.dtype, lanes)
    return [result.value for result in results]
