"""Writes the loops of a nest, on one thread or shared among workgroups."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from iree.jax.compiler import choices
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import dtypes, shuffles, statements, values
from iree.jax.compiler.kernels.indices import lane_count, start_of, unravel
from iree.jax.compiler.kernels.values import Lanes, Number, Value
from iree.jax.compiler.loops import indices
from iree.jax.compiler.loops.nodes import Axis, DType, Load, Scan
from iree.jax.compiler.loops.statements import Nest, unrolled
from iree.jax.compiler.schedule import costs, order, shaping, spans, stores
from iree.jax.compiler.schedule.evaluation import Memory
from iree.jax.compiler.schedule.order import Dimension
from iree.jax.compiler.schedule.reductions import Extents, NestScope, Running, VectorScope
from iree.jax.compiler.schedule.spans import Span, Tail
from iree.jax.compiler.schedule.target import Target


@dataclass(frozen=True)
class Site:
    """Where in a kernel nests are written.

    `tile` gives memory for a transpose, by its dtype, its length and a number. `steps`
    has the values of the axes that the kernel loops over itself.
    """

    target: Target
    memory: Memory
    locate: shaping.Locate
    tile: Callable[[DType, int, int], statements.Array]
    steps: Mapping[Axis, Number] = field(default_factory=dict)
    extents: Extents = field(default_factory=dict)


class _Share(NamedTuple):
    """A workgroup's part: `rows` of the dimensions before number `split`, and `part` of that."""

    split: int
    rows: Size
    part: Size


def write(nest: Nest, site: Site) -> None:
    for part in _prepared(nest, site):
        _Writer(part, site).write()


def write_in_parallel(nests: Sequence[Nest], site: Site) -> Size:
    """Gives the number of workgroups, among which each nest has its own."""
    if costs.is_under(sum(map(costs.of_nest, nests)), choices.WORTH_SHARING):
        for nest in nests:
            write(nest, site)
        return 1
    parts = [(part, nest) for nest in nests for part in _prepared(nest, site)]
    first: Size = 0
    for part, whole in parts:
        steps = indices.typical_count(whole.axes) * len(whole.stores) // len(part.stores)
        writer = _Writer(part, site)
        share, count = writer.share(polynomials.typical(costs.of_nest(whole)) / max(steps, 1))
        own = statements.workgroup() - first
        with statements.when((own >= 0) & (own < count)) if parts[1:] else contextlib.nullcontext():
            writer.write(share, own)
        first += count
    return first


def _prepared(nest: Nest, site: Site) -> Iterator[Nest]:
    ragged = site.extents
    for part in shaping.in_parts(shaping.without_divisions(nest, ragged), ragged):
        flat = shaping.flattened(part, site.locate)
        short = order.to_unroll(flat, order.of_nest(flat, site.target, ragged), ragged)
        yield unrolled(flat, short) if short else flat


class _Writer:
    def __init__(self, nest: Nest, site: Site) -> None:
        self._nest, self._site, self._roots = nest, site, nest.roots
        self._order = order.of_nest(nest, site.target, site.extents)
        self._scan = next((x for x in nest.nodes if isinstance(x, Scan)), None)
        self._running: Running | None = None
        # The number of the dimension that a workgroup has a part of, and that part's bounds.
        self._bounds: dict[int, tuple[Number, Number]] = {}

    def share(self, time_of_a_step: float) -> tuple[_Share | None, Size]:
        """What each workgroup takes, and their number."""
        found, tiled = self._order.dimensions, (self._order.vector, self._order.partner)
        serial = {*self._nest.ordered, self._scan and self._scan.along}
        parallel = []
        for number, dimension in enumerate(found):
            if dimension.axis in serial:
                break
            parallel.append(number)
            if dimension in tiled:
                break
        if not parallel:
            return None, 1

        def steps(split: int) -> int:
            inner = math.prod(x.typical for x in found[split + 1 :])
            return int(choices.WORKGROUP / (time_of_a_step * inner))

        dynamic = [n for n in parallel if not isinstance(found[n].size, int)]
        split = max([next(filter(steps, parallel), parallel[-1]), *dynamic])
        size, unit = found[split].size, self._order.width if found[split] in tiled else 1
        part = max(steps(split), 1)
        if isinstance(size, int):
            part = math.ceil(size / max(round(size / part), 1))
        part = math.ceil(part / unit) * unit
        rows = polynomials.apply("max", max(steps(split), 1) // size, 1)
        groups = polynomials.ceil_divide(math.prod(x.size for x in found[:split]), rows)
        return _Share(split, rows, part), groups * polynomials.ceil_divide(size, part)

    def write(self, share: _Share | None = None, workgroup: Number = 0) -> None:
        site = self._site
        scope = VectorScope(site.memory, self._nest, site.target, site.extents).nested(site.steps)
        with statements.scope():
            if share is None:
                self._loops(scope, 0, None)
                return
            *outer, split = self._order.dimensions[: share.split + 1]
            if (parts := polynomials.ceil_divide(split.size, share.part)) != 1:
                start = (workgroup % parts if outer else workgroup) * share.part
                self._bounds[share.split] = start, start + share.part
            scope.hoist(self._roots)
            with _rows(workgroup // parts, share.rows, math.prod(x.size for x in outer)) as row:
                steps = unravel(row, [x.size for x in outer])
                self._loops(scope.at(dict(zip(outer, steps, strict=True))), share.split, None)

    def _loops(self, scope: NestScope, number: int, tile: Span | None) -> None:
        """`tile` is the span of the partner, once its loop has begun."""
        chosen = self._order
        if number == len(chosen.dimensions):
            self._body(scope)
            return
        dimension, bounds = chosen.dimensions[number], self._bounds.get(number, ())
        length = scope.length(dimension)
        if self._scan and dimension.axis is self._scan.along:
            lanes = 1 if dimension is chosen.vector else self._outer_lanes(scope)
            self._running = Running(self._scan, lanes)
        is_tiled = dimension in (chosen.vector, chosen.partner)
        if not is_tiled or not isinstance(length, int) or length > chosen.width:
            scope.hoist(self._roots)
        if not is_tiled:
            start, stop = (bounds[0], values.minimum(bounds[1], length)) if bounds else (0, length)
            with statements.loop(start, stop) as step:
                self._loops(scope.at({dimension: step}), number + 1, tile)
            return
        for span in spans.cover(length, chosen.width, self._tail(dimension, length), bounds):
            with statements.scope():
                if dimension is chosen.partner:
                    self._loops(scope.nested({}), number + 1, span)
                elif tile:
                    self._turn(scope, tile, span)
                else:
                    self._loops(scope.at({dimension: span.index}, span.real), number + 1, None)

    def _outer_lanes(self, scope: NestScope) -> int:
        return lane_count(scope.known[self._order.vector.axis]) if self._order.vector else 1

    def _tail(self, dimension: Dimension, length: Number) -> Tail:
        nest, is_turned = self._nest, bool(self._order.partner)
        if not is_turned and nest.operations <= choices.LONGEST_COPIED_BODY:
            return Tail.APART
        written = {store.array for store in nest.stores}
        reads_result = any(x.combiner for x in nest.stores) or any(
            x.array in written for x in nest.loads
        )
        if isinstance(length, int) and not (reads_result or nest.ordered or self._scan):
            return Tail.OVERLAPPING
        is_cheap = self._site.target.has_masks or dimension is self._order.partner
        return Tail.MASKED if is_cheap else Tail.APART

    def _turn(self, scope: NestScope, rows: Span, columns: Span) -> None:
        """Transposes a tile of each turned load, and then goes through the rows of the tiles."""
        partner, vector = self._order.partner, self._order.vector
        assert partner and vector
        height, width = lane_count(rows.index), lane_count(columns.index)
        # LLVM transposes sides of other lengths with several times as many instructions.
        tall, wide = (1 << (n - 1).bit_length() for n in (height, width))
        tiles: dict[Load, statements.Array] = {}
        for number, load in enumerate(self._order.turned):
            tiles[load] = tile = self._site.tile(
                dtypes.computed_as(load.dtype), self._order.width**2, number
            )
            with statements.loop(0, width) as column:
                step = column if columns.real is None else values.minimum(column, columns.real - 1)
                place = {vector: start_of(columns.index) + step, partner: rows.index}
                tile[Lanes.of(column * tall, height),] = scope.at(place, rows.real).value(load)
            whole = Lanes(0, wide * tall)
            tile[whole,] = shuffles.transposed(tile[whole,], wide)
        scope = scope.at({vector: columns.index}, columns.real)
        scope.hoist(self._roots)
        with statements.loop(0, height if rows.real is None else rows.real) as row:
            inner = scope.at({partner: start_of(rows.index) + row})
            inner.known |= {x: tile[Lanes.of(row * wide, width),] for x, tile in tiles.items()}
            self._body(inner)

    def _body(self, scope: NestScope) -> None:
        if self._scan and self._running:
            lanes = lane_count(scope.known[self._scan.along])
            scope.known[self._scan] = self._running.add(scope.value(self._scan.term), lanes)
        stores.write(self._nest.stores, scope)


@contextlib.contextmanager
def _rows(group: Value, each: Size, count: Size) -> Iterator[Number]:
    if each == 1 or count == 1:
        yield 0 if count == 1 else group
        return
    first = group * each
    with statements.loop(first, values.minimum(first + each, count)) as row:
        yield row
