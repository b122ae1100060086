"""Builds StableHLO on arrays whose axes have names, so that callers need not track their order."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from iree.compiler import ir

from iree.jax.compiler.ir import contractions, ops, stablehlo
from iree.jax.compiler.ir.polynomials import Size


class Axis(NamedTuple):
    number: int
    size: Size


Axes = tuple[Axis, ...]


def sizes(axes: Iterable[Axis]) -> list[Size]:
    return [axis.size for axis in axes]


def without(axes: Iterable[Axis], others: Collection[Axis]) -> Axes:
    return tuple(axis for axis in axes if axis not in others)


def reshaped(value: ir.Value, shape: Sequence[Size]) -> ir.Value:
    return value if ops.shape(value) == tuple(shape) else stablehlo.reshape(value, shape)


class Named(NamedTuple):
    value: ir.Value
    axes: Axes

    @classmethod
    def of(cls, value: ir.Value, axes: Sequence[Axis]) -> "Named":
        """For an array of any shape, whose elements lie in the order of `axes`."""
        return cls(reshaped(value, sizes(axes)), tuple(axes))

    def arranged(self, axes: Sequence[Axis]) -> ir.Value:
        """The array with these axes. It is repeated along those that it lacks."""
        value, own = self.value, tuple(axis for axis in axes if axis in self.axes)
        if own != self.axes:
            value = stablehlo.transpose(value, list(map(self.axes.index, own)))
        if len(own) == len(axes):
            return value
        return stablehlo.broadcast(value, sizes(axes), map(axes.index, own))

    def reduced(self, summed: Collection[Axis], combiner: str, start: float) -> "Named":
        """Combines its elements along some axes, with StableHLO's operation of that name."""
        if (kept := without(self.axes, summed)) == self.axes:
            return self
        first = stablehlo.splat(ops.reshaped_type(self.value, []), start)
        result = ops.reshaped_type(self.value, sizes(kept))
        along = {"dimensions": ops.ints(i for i, x in enumerate(self.axes) if x in summed)}
        op = ir.Operation.create(
            "stablehlo.reduce", [result], [self.value, first], along, regions=1
        )
        with ir.InsertionPoint(body := op.regions[0].blocks.append(first.type, first.type)):
            combined = ops.build(f"stablehlo.{combiner}", first.type, *body.arguments)
            ir.Operation.create("stablehlo.return", operands=[combined])
        return Named(op.result, kept)


def dot(left: Named, right: Named, summed: Sequence[Axis]) -> Named:
    batch = tuple(x for x in without(left.axes, summed) if x in right.axes)
    free = [without(x.axes, (*batch, *summed)) for x in (left, right)]
    sides = [
        contractions.Axes(*(list(map(x.axes.index, part)) for part in (batch, own, summed)))
        for x, own in zip((left, right), free, strict=True)
    ]
    return Named(contractions.dot([left.value, right.value], sides), (*batch, *free[0], *free[1]))
