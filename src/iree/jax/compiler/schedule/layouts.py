"""Chooses the order of the axes of the arrays that no other kernel sees.

An array of N x 3 that is used a column at a time is stored as 3 x N, so that its vectors need no
shuffles. So are the tangents of a Jacobian, of which a formula takes a few components at a time.
"""

import collections
import functools
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from iree.jax.compiler import choices
from iree.jax.compiler.ir import shapes
from iree.jax.compiler.loops import indices
from iree.jax.compiler.loops.indices import Indices
from iree.jax.compiler.loops.nodes import Axis, Index, Shape
from iree.jax.compiler.schedule import costs, order


class Layout(NamedTuple):
    """Row-major order of `shape`, except that the elements along the axis `last` are adjacent."""

    shape: Shape
    last: int


@dataclass(frozen=True)
class Place:
    """An element of the array that lies in `home`."""

    home: Hashable
    index: Indices
    shape: Shape

    @property
    def steps(self) -> int:
        """How many elements the loops around it go through."""
        return indices.typical_count({x for step in self.index for x in step.axes})

    def position(self, layout: Layout | None) -> Index:
        if not layout:
            return indices.ravel(self.index, self.shape)
        index = indices.reshaped(self.index, self.shape, layout.shape)
        axes = [*(a for a in range(len(index)) if a != layout.last), layout.last]
        return indices.ravel([index[a] for a in axes], [layout.shape[a] for a in axes])


class Loops(NamedTuple):
    """The axes of a nest, with those of its reductions, and the places that it loads and stores."""

    axes: tuple[Axis, ...]
    places: tuple[Place, ...]


def choose(nests: Sequence[Loops], free: Collection[Hashable]) -> dict[Hashable, Layout]:
    """The layouts of those `free` homes that had better not be row-major.

    Changing one array alone seldom pays. So it first turns all that have columns, and then
    corrects one array at a time.
    """
    users = collections.defaultdict[Hashable, list[Loops]](list)
    for nest in nests:
        for home in dict.fromkeys(x.home for x in nest.places if x.home in free):
            users[home].append(nest)
    chosen = {x: layout for x in users if (layout := next(_by_columns(x, users[x]), None))}
    if not chosen:
        return {}
    position = functools.cache(Place.position)

    def cost(given: Sequence[Loops], layouts: Mapping[Hashable, Layout | None]) -> int:
        return sum(_cost(x, [position(p, layouts.get(p.home)) for p in x.places]) for x in given)

    for home, own in users.items():
        shape = next(x.shape for x in own[0].places if x.home is home)
        turned = [Layout(shape, a) for a in shapes.long_axes(shape)[:-1]]
        options = [None, *turned] if turned else []
        best = min(options, key=lambda x: cost(own, {**chosen, home: x}), default=None)
        chosen.pop(home, None)
        chosen |= {home: best} if best else {}
    return chosen if cost(nests, chosen) < cost(nests, {}) else {}


def _by_columns(home: Hashable, nests: Sequence[Loops]) -> Iterator[Layout]:
    """The layouts under which some nest that takes a few columns would find them adjacent."""
    for place in (x for nest in nests for x in nest.places if x.home is home):
        looped = [a for a, x in enumerate(place.index) if not all(map(costs.is_short, x.axes))]
        is_column = looped and looped[-1] != shapes.last_long_axis(place.shape)
        if is_column and not place.index[looped[-1]].irregular_axes:
            yield Layout(place.shape, looped[-1])


def _cost(nest: Loops, positions: Sequence[Index]) -> int:
    """The elements that are not adjacent along the best axis for vectors."""

    def apart(axis: Axis) -> int:
        pairs = zip(nest.places, positions, strict=True)
        return sum(
            place.steps
            for place, x in pairs
            if x.stride(axis) not in (0, 1, -1) or axis in x.irregular_axes
        )

    found = order.dimensions(nest.axes, positions, ())
    return min((apart(x.axis) for x in found if x.typical > choices.SHORT_AXIS), default=0)
