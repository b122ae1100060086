"""Writes a self-test as calls in C. Its arguments and answers lie among the weights.

An answer is a range for each number, of the keys that templates/self_test.c orders bits by. So C
needs no arithmetic of any float type.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from iree.jax.cgen import names, printing
from iree.jax.cgen.interface import Function
from iree.jax.cgen.weights import Weights
from iree.jax.format import sizes
from iree.jax.format.answers import Answer, Call, is_exact, widened
from iree.jax.format.arrays import ALIGNMENT, Array, as_bytes
from iree.jax.runtime.arguments import choose_function


class SelfTest(NamedTuple):
    """The definition of `makeCalls`, and the bytes that the results of one call take."""

    code: str
    results_size: int
    has_state: bool


def write(calls: Sequence[Call], functions: Sequence[Function], weights: Weights) -> SelfTest:
    by_name = {function.signature.name: function for function in functions}
    lines, largest = [], 0
    # A second round repeats the arguments.
    stored = {id(x): x for call in calls for x in call.arguments}
    offsets = {key: weights.add(as_bytes(x)) for key, x in stored.items()}
    for number, call in enumerate(calls, 1):
        function, label = by_name[call.procedure], f"call {number}, {call.procedure}()"
        found = function.signature.symbolic_sizes
        values = sizes.solve([(text, call.arguments[i].shape[axis]) for i, axis, text in found])
        outputs = choose_function(function.signature, call.arguments).outputs
        places = [0]
        for spec in outputs:
            size = spec.at(values).nbytes
            places.append(places[-1] + size + -size % ALIGNMENT)
        largest = max(largest, places.pop())
        arguments = [
            *(str(values[size.label]) for size in function.sizes),
            *(f"stored(m, {offsets[id(x)]})" for x in call.arguments),
            *(f"result(m, {place})" for place in places),
        ]
        status = f"{function.name}({', '.join(['m', *arguments])})"
        if isinstance(call.results, str):
            lines.append(f"TRY(expectCheck(m, {names.string(label)}, {status}));")
            continue
        lines.append(f"TRY({status});")
        for output, place, answer in zip(function.outputs, places, call.results, strict=True):
            ranges = _ranges(answer)
            count, parts, _ = ranges.shape
            fields = weights.add(as_bytes(ranges)), count, answer.step, parts, ranges.itemsize
            what = names.string(f"{label}: {output.label}")
            lines.append(f"TRY(expect(m, {what}, {place}, (Answer){{{str(fields)[1:-1]}}}));")
    code = printing.definition("static int makeCalls", [], [*lines, "return 0;"])
    return SelfTest(code, largest, any(call.state for call in calls))


def _ranges(answer: Answer) -> Array:
    """For each real part of each number, its first key and its last. A range may wrap around."""
    numbers = answer.values.reshape(-1, 1)
    if is_exact(numbers):
        return np.stack([_keys(numbers)] * 2, -1)
    info = jnp.finfo(numbers.dtype)
    parts = np.ascontiguousarray(numbers).view(info.dtype)
    with np.errstate(all="ignore"):
        wide, most = widened(parts), float(info.max)
        room = np.nan_to_num(answer.atol + answer.rtol * np.abs(widened(numbers)))
        ends = (np.clip(wide + x, -most, most).astype(info.dtype) for x in (-room, room))
        first, last = (_keys(np.where(np.isfinite(wide), x, parts)) for x in ends)
        # NaNs have the keys beyond those of all numbers, unless a type has only one.
        extremes = np.array([np.inf, -np.inf, most, -most]).astype(info.dtype)
        above, below = _keys(extremes[~np.isnan(widened(extremes))])[:2]
    is_open = np.isnan(wide) & ((first > above) | (first < below))
    if is_open.any():
        first[is_open], last[is_open] = above + 1, below - 1
    return np.stack([first, last], -1)


def _keys(numbers: Array) -> Array:
    bits = numbers.view(f"u{numbers.itemsize}")
    sign = bits.dtype.type(1 << 8 * bits.itemsize - 1)
    return np.where(bits & sign, ~bits, bits | sign)
