"""The type of one array."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class ArraySpec:
    """A shape and a dtype. A typed PRNG key is described by its key data and `key_impl`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    key_impl: str | None = None

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(array.shape, array.dtype)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        text = f"{self.dtype.name}[{','.join(map(str, self.shape))}]"
        return f"{self.key_impl} key data {text}" if self.key_impl else text

    def to_json(self) -> dict[str, Any]:
        key = {"key_impl": self.key_impl} if self.key_impl else {}
        return {"dtype": self.dtype.name, "shape": list(self.shape), **key}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(tuple(map(int, data["shape"])), np.dtype(data["dtype"]), data.get("key_impl"))


def as_bytes(array: Array) -> NDArray[np.uint8]:
    """The array's row-major bytes. The buffer protocol refuses bfloat16 and its kin."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
