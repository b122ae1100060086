"""What follows IREE's own module in a .vmfb: code for faster CPUs, a self-test, and an index.

IREE ignores it. The index is JSON, and comes last. It tells where each part lies in the file.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from iree.jax.format.answers import Answer, Call
from iree.jax.format.arrays import Array, ArraySpec, as_bytes
from iree.jax.format.fields import checked, field, items

_KERNELS = "iree_jax_kernels"
# Storing a smaller weight again costs little more than telling where it is.
_SMALLEST_SHARED = 128

_Span = tuple[int, int]


class Level(NamedTuple):
    """A whole module of IREE's for CPUs with these features, and the lines behind its kernels."""

    cpu_features: tuple[str, ...]
    code: bytes
    kernel_lines: dict[str, list[str]]


def append(
    baseline: Level, faster: Sequence[Level], embedded: Iterable[Array], calls: Sequence[Call]
) -> bytes:
    """`embedded` are weights that the levels' code may hold. The file holds each only once."""
    parts, size = [baseline.code], len(baseline.code)

    def add(data: bytes) -> _Span:
        nonlocal size
        parts.append(data)
        size += len(data)
        return size - len(data), len(data)

    def array(x: Array) -> dict[str, Any]:
        return ArraySpec.of(x).to_json() | {"span": add(as_bytes(x).tobytes())}

    def answer(x: Answer) -> dict[str, Any]:
        return array(x.values) | {"rtol": float(x.rtol), "atol": float(x.atol), "step": x.step}

    index: dict[str, Any] = {_KERNELS: baseline.kernel_lines}
    if faster:
        weights = [x.tobytes() for x in embedded if x.nbytes >= _SMALLEST_SHARED]
        index["levels"] = [
            {
                "cpu_features": level.cpu_features,
                "spans": list(_without_weights(level.code, baseline.code, weights, add)),
                "kernels": level.kernel_lines,
            }
            for level in faster
        ]
    if calls:
        index["self_test"] = [
            {
                "procedure": call.procedure,
                "arguments": list(map(array, call.arguments)),
                **(
                    {"error": call.results}
                    if isinstance(call.results, str)
                    else {"results": list(map(answer, call.results))}
                ),
                "state": {path: answer(x) for path, x in call.state.items()},
            }
            for call in calls
        ]
    return b"".join([*parts, json.dumps(index, separators=(",", ":")).encode()])


def _without_weights(
    code: bytes, baseline: bytes, weights: Sequence[bytes], add: Callable[[bytes], _Span]
) -> Iterator[_Span]:
    """Spans of the file that make up `code`. It adds those that the baseline lacks."""
    places = zip(_places(weights, code), _places(weights, baseline), map(len, weights), strict=True)
    done = 0
    for start, original, size in sorted(places):
        if start >= done and original >= 0:
            yield from (add(code[done:start]), (original, size))
            done = start + size
    yield add(code[done:])


def _places(weights: Sequence[bytes], code: bytes) -> Iterator[int]:
    """They mostly lie in order, so each search begins where the last one ended."""
    end = 0
    for weight in weights:
        if (found := code.find(weight, end)) < 0:
            found = code.find(weight)
        end = found + len(weight) if found >= 0 else end
        yield found


class Trailer:
    """Of a file whose checksum is right. What cannot be read in it is a ValueError."""

    def __init__(self, data: bytes) -> None:
        self._data, start = data, data.rfind(b'{"%s":' % _KERNELS.encode())
        self._index: dict[str, Any] = {_KERNELS: {}}
        if start >= 0:
            self._index, _ = json.JSONDecoder().raw_decode(data[start:].decode("latin-1"))

    @property
    def levels(self) -> list[tuple[str, ...]]:
        """The features that each faster level needs, the fastest first."""
        return [items(level, "cpu_features", str) for level in self._listed("levels")]

    @property
    def has_self_test(self) -> bool:
        return bool(self._listed("self_test"))

    def best_level(self, features: Callable[[], Collection[str]]) -> Level:
        for needed, level in zip(self.levels, self._listed("levels"), strict=True):
            if set(needed).issubset(features()):
                code = b"".join(map(self._bytes, items(level, "spans", list)))
                return Level(needed, code, _lines(field(level, "kernels", dict)))
        return Level((), self._data, _lines(field(self._index, _KERNELS, dict)))

    def calls(self) -> list[Call]:
        return [
            Call(
                field(call, "procedure", str),
                list(map(self._array, items(call, "arguments", dict))),
                field(call, "error", str)
                if "error" in call
                else list(map(self._answer, items(call, "results", dict))),
                {path: self._answer(x) for path, x in field(call, "state", dict).items()},
            )
            for call in self._listed("self_test")
        ]

    def _listed(self, name: str) -> tuple[Any, ...]:
        return items(self._index, name, dict) if name in self._index else ()

    def _bytes(self, span: Sequence[Any]) -> memoryview:
        start, size = (checked(number, "span", int) for number in span)
        if not 0 <= start <= start + size <= len(self._data):
            raise ValueError("a span lies outside the file")
        return memoryview(self._data)[start : start + size]

    def _array(self, entry: Any) -> Array:
        spec, data = ArraySpec.from_json(entry), self._bytes(field(entry, "span", list))
        if not spec.is_static:
            raise ValueError("an array has a symbolic size")
        return np.frombuffer(data, spec.dtype).reshape(spec.shape).copy()

    def _answer(self, entry: Any) -> Answer:
        tolerances = field(entry, "rtol", float), field(entry, "atol", float)
        return Answer(self._array(entry), *tolerances, field(entry, "step", int))


def _lines(kernels: dict[str, Any]) -> dict[str, list[str]]:
    return {name: list(items(kernels, name, str)) for name in kernels}
