"""Running out of memory, which NumPy and IREE each report in their own way."""

import re

from iree.jax.errors import Error, first_line

# IREE gives this status for its other limits too, such as that on bindings.
_FAILED_ALLOCATION = re.compile(r"RESOURCE_EXHAUSTED;[^;]*(alloc|memory|map)", re.IGNORECASE)


class OutOfMemoryError(Error, MemoryError, RuntimeError):
    """An array or a file does not fit in memory. Its bases are what NumPy and IREE raise."""


def is_exhausted(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_FAILED_ALLOCATION.search(str(error)))


def exhausted(who: str, error: Exception) -> OutOfMemoryError:
    if isinstance(error, OutOfMemoryError):
        return error
    return OutOfMemoryError(f"{who} ran out of memory: {first_line(error)}")
