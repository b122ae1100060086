"""Makes sorted runs of words in memory, and merges them.

Runs rise and fall in turn. Two neighbours are then one hill, whose smallest words lie at its two
ends, so a merge takes from both ends and never asks whether a run is used up.
"""

from collections.abc import Callable

import numpy as np

from iree.jax.compiler import choices
from iree.jax.compiler.kernels import shuffles, statements, values
from iree.jax.compiler.kernels.statements import Array, Variable, loop, when, while_
from iree.jax.compiler.kernels.values import Lanes, Number, Value, maximum, minimum, where
from iree.jax.compiler.templates import sort_networks


def fill(words: Array, start: Number, stop: Number, lanes: int) -> None:
    """Writes the largest word over whole vectors of a flat array."""
    with loop(start, stop, lanes) as place:
        words[Lanes(place, lanes),] = np.iinfo(words.dtype).max


def sort_runs(runs: Array, tile: Array, radix: int, alternate: Value | None) -> None:
    """Sorts the rows of a matrix, one in each lane of `tile`. With `alternate`, odd ones fall.

    The tile's rows after the length of a run must hold the largest word.
    """
    length, lanes = runs.shape[1], tile.shape[1]
    # Inverting the bits of a column before and after the network reverses its order.
    signs = None
    if alternate is not None:
        signs = where(alternate, -(values.counting(lanes, runs.dtype) & 1), 0)

    def signed(vector: Value) -> Number:
        return vector if signs is None else vector ^ signs

    with loop(0, length, lanes) as start:
        square = [runs[i, Lanes(start, lanes)] for i in range(lanes)]
        for i, vector in enumerate(shuffles.transposed_square(square)):
            tile[start + i, Lanes(0, lanes)] = signed(vector)
    sort_networks.sort_columns(tile, length, radix)
    with loop(0, length, lanes) as start:
        square = [signed(tile[start + i, Lanes(0, lanes)]) for i in range(lanes)]
        for i, vector in enumerate(shuffles.transposed_square(square)):
            runs[i, Lanes(start, lanes)] = vector


def merged_at_once(lanes: int) -> int:
    return choices.MERGED_VECTORS * lanes


def merge(hill: Array, target: Array, lanes: int, is_falling: Value) -> None:
    """Sorts a hill that lies in a near cache, and whose length `merged_at_once` divides."""
    with statements.scope():
        left = Variable(0)
        with loop(0, hill.shape[0], merged_at_once(lanes)) as rank:
            left.value = _take_smallest(hill, target, lanes, is_falling, rank, left.value)


def merge_part(
    hill: Array, target: Array, lanes: int, is_falling: Value, start: Value, stop: Value
) -> None:
    """Writes only the words of a range of ranks, which `merged_at_once` divides.

    The hill's two runs have the same length, and lie in a far cache or in memory.
    """
    (length,), width = hill.shape, merged_at_once(lanes)
    bounds = maximum(start - length // 2, 0), minimum(start, length // 2)
    with statements.scope():
        left = Variable(bisect(*bounds, lambda i: hill[length - start + i] < hill[i]))
        with loop(start, stop, width) as rank:
            for i in range(0, width, hill.per_cache_line):
                ahead = choices.MERGES_PREFETCHED * width + i
                hill.prefetch(left.value + ahead, cache_level=1)
                hill.prefetch(length - rank + left.value - ahead, cache_level=1)
                place = where(is_falling, length - rank - ahead, rank + ahead)
                target.prefetch(place, cache_level=1)
            left.value = _take_smallest(hill, target, lanes, is_falling, rank, left.value)


def _take_smallest(
    hill: Array, target: Array, lanes: int, is_falling: Value, rank: Value, left: Value
) -> Number:
    """Writes the next words after `rank` others, of which `left` were at the hill's left end.

    Returns how many have been taken from that end then.
    """
    width = merged_at_once(lanes)
    mirrored = hill.shape[0] - width - rank
    pairs = [
        (hill[Lanes(left + i, lanes),], hill[Lanes(mirrored + left + i, lanes),])
        for i in range(0, width, lanes)
    ]
    taken = shuffles.first_lane(_joined([b < a for a, b in pairs]))
    smallest = sort_networks.Bitonic([minimum(a, b) for a, b in pairs])
    for falls, start in ((False, rank), (True, mirrored)):
        with when(is_falling == falls):
            for i, vector in enumerate(smallest.sorted(falls)):
                target[Lanes(start + i * lanes, lanes),] = vector
    return left + taken


def bisect(start: Number, stop: Number, holds: Callable[[Value], Value]) -> Value:
    """The first index of a range from which on a condition holds, or else `stop`."""
    with statements.scope():
        low, high = Variable(values.constant(start)), Variable(values.constant(stop))
        with while_(lambda: low.value < high.value):
            middle = (low.value + high.value) // 2
            found = holds(middle)
            low.value = where(found, low.value, middle + 1)
            high.value = where(found, middle, high.value)
    result: Value = low.value
    return result


def _joined(masks: list[Value]) -> Value:
    """Joins halves, since LLVM takes a mask of an odd length apart."""
    half = len(masks) // 2
    return shuffles.joined(_joined(masks[:half]), _joined(masks[half:])) if half else masks[0]
