"""How the kernel of a chain divides its work, and where it finds its arrays."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from iree.jax.compiler import choices
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.named_axes import Axes, Axis, sizes, without
from iree.jax.compiler.ir.polynomials import Size, ceil_divide
from iree.jax.compiler.machines import Tiles
from iree.jax.compiler.templates.chains import sweeps, terms
from iree.jax.compiler.templates.chains.sweeps import Sweep
from iree.jax.compiler.templates.chains.terms import Chain, Dot, Reduce, Term


class Placement(NamedTuple):
    """The strides of a given array. A matmul's operand has its other axes last, and adjacent.

    If it `is_blocked`, the rows of a block are adjacent, and their stride holds only for the first.
    """

    strides: dict[Axis, Size]
    is_blocked: bool = False


@dataclass(frozen=True)
class Plan:
    """The kernel's vectors lie along `row`, and a sum over the rows runs over `groups` too.

    A task takes every so many blocks of rows from one item of the batch. It is one of the item's
    `parts`, each of which has its own sums over the rows.
    """

    tiles: Tiles
    dtype: np.dtype[Any]
    batch: Axes
    groups: Axes
    row: Axis
    column: Axis
    sinks: Sequence[Term] = dataclasses.field(compare=False)

    @classmethod
    def of(cls, chain: Chain, tiles: Tiles) -> "Plan | None":
        """None if all axes of the rows belong to the batch."""
        dots, (column,) = [x for x in chain.terms if isinstance(x, Dot)], chain.columns
        batch = [axis for x in chain.factors if column in x.axes for axis in x.axes]
        shared = without(chain.rows, batch)
        for dot in (x for x in dots if not x.is_product and column in x.axes):
            shared = tuple(axis for axis in shared if axis in dot.summed)
        if not shared:
            return None
        row, dtype = max(shared, key=lambda x: polynomials.typical(x.size)), dots[0].dtype
        lanes, panel = (count * 4 // dtype.itemsize for count in (tiles.lanes, tiles.panel))
        axes = without(chain.rows, shared), without(shared, [row]), row, column
        return cls(Tiles(lanes, panel, tiles.rows), dtype, *axes, [x.term for x in chain.sinks])

    @functools.cached_property
    def sweeps(self) -> list[Sweep]:
        return sweeps.schedule(self.sinks, self.column)

    @functools.cached_property
    def dots(self) -> list[Dot]:
        return [x for x in terms.walk(self.sinks) if isinstance(x, Dot)]

    def inner(self, term: Term) -> Axes:
        """The axes of a matmul's operand or result that the chain's matrix lacks."""
        return without(sorted(term.axes), (*self.batch, *self.groups, self.row, self.column))

    def width(self, term: Term) -> Size:
        return math.prod(sizes(self.inner(term)))

    def sums_rows(self, sink: Term) -> bool:
        return isinstance(sink, Dot) and self.column in sink.axes

    def is_output(self, sink: Term) -> bool:
        """Whether the kernel writes out the matrix of a reduction, as that of a bias's gradient."""
        return isinstance(sink, Reduce) and self.column in sink.axes

    @property
    def block(self) -> int:
        """The rows that the kernel takes at once."""
        lanes, rows = self.tiles.lanes, polynomials.typical(self.row.size)
        return min(self.tiles.panel, choices.CHAIN_BLOCK_VECTORS * lanes, -(-rows // lanes) * lanes)

    @property
    def blocks(self) -> Size:
        return ceil_divide(self.row.size, self.block)

    @property
    def steps(self) -> Size:
        """The blocks of an item."""
        return math.prod(sizes(self.groups)) * self.blocks

    @property
    def items(self) -> Size:
        return math.prod(sizes(self.batch))

    @functools.cached_property
    def parts(self) -> Size:
        has_sums = any(map(self.sums_rows, self.sinks))
        tasks = choices.FEWEST_WORKGROUPS if has_sums else choices.MOST_CHAIN_WORKGROUPS
        wanted = ceil_divide(tasks, polynomials.apply("max", self.items, 1))
        return polynomials.apply("max", polynomials.apply("min", wanted, self.steps), 1)

    @property
    def tasks(self) -> Size:
        return self.items * self.parts

    @property
    def tasks_per_workgroup(self) -> Size:
        return polynomials.apply("max", ceil_divide(self.tasks, choices.MOST_CHAIN_WORKGROUPS), 1)

    @property
    def workgroups(self) -> Size:
        return ceil_divide(self.tasks, self.tasks_per_workgroup)

    @property
    def scratch(self) -> list[Size]:
        """The lengths of a workgroup's arrays: its slots, its chunks, and its transposed rows."""
        slots = len({slot for sweep in self.sweeps for slot in sweep.stored.values()})
        chunks = max(len(sweep.products) + len(sweep.consumers) for sweep in self.sweeps)
        depths = (self.width(x.operands[0]) for x in self.dots if x.is_product)
        padded = (ceil_divide(n, self.tiles.lanes) * self.tiles.lanes for n in depths)
        heights = *[self.column.size] * slots, *[choices.CHAIN_CHUNK] * chunks, *padded
        return [height * self.block for height in heights]
