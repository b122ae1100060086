"""DLPack out of our arrays. jaxlib exports only from platforms that it knows by name."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from iree.jax.lowering import internals

_CPU = 1  # DLPack's kDLCPU.


def allow_export() -> None:
    _override("__dlpack__", _export)
    _override("__dlpack_device__", lambda array: (_CPU, 0))


def _export(array: jax.Array, **options: Any) -> Any:
    # On a CPU driver neither step copies.
    with jax.transfer_guard("allow"), jax.enable_x64(True):
        on_cpu = jax.device_put(np.asarray(array), jax.local_devices(backend="cpu")[0])
    return on_cpu.__dlpack__(**options)


def _override(name: str, ours: Callable[..., Any]) -> None:
    original = getattr(internals.ArrayImpl, name)

    @functools.wraps(original)
    def method(array: Any, /, **options: Any) -> Any:
        device, *others = array.sharding.device_set
        is_ours = device.platform == internals.PLATFORM and not others
        return (ours if is_ours else original)(array, **options)

    setattr(internals.ArrayImpl, name, method)
