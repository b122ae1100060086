"""The type of one array."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from iree.jax.format import sizes
from iree.jax.format.fields import field, items, optional

Array = NDArray[Any]

# Of IREE's own buffers, in bytes.
ALIGNMENT = 64

# What can enter, leave or be stored in a module, each with its name in MLIR.
DTYPES = {
    "bool": "i1",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
    "float8_e4m3fn": "f8E4M3FN",
    "float8_e4m3fnuz": "f8E4M3FNUZ",
    "float8_e5m2": "f8E5M2",
    "float8_e5m2fnuz": "f8E5M2FNUZ",
}
# What IREE has no type for, likewise. It is held in its `carrier`.
CARRIED_DTYPES = {
    **{f"{u}int{bits}": f"{u}i{bits}" for u in ("", "u") for bits in (2, 4)},
    "float4_e2m1fn": "f4E2M1FN",
    "float8_e3m4": "f8E3M4",
    "float8_e4m3": "f8E4M3",
    "float8_e4m3b11fnuz": "f8E4M3B11FNUZ",
    "float8_e8m0fnu": "f8E8M0FNU",
}


@dataclass(frozen=True)
class ArraySpec:
    """A shape and a dtype. A typed PRNG key is described by its key data and `key_impl`."""

    shape: tuple[Any, ...]  # Of `sizes.Size`. Only arguments and results have symbolic ones.
    dtype: np.dtype[Any]
    key_impl: str | None = None

    @classmethod
    def of(cls, array: "Array | Deferred") -> Self:
        return cls(array.shape, array.dtype)

    @property
    def is_static(self) -> bool:
        return not any(isinstance(size, str) for size in self.shape)

    @property
    def nbytes(self) -> int:
        return int(math.prod(self.shape) * self.dtype.itemsize)

    def admits(self, shape: tuple[int, ...]) -> bool:
        """Whether a shape has this rank, and the sizes that are static."""
        return shape == self.shape or (
            len(shape) == len(self.shape)
            and all(isinstance(a, str) or a == b for a, b in zip(self.shape, shape, strict=True))
        )

    def at(self, values: Mapping[str, int]) -> "ArraySpec":
        """With these values for the variables of its symbolic sizes."""
        shape = tuple(sizes.evaluate(sizes.parse(str(size)), values) for size in self.shape)
        return replace(self, shape=shape)

    def as_real(self) -> "ArraySpec":
        """How the array is stored: a complex one as real pairs."""
        if self.dtype.kind != "c":
            return self
        return ArraySpec((*self.shape, 2), np.finfo(self.dtype).dtype)

    def __str__(self) -> str:
        text = f"{self.dtype.name}[{','.join(map(str, self.shape))}]"
        return f"{self.key_impl} key data {text}" if self.key_impl else text

    def to_json(self) -> dict[str, Any]:
        key = {"key_impl": self.key_impl} if self.key_impl else {}
        return {"dtype": self.dtype.name, "shape": list(self.shape), **key}

    @classmethod
    def from_json(cls, data: Any) -> Self:
        shape = items(data, "shape", int, str)
        for size in shape:
            if isinstance(size, str):
                sizes.parse(size)
            elif size < 0:
                raise ValueError(f"a size is {size}")
        return cls(shape, dtype_named(field(data, "dtype", str)), optional(data, "key_impl", str))


class Deferred:
    """An array that is made when it is needed, so that a save holds only one such at a time."""

    def __init__(self, spec: ArraySpec, make: Callable[[], Array]) -> None:
        self.shape, self.dtype, self.nbytes = spec.shape, spec.dtype, spec.nbytes
        self.make = make

    def keep(self) -> Array:
        """Makes it for good, and lets go of what it is made from."""
        array = self.make()
        self.make = lambda: array
        return array

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.make().__reduce_ex__(protocol)


def kept(array: Array | Deferred) -> Array:
    return array.keep() if isinstance(array, Deferred) else array


def dtype_named(name: str) -> np.dtype[Any]:
    if name not in DTYPES:
        raise ValueError(f"there is no dtype {name[:40]!r}")
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
    return np.dtype(name)


def is_numpys(dtype: np.dtype[Any]) -> bool:
    """bfloat16 and its kin are not, and so other libraries' files cannot name them."""
    return dtype.type.__module__ == "numpy"


def carrier(name: str) -> str:
    """The dtype that holds the values of the named one."""
    if name not in CARRIED_DTYPES:
        return name
    return "float32" if name.startswith("float") else f"{name[:-1]}8"


def as_bytes(array: Array) -> NDArray[np.uint8]:
    """The array's row-major bytes. The buffer protocol refuses bfloat16 and its kin."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def aligned(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """These bytes if they lie as IREE's own would, or else a copy that does."""
    if not data.ctypes.data % ALIGNMENT:
        return data
    room = np.empty(data.size + ALIGNMENT, np.uint8)
    copy = room[-room.ctypes.data % ALIGNMENT :][: data.size]
    copy[...] = data
    return copy


def viewed_as(array: Array, spec: ArraySpec) -> Array:
    return as_bytes(array).view(spec.dtype).reshape(spec.shape)


def is_frozen(array: Array) -> bool:
    """Whether it is read-only to its root, so that nobody changes it."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return not array.flags.writeable


def frozen(array: Array) -> Array:
    """This array if it is frozen, or else a copy that is."""
    if not is_frozen(array):
        array = array.copy()
        array.flags.writeable = False
    return array
