"""Makes weights of a saved function's large constants, so that they are packed, not compiled."""

import hashlib
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

Load = Callable[[Any], Any]

_SMALLEST_WEIGHT = 256
_by_content = weakref.WeakValueDictionary[Any, Any]()


def loader(load_weight: Load | None) -> Load:
    """What stands for a constant. Without `load_weight`, each stays in the code."""
    has_64_bits = jax.dtypes.canonicalize_dtype(np.float64) == np.float64

    def load(constant: Any) -> Any:
        is_large = isinstance(constant, np.ndarray) and constant.size >= _SMALLEST_WEIGHT
        if load_weight and is_large and (has_64_bits or constant.real.itemsize < 8):
            return load_weight(_interned(constant))
        return constant

    return load


def _interned(array: Any) -> Any:
    """Weights are told apart by identity, and each call reads the saved module anew."""
    digest = hashlib.sha256(array.reshape(-1).view(np.uint8)).digest()
    return _by_content.setdefault((array.dtype, array.shape, digest), array)
