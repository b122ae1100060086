"""The types of the arrays that the backend holds."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from iree.jax.backend import options
from iree.jax.errors import CompileError
from iree.jax.format.arrays import CARRIED_DTYPES, DTYPES, carrier

TOKEN = "token"
_ELEMENTS = {text: name for name, text in (DTYPES | CARRIED_DTYPES).items()}


@dataclass(frozen=True)
class ArrayType:
    """`element` is NumPy's name for a dtype, or `TOKEN`."""

    element: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, type_: Any) -> "ArrayType":
        """From one of MLIR's types."""
        if str(type_) == "!stablehlo.token":
            return cls(TOKEN, ())
        if (element := _ELEMENTS.get(str(type_.element_type))) is None:
            raise CompileError(f"IREE cannot compile arrays of {type_.element_type}.")
        return cls(element, tuple(type_.shape))

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(bool if self.element == TOKEN else self.element)

    @cached_property
    def stored_dtype(self) -> np.dtype[Any]:
        return np.dtype(carrier(self.dtype.name))

    @cached_property
    def nbytes(self) -> int:
        """If this is zero, the array has no storage, and IREE never sees it."""
        return 0 if self.element == TOKEN else math.prod(self.shape) * self.stored_dtype.itemsize

    @cached_property
    def is_mappable(self) -> bool:
        """Whether NumPy can read the storage where it is."""
        return options.current().is_on_cpu and self.nbytes > 0 and self.stored_dtype == self.dtype
