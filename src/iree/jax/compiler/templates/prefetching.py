"""Fetches packed weights from memory while a matmul is busy with others."""

from typing import NamedTuple

from iree.jax.compiler import choices
from iree.jax.compiler.ir.polynomials import Size, typical
from iree.jax.compiler.kernels import values
from iree.jax.compiler.kernels.statements import Array, Variable
from iree.jax.compiler.kernels.values import Number

# A CPU's own prefetcher stops at the end of each page.
_PAGE = 4096


class Upcoming(NamedTuple):
    """The strip that this thread will probably read next, and its progress through this one."""

    strip: Number
    tile: Number
    tiles: Number


class Prefetcher:
    """Prefetches for a tile, which reads `width` elements of each of `streams` panels in a step.

    Those elements are adjacent. The first tile of a strip would wait for memory and the others
    would leave it idle, so all of them share the fetching of the upcoming strip. Without one, a
    tile looks a little ahead, unless the weights stay in the caches between calls.
    """

    def __init__(
        self,
        panels: Array,
        stride: Size,
        width: int,
        streams: int,
        upcoming: Upcoming | None,
        first: Number,
        are_cached: bool,
    ) -> None:
        self._panels, self._width = panels, width
        size = panels.stored_dtype.itemsize
        self._line, self._ahead = panels.per_cache_line, choices.PREFETCHED_BYTES_AHEAD // size
        is_long = typical(stride) * streams * size > _PAGE
        self._looks_ahead = is_long and not are_cached
        self._next: Variable | None = None
        if upcoming and is_long:
            share = (upcoming.tiles + (width * streams - 1)) // upcoming.tiles
            self._share = values.minimum(share, self._line)
            done = upcoming.tile * (stride // width) * self._share
            self._next = Variable(first + upcoming.strip * stride * streams + done)

    def step(self, starts: list[Number]) -> None:
        """Prefetches for one step of the sum. `starts` has where it reads in each panel."""
        if self._next:
            self._panels.prefetch(self._next.value)
            self._next.value += self._share
            if len(starts) * self._width >= choices.MANY_LINES_PER_STEP * self._line:
                self._fetch(starts, choices.PREFETCHED_LINES_AHEAD * self._line, cache_level=1)
        elif self._looks_ahead:
            self._fetch(starts, self._ahead, cache_level=2)

    def _fetch(self, starts: list[Number], ahead: int, cache_level: int) -> None:
        for start in starts:
            for offset in range(ahead, ahead + self._width, self._line):
                self._panels.prefetch(start + offset, cache_level=cache_level)
