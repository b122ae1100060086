"""Arrays in the memory of the backend's IREE device. A storage is a reference to a buffer view."""

import functools
from typing import Any

import numpy as np

from iree.jax.backend import options
from iree.jax.backend.types import ArrayType
from iree.jax.format.arrays import Array, carrier
from iree.jax.runtime.binding import rt
from iree.jax.runtime.device import Device, open_device

Storage = Any


@functools.cache
def device() -> Device:
    """The device that allocates. The two CPU drivers can use each other's memory."""
    driver = options.current().driver
    return open_device("local-sync" if driver == options.AUTO else driver)


def put(array: Array) -> Storage:
    if not array.size:
        return None
    return device().put(array.astype(_stored_dtype(array.dtype), copy=False)).ref


def read(storage: Storage, type_: ArrayType) -> Array:
    """If `type_.is_mappable`, this is a view of the storage."""
    if not type_.nbytes:
        return np.zeros((0,) if 0 not in type_.shape else type_.shape, type_.dtype)
    memory = device().read(buffer_of(storage), type_.nbytes)
    return memory.view(type_.stored_dtype).astype(type_.dtype, copy=False).reshape(type_.shape)


def buffer_of(storage: Storage) -> rt.HalBuffer:
    return storage.deref(rt.HalBufferView).get_buffer()


@functools.cache
def _stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(carrier(dtype.name))
