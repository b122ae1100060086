"""What a handle's getters return, worked out in advance for native.c to copy."""

import ctypes
import itertools
from typing import Any

from iree.jax.backend.pjrt import abi

_SIZES = {
    name: ctypes.sizeof(function.args)
    for name, function in abi.FUNCTIONS.items()
    if function.kind == abi.Kind.GETTER
}
_OFFSETS = dict(zip(_SIZES, itertools.accumulate(_SIZES.values(), initial=0), strict=False))


def place(name: str) -> tuple[int, int]:
    """The offset and size of a function's part of all answers."""
    return _OFFSETS.get(name, 0), _SIZES.get(name, 0)


class Answers:
    """`data` points into the values given, so the handle's owner must keep this object alive."""

    def __init__(self) -> None:
        self.data = bytearray(sum(_SIZES.values()))
        self._kept: list[object] = []

    def set(self, **getters: Any) -> "Answers":
        """Takes each getter's one result, or a dict of its fields. What is not set is zero."""
        for name, value in getters.items():
            struct = abi.FUNCTIONS[name].args
            answer = struct(**value) if isinstance(value, dict) else struct(value)
            offset, size = place(name)
            self.data[offset : offset + size] = bytes(answer)
            self._kept.append(value)
        return self

    def keep(self, span: abi.Span) -> int:
        """The address of an array that an answer points to."""
        self._kept.append(span)
        return int(span.address)
