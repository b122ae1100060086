"""Lets any thread use a CUDA device. IREE makes its context current only on the first."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

# The library and the version of its interface that IREE uses.
_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so"
_VERSION = 11030


def context_binder() -> Callable[[], object]:
    """What gives a thread the context of the device that this thread has just opened."""
    driver = ctypes.CDLL(_LIBRARY)

    def function(name: str) -> Any:
        address = ctypes.c_void_p()
        _check(
            driver.cuGetProcAddress(
                name.encode(), ctypes.byref(address), _VERSION, ctypes.c_uint64()
            )
        )
        return ctypes.cast(address, ctypes.CFUNCTYPE(ctypes.c_int))

    device, context = ctypes.c_int(), ctypes.c_void_p()
    _check(function("cuCtxGetDevice")(ctypes.byref(device)))
    _check(function("cuDevicePrimaryCtxRetain")(ctypes.byref(context), device))
    set_current = function("cuCtxSetCurrent")
    return lambda: _check(set_current(context))


def _check(status: int) -> None:
    if status:
        raise RuntimeError(f"CUDA's driver gave the error {status}")
