"""Traces the expressions of the loop IR into a kernel, on scalars and on vectors."""

import collections
import copy
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from iree.jax.compiler import choices
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.kernels import dtypes, elementwise, shuffles, statements, values
from iree.jax.compiler.kernels.indices import clamped, lane_count
from iree.jax.compiler.kernels.statements import Variable
from iree.jax.compiler.kernels.values import Lanes, Number, Value
from iree.jax.compiler.loops import expressions, indices, nodes, rewriting
from iree.jax.compiler.loops.nodes import (
    Apply,
    Array,
    Axis,
    Clamp,
    Constant,
    Expression,
    Index,
    IndexValue,
    Load,
    Node,
    Quotient,
    Reduce,
    Remainder,
    Total,
)
from iree.jax.compiler.schedule import costs

# The flat memory of each array.
Memory = Mapping[Array, statements.Array]

_INT32, _WORD = np.dtype(np.int32), np.dtype(np.uint32)


class Scope:
    """The values that one block of a kernel has computed. It must store nothing that it loads.

    A scalar may stand for a vector whose lanes are equal. With a `count`, only so many lanes of a
    vector are real, and the others touch no memory.
    """

    def __init__(self, memory: Memory, roots: Sequence[Node]) -> None:
        self.memory, self.known = memory, dict[Node, Any]()
        self.count: Value | None = None
        self._bound: frozenset[Axis] = frozenset()
        self._blocks: dict[tuple[Array, Index], Value] = {}
        self._costly = _costly_choices(roots)

    def nested(self, steps: Mapping[Axis, Number], count: Value | None = None) -> Self:
        """For a block inside this one, in which these axes have values."""
        inner = copy.copy(self)
        inner.known, inner._blocks = dict(self.known), dict(self._blocks)
        inner.known.update(steps.items())
        inner._bound, inner.count = self._bound.union(steps), self.count if count is None else count
        return inner

    def hoist(self, roots: Iterable[Node]) -> None:
        """Computes now, before a loop, all that needs none of the axes that are still to come."""

        def operands(node: Node) -> Sequence[Node]:
            return () if node.axes <= self._bound else node.operands

        for node in list(rewriting.walk(roots, operands, self.known)):
            if node.axes <= self._bound:
                self.value(node)

    def value(self, root: Node) -> Any:
        for node in rewriting.walk([root], self._operands, self.known):
            if node not in self.known:
                self.known[node] = self._compute(node)
        return self.known[root]

    def lanes(self, node: Node) -> int:
        return lane_count(*(self.known.get(axis, 0) for axis in node.axes))

    def mask(self, lanes: int, repeats: int = 1) -> Value | None:
        """The lanes that are real, of a vector in which each of ours takes so many."""
        if self.count is None or lanes == 1:
            return None
        limit = values.convert(self.count * repeats, _INT32)
        found: Value = values.counting(lanes * repeats, _INT32) < limit
        return found

    def _operands(self, node: Node) -> Sequence[Node]:
        if isinstance(node, Load):
            return [_position(node)]
        if node in self._costly:
            shared = [x for _, inputs in self._costly[node] for x in inputs]
            lazy = [choice for choice, _ in self._costly[node]]
            return [*(x for x in node.operands if x not in lazy), *shared]
        return node.starts if isinstance(node, Reduce) else node.operands

    def _compute(self, node: Node) -> Any:
        known = self.known
        match node:
            case Apply(name, dtype, arguments):
                for choice, _ in self._costly.get(node, ()):
                    if choice not in known:
                        known[choice] = self._if_chosen(node, choice)
                function = elementwise.function(name, arguments[0].dtype, dtype)
                assert function
                return function(*map(known.__getitem__, arguments))
            case Index(terms, constant):
                return sum((known[x] if n == 1 else known[x] * n for x, n in terms), 0) + constant
            case Load():
                return self._load(node)
            case Constant():
                return values.constant(number := expressions.value_of(node), number.dtype)
            case IndexValue(dtype, index):
                return _number(known[index], dtype)
            case Clamp(value, limit):
                return clamped(known[value], limit)
            case Quotient() | Remainder():
                return _divided(node, known[node.index])
            case Total(reduce, number):
                return known[reduce][number]
        raise NotImplementedError(type(node).__name__)

    def _if_chosen(self, select: Apply, choice: Expression) -> Number:
        """A costly choice is computed only if some lane takes it. It has no other use."""
        truth = self.known[select.arguments[0]]
        truth = truth if choice is select.arguments[1] else ~truth
        with statements.scope():
            result = Variable(
                values.filled(0, dtypes.computed_as(choice.dtype), self.lanes(choice))
            )
            with statements.when(shuffles.across(truth, operator.or_)):
                result.value = self.nested({}).value(choice)
        return result.value

    def _load(self, load: Load) -> Value:
        position = _position(load)
        memory, place = self.memory[load.array], self.known[position]
        stride, lanes = getattr(place, "step", 0), lane_count(place)
        if not _lies_in_blocks(load.array, position, stride):
            return memory.load(place, self.mask(lanes))
        # The loads of the other columns of a narrow matrix share these vectors.
        column = position.constant % stride
        if (key := (load.array, indices.shifted(position, -column))) not in self._blocks:
            block = Lanes(place.start - column, lanes * stride)
            self._blocks[key] = memory.load(block, self.mask(lanes, stride))
        return shuffles.shuffled(self._blocks[key], range(column, lanes * stride, stride))


def _position(load: Load) -> Index:
    return load.index[0] if len(load.index) == 1 else indices.ravel(load.index, load.array.shape)


def _lies_in_blocks(array: Array, position: Index, stride: Any) -> bool:
    """Whether a strided vector has the same element of each of some adjacent, whole blocks."""
    if not isinstance(stride, int) or not 1 < stride <= choices.SHORT_AXIS:
        return False
    sizes = array.size, *(factor for _, factor in position.terms)
    is_whole = all(polynomials.exact_quotient(x, stride) is not None for x in sizes)
    return is_whole and isinstance(position.constant, int)


def _number(step: Number, dtype: np.dtype[Any]) -> Any:
    if not isinstance(step, Lanes):
        return values.convert(values.constant(step), dtype)
    start, stride = (values.convert(values.constant(x), dtype) for x in (step.start, step.step))
    return start + stride * values.counting(step.lanes, dtype)


def _divided(node: Quotient | Remainder, x: Number) -> Number:
    divisor = node.divisor
    divide = operator.mod if isinstance(node, Remainder) else operator.floordiv
    if isinstance(x, int) and isinstance(divisor, int):
        return divide(x, divisor)
    if isinstance(x, Lanes) and isinstance(x.step, int) and x.step == 1:
        aligned = math.gcd(x.alignment, polynomials.divisor(divisor))
        if x.lanes <= aligned:
            first = _divided(node, x.start)
            return Lanes(first, x.lanes, aligned) if isinstance(node, Remainder) else first
    x, by = values.constant(values.listed(x)), values.constant(divisor)
    if x.lanes > 1 and nodes.fits(node.index.bounds, _INT32):
        # No CPU multiplies vectors of 64 bits widely enough to divide them by a constant.
        return values.as_index(divide(values.convert(x, _WORD), values.convert(by, _WORD)))
    return divide(x, by)


def _costly_choices(roots: Sequence[Node]) -> dict[Node, list[tuple[Expression, list[Node]]]]:
    """For a select, each choice that much work serves alone, with what that work reads."""
    everything = list(rewriting.walk(roots))
    uses = collections.Counter([*roots, *(x for node in everything for x in node.operands)])
    found: dict[Node, list[tuple[Expression, list[Node]]]] = {}
    for select in (x for x in everything if isinstance(x, Apply) and x.name == "select"):
        for choice in select.arguments[1:]:
            seen, pending, work = collections.Counter[Node]([choice]), list[Node]([choice]), 0
            while pending:
                node = pending.pop()
                if isinstance(node, Apply) and node not in found and seen[node] == uses[node]:
                    del seen[node]
                    seen.update(node.operands)
                    pending += dict.fromkeys(node.operands)
                    work += costs.instructions(node)
            if work >= choices.COSTLY_CHOICE and nodes.COMBINING not in select.axes:
                found.setdefault(select, []).append((choice, list(seen)))
    return found
