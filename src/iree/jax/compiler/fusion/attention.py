"""The pattern of attention: a matmul, work on its scores, a softmax, and a second matmul."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import choices, estimates
from iree.jax.compiler.fusion import storage
from iree.jax.compiler.fusion.partitioner import Declined, Pattern
from iree.jax.compiler.fusion.regions import Region
from iree.jax.compiler.fusion.softmax import Softmax, find_softmax
from iree.jax.compiler.ir import (
    contractions,
    fingerprints,
    ops,
    polynomials,
    shapes,
    stablehlo,
    table,
    view_axes,
)
from iree.jax.compiler.ir.control_flow import WHILE
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import calls
from iree.jax.compiler.kernels.indices import Index
from iree.jax.compiler.kernels.values import Value
from iree.jax.compiler.loops import support
from iree.jax.compiler.schedule import costs, formulas
from iree.jax.compiler.schedule.formulas import Formulas
from iree.jax.compiler.templates import attention_kernel, views
from iree.jax.compiler.templates.attention_kernel import Mask, Memory, Plan, Strides
from iree.jax.compiler.templates.attention_scores import AcrossKeys, AcrossQueries
from iree.jax.compiler.templates.packing import FLOATS
from iree.jax.compiler.templates.views import View

_DOT, _TRANSPOSE = "stablehlo.dot_general", "stablehlo.transpose"


@dataclass(frozen=True)
class _Attention:
    """One attention that was found, with the views of its queries, keys and values.

    `order` has the axes of `scores` as the plan lists them. `given` has the other arrays that the
    kernel loads.
    """

    plan: Plan
    views: tuple[View, View, View]
    product: ir.Value
    scores: ir.Value
    order: tuple[int, ...]
    given: Sequence[ir.Value]
    result: ir.Value


class Attention(Pattern):
    """Runs attention as one kernel, whose memory grows linearly with the number of keys."""

    declined = "does not run its attention as one kernel"

    def seeds(self) -> list[ir.Operation]:
        return ops.find(self.unit.module.operation, _DOT)

    def grow(self, seed: ir.Operation) -> Region | None:
        for side, weights in enumerate(seed.operands):
            softmax = None if support.unsupported(*seed.operands) else find_softmax(weights)
            if softmax and (found := _product_behind(softmax.scores, softmax.reduced)):
                if is_in_short_loop(seed):
                    return None
                self._attention = self._read(seed, side, softmax, *found)
                return Region([seed])
        return None

    def emit(self, region: Region) -> list[ir.Operation]:
        found = self._attention
        plan, result = found.plan, found.result
        given = [*(view.base for view in found.views), *found.given]

        def write() -> None:
            flat = [views.bind_flat(view.base) for view in found.views]
            stored = Formulas(found.given, found.product)
            placed = (views.at_start(*pair, stored) for pair in zip(flat, found.views, strict=True))
            query, key, value = placed
            memory = Memory(query, key, value, views.bind_flat(result))
            scoring = _Scoring(found, stored)
            writer = AcrossKeys if plan.has_few_queries else AcrossQueries
            writer(plan, memory, scoring.score).write(scoring.mask())

        starts = (choice.start for view in found.views for choice in view.choices)
        work = fingerprints.of([found.scores, *starts], [found.product, *found.given])
        placements = (view.placement for view in found.views)
        traced, _ = self.unit.kernels.trace(
            write, plan, work, found.order, result.type, *placements
        )
        with ir.InsertionPoint(region.operations[0]):
            label = calls.label("attention", [plan.query_count, plan.keys.size, plan.depth.size])
            call = self.unit.kernels.call(traced, label, given, [result.type], plan.workgroups)
        pairs = ops.size(found.scores)
        estimates.record(
            call, estimates.of_matmul(pairs * (plan.depth.size + plan.columns.size), 4 * pairs)
        )
        result.replace_all_uses_with(call.result)
        return [call]

    def _read(
        self,
        second: ir.Operation,
        side: int,
        softmax: Softmax,
        product: ir.Value,
        places: list[int],
    ) -> _Attention:
        """Describes the attention that ends in the matmul `second`, or raises `Declined`.

        `places` has, for each long axis of the scores, the axis of `product` that it comes from.
        """
        first, shape = product.owner.operation, ops.shape(softmax.scores)
        long = shapes.long_axes(shape)
        dtype = ops.dtype(softmax.scores)
        if ops.dtype(product) != np.float32 or dtype.name not in FLOATS:
            raise Declined(f"it is computed in {dtype.name}")
        sides = [_in_result(first, i) for i in (0, 1)]
        behind = [{a: x[p] for a, p in zip(long, places, strict=True) if p in x} for x in sides]
        of_keys = int(softmax.axis in behind[1])
        queries, keys = behind[1 - of_keys], behind[of_keys]
        ours, theirs = (contractions.axes(second, i) for i in (side, 1 - side))
        of_values = dict(zip(ours.batch + ours.depth, theirs.batch + theirs.depth, strict=True))
        operands = first.operands[1 - of_keys], first.operands[of_keys], second.operands[1 - side]
        query, key, value = map(views.of, operands)
        depths = (contractions.axes(first, i).depth for i in (1 - of_keys, of_keys))
        depth = list(zip(*depths, strict=True))
        columns = [axis for axis in theirs.free if value.axes[axis].size != 1]
        if (
            softmax.axis in queries
            or ours.depth != [softmax.axis]
            or len(depth) * len(columns) != 1
        ):
            raise Declined("its axes are not those of attention")
        sizes = query.axes[depth[0][0]].size, value.axes[columns[0]].size
        if not all(isinstance(n, int) and n <= attention_kernel.LONGEST_HEAD for n in sizes):
            raise Declined(f"its heads are dynamic, or longer than {attention_kernel.LONGEST_HEAD}")
        result, steps = _as_transposed(second.result)
        outputs = [
            {a: steps[p] for p, a in _in_result(second, i).items()} for i in (side, 1 - side)
        ]

        def strides(axis: int) -> Strides:
            pairs = (query, queries), (key, keys), (value, of_values)
            found = (view.axes[axes[axis]].stride if axis in axes else 0 for view, axes in pairs)
            return Strides(shape[axis], *found, outputs[0].get(axis, 0))  # type: ignore[call-arg]

        batch = [a for a in long if a != softmax.axis and (a in keys or a in of_values)]
        rest = [a for a in long if a != softmax.axis and a not in batch]
        plan = Plan(
            self.tiles,
            tuple(map(strides, batch)),
            tuple(map(strides, rest)),
            strides(softmax.axis),
            Strides(sizes[0], query.axes[depth[0][0]].stride, key.axes[depth[0][1]].stride),
            Strides(sizes[1], 0, 0, value.axes[columns[0]].stride, outputs[1][columns[0]]),
            dtype,
            softmax.weight_dtype,
        )
        if plan.has_few_queries and polynomials.typical(plan.keys.size) < choices.FEWEST_KEYS:
            raise Declined("it has few queries and few keys")
        if plan.has_few_queries and (plan.depth.key, plan.columns.value) != (1, 1):
            raise Declined("it has few queries, and its keys or values are not adjacent in memory")
        starts = [choice.start for view in (query, key, value) for choice in view.choices]
        given = [*formulas.sources(starts), *self._inputs(softmax.scores, product, plan.keys.size)]
        order = *batch, *rest, softmax.axis
        return _Attention(
            plan,
            (query, key, value),
            product,
            softmax.scores,
            order,
            list(dict.fromkeys(given)),
            result,
        )

    def _inputs(self, scores: ir.Value, product: ir.Value, keys: ops.Size) -> list[ir.Value]:
        """The arrays that the kernel loads to turn the product into the scores.

        No array with an element for each pair of query and key is made only to be loaded.
        """
        steps: dict[ir.Value, None] = {}
        for value in ops.operands_first(scores, lambda x: _operands_of_step(x, product), steps):
            steps[value] = None
        operations = [x.owner.operation for x in steps if _is_step(x, product)]
        if (
            sum(op.name in table.named(Trait.ELEMENTWISE) for op in operations)
            > choices.MOST_SCORE_OPERATIONS
        ):
            raise Declined("its scores take too many operations")
        # With one query in all, the scores themselves have only an element for each key.
        largest = min(polynomials.typical(keys), polynomials.typical(ops.size(scores)) - 1)
        return [x for x in storage.inputs(operations, scores, largest) if x != product]


@dataclass(frozen=True)
class _Scoring:
    attention: _Attention
    given: Formulas

    def score(self, index: Index, product: Value) -> Value:
        return self._read(self.attention.scores, index, product)

    def mask(self) -> Mask | None:
        """The scores' mask, if their last step chooses between a score and a constant."""
        op = self.attention.scores.owner.operation
        if op.name != "stablehlo.select" or not op.operands[0].type.rank:
            return None
        truth, *arms = op.operands
        hidden = next(filter(ops.is_splat, arms), None)
        if hidden is None or _product_behind(truth, self.attention.scores):
            return None
        return Mask(
            lambda index: self._read(truth, index) == (hidden == arms[1]),
            self._read(hidden, (0,) * len(self.attention.order)),
        )

    def _read(self, array: ir.Value, index: Index, product: Value | None = None) -> Value:
        places = dict(zip(self.attention.order, index, strict=True))
        whole = tuple(places.get(axis, 0) for axis in range(array.type.rank))
        return self.given.read(array, whole, own=product)


def is_in_short_loop(op: ir.Operation) -> bool:
    """Whether a loop around it is better fused whole, which a kernel inside it would prevent."""
    loops = (x for x in ops.holders(op).values() if x.name == WHILE)
    return any(costs.is_under(estimates.of(x), choices.SHORTEST_ATTENTION_LOOP) for x in loops)


def _in_result(dot: ir.Operation, side: int) -> dict[int, int]:
    """Maps each axis of a matmul's result that one operand has to that operand's axis."""
    left, own = contractions.axes(dot, 0), contractions.axes(dot, side)
    first = len(own.batch) + side * len(left.free)
    return dict(enumerate(own.batch)) | dict(enumerate(own.free, first))


def _as_transposed(value: ir.Value) -> tuple[ir.Value, list[Any]]:
    """The array that `value` is at last transposed to, and the stride there of each of its axes."""
    _transpose_before_converting(value)
    match ops.users(value):
        case [user] if user.name == _TRANSPOSE and user.block == ops.home(value):
            last, steps = _as_transposed(user.result)
            return last, [steps[axis] for axis in np.argsort(list(user.attributes["permutation"]))]
    return value, list(shapes.row_major(ops.shape(value)))


def _transpose_before_converting(value: ir.Value) -> None:
    match ops.users(value):
        case [convert] if convert.name == "stablehlo.convert":
            match ops.users(convert.result):
                case [user] if user.name == _TRANSPOSE and user.block == convert.block:
                    with ir.InsertionPoint(user), user.location:
                        moved = stablehlo.transpose(value, list(user.attributes["permutation"]))
                        ops.replace(user, ops.build(convert.name, user.result.type, moved))
                    convert.erase()


def _product_behind(
    scores: ir.Value, reduced: ir.Value, depth: int = 0
) -> tuple[ir.Value, list[int]] | None:
    """The matmul's result that the scores come from, if only the softmax uses it.

    With it comes, for each long axis of the scores, the axis of that result.
    """
    op, long = ops.producer(scores), shapes.long_axes(ops.shape(scores))
    if (
        op is None
        or depth > choices.LONGEST_SCORE_CHAIN
        or len(ops.users(scores)) != 1 + (scores == reduced)
    ):
        return None
    if op.name == _DOT:
        return None if support.unsupported(*op.operands) else (scores, long)
    if not support.against_elementwise(op):
        found = (_product_behind(x, reduced, depth + 1) for x in op.operands if x.type.rank)
        return next(filter(None, found), None)
    if not support.is_view(op) or not op.operands:
        return None
    given = shapes.long_axes(ops.shape(op.operands[0]))
    order = list(range(len(given)))
    if op.name == _TRANSPOSE:
        order = [given.index(op.attributes["permutation"][axis]) for axis in long]
    elif not view_axes.keeps_order(op) or _long_sizes(scores) != _long_sizes(op.operands[0]):
        return None
    inner = _product_behind(op.operands[0], reduced, depth + 1)
    return inner and (inner[0], [inner[1][place] for place in order])


def _long_sizes(value: ir.Value) -> list[Any]:
    return [size for size in ops.shape(value) if size != 1]


def _is_step(value: ir.Value, product: ir.Value) -> bool:
    """Whether the kernel could compute `value` element by element."""
    op = None if value == product else ops.producer(value)
    return bool(op and (support.is_view(op) or not support.against_elementwise(op)))


def _operands_of_step(value: ir.Value, product: ir.Value) -> Sequence[ir.Value]:
    return list(value.owner.operands) if _is_step(value, product) else ()
