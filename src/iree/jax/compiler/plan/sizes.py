"""A plan's sizes, which all follow from the shapes of a procedure's arguments."""

import functools
from collections.abc import Callable
from typing import Any

from iree.compiler import ir

from iree.jax.compiler.ir import ops, polynomials, size_math
from iree.jax.compiler.ir.polynomials import Atom, Polynomial, Size
from iree.jax.compiler.plan.steps import Procedure
from iree.jax.format.arrays import ALIGNMENT

_DIMENSION = "@"
_OPERATIONS = {f"arith.{theirs}": ours for ours, theirs in size_math.OPERATIONS.items()}
_PREDICATES = {number: name for name, number in size_math.PREDICATES.items()}


def dimension(argument: int, axis: int) -> Polynomial:
    return polynomials.variable(f"{_DIMENSION}{argument}.{axis}")


def aligned(nbytes: Size, alignment: int = ALIGNMENT) -> Size:
    """A size rounded up to a multiple of the alignment, and to at least 0.

    A size in a branch that is not taken may be negative.
    """
    return polynomials.ceil_divide(polynomials.apply("max", nbytes, 0), alignment) * alignment


class Evaluator:
    """Computes each size of a procedure once, in a writer's own terms.

    `dimension_of` gives the size of an argument's axis. `apply` does one of
    `polynomials.ON_INTEGERS`, wrapping in 64 bits, on numbers or on what these two return.
    """

    def __init__(
        self,
        procedure: Procedure,
        dimension_of: Callable[[int, int], Any],
        apply: Callable[[str, Any, Any], Any],
    ) -> None:
        self._variables, self._dimension_of = procedure.variables, dimension_of
        self._apply = functools.cache(functools.partial(_simplified, apply))
        self.size: Callable[[Size | Atom], Any] = functools.cache(self._size)

    def _size(self, size: Size | Atom) -> Any:
        if isinstance(size, Polynomial):
            return size.evaluate(self.size, self._apply)
        if not isinstance(size, Atom):
            return size
        if size.definition:
            name, a, b = size.definition
            return self._apply(name, self.size(a), self.size(b))
        if size.name in self._variables:
            return self.size(self._variables[size.name])
        return self._dimension_of(*map(int, size.name.removeprefix(_DIMENSION).split(".")))


def _simplified(apply: Callable[[str, Any, Any], Any], name: str, a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        return polynomials.apply(name, a, b)
    return b if isinstance(a, int) and (name, a) in (("add", 0), ("mul", 1)) else apply(name, a, b)


class HostArithmetic:
    """Reads the scalar operations with which a function checks the sizes of its arguments."""

    def __init__(self) -> None:
        self._found: dict[ir.Value, Size] = {}

    def size(self, value: ir.Value) -> Size:
        for x in ops.operands_first(value, _scalar_operands, self._found):
            op = x.owner.operation
            self._found[x] = _result(op, *map(self._found.__getitem__, _scalar_operands(x)))
        return self._found[value]


def _scalar_operands(value: ir.Value) -> list[ir.Value]:
    return [x for x in value.owner.operands if not isinstance(x.type, ir.RankedTensorType)]


def _result(op: ir.Operation, *operands: Size) -> Size:
    if op.name in _OPERATIONS:
        return _unsimplified(_OPERATIONS[op.name], *operands)
    match op.name:
        case "arith.constant":
            return int(op.attributes["value"].value)
        case "arith.cmpi":
            return _unsimplified(_PREDICATES[op.attributes["predicate"].value], *operands)
        case "arith.select":
            truth, then, otherwise = operands
            return otherwise + truth * (then - otherwise)
        case "arith.trunci":
            return _unsimplified("wrap", operands[0], op.result.type.width)
        case "arith.extsi" | "arith.index_cast" | "util.optimization_barrier":
            return operands[0]
        case "tensor.dim":
            array = op.operands[0]
            while cast := ops.producer(array):
                array = cast.operands[0]
            return dimension(ir.BlockArgument(array).arg_number, *operands)
        case ops.SIZES:
            return ops.sizes_in(op)[0]
    raise NotImplementedError(f"a size comes from {op.name}")


def _unsimplified(name: str, a: Size, b: Size) -> Size:
    """Applies an operation to sizes, without simplifying it unless both are numbers.

    A check for overflow, such as `a * b // b == a`, would not survive algebra.
    """
    is_known = isinstance(a, int) and isinstance(b, int)
    return polynomials.apply(name, a, b) if is_known else polynomials.opaque(name, a, b)
