"""Buffers, and their transfers."""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from iree.jax.backend import storage
from iree.jax.backend.pjrt import _native, abi, handlers
from iree.jax.backend.pjrt.abi import Span
from iree.jax.backend.pjrt.answers import Answers
from iree.jax.backend.pjrt.client import Device
from iree.jax.backend.types import ArrayType
from iree.jax.errors import Error
from iree.jax.format.arrays import Array


class Placement:
    """A type on a device: all that jaxlib asks about a buffer, and so the owner of its handle.

    No two buffers share their storage. It is None if the array is empty or was donated.
    """

    def __init__(self, type_: ArrayType, device: Device) -> None:
        self.type = type_
        self._answers = answers = Answers()
        dims, order = Span.of(type_.shape), Span.of(range(len(type_.shape))[::-1])
        answers.keep(order)
        answers.set(
            Buffer_ElementType=abi.ELEMENT_TYPES.index(type_.element),
            Buffer_Dimensions=dims,
            Buffer_UnpaddedDimensions=dims,
            Buffer_GetMemoryLayout=abi.new(
                abi.MemoryLayout, tiled=abi.new(abi.Tiled, minor_to_major=order)
            ),
            Buffer_OnDeviceSizeInBytes=type_.nbytes,
            Buffer_Device=device.handle,
            Buffer_Memory=device.handle,
            Buffer_IsOnCpu=type_.is_mappable,
            Buffer_ReadyEvent=handlers.DONE,
        )
        self.new_buffer: Callable[[Any], int] = functools.partial(
            _native.new_handle, self, answers.data, type_.nbytes, device.id
        )


placement = functools.lru_cache(maxsize=1024)(Placement)


@handlers.serves("Client_BufferFromHostBuffer")
def _from_host(args: Any) -> None:
    if not 0 < args.type < len(abi.ELEMENT_TYPES):
        raise Error(f"The iree backend does not know PJRT's element type {args.type}.")
    type_ = ArrayType(abi.ELEMENT_TYPES[args.type], tuple(args.dims.integers()))
    stored = None
    if type_.nbytes:
        array = _host_array(args.data, type_, type_.shape)
        if args.byte_strides.size:
            raw = array.view(f"V{array.itemsize}")
            array = np.lib.stride_tricks.as_strided(raw, type_.shape, args.byte_strides.integers())
        stored = storage.put(array.view(type_.dtype))
    args.done_with_host_buffer = handlers.DONE
    args.buffer = placement(type_, _native.owner(args.memory or args.device)).new_buffer(stored)


@handlers.serves("Buffer_ToHostBuffer")
def _to_host(args: Any) -> None:
    type_, array = _contents(args, "src")
    if not args.dst.address:
        args.dst.size = array.nbytes
    elif type_.nbytes:
        if args.host_layout:
            array = array.transpose(args.host_layout[0].tiled.minor_to_major.integers()[::-1])
        _host_array(args.dst.address, type_, array.shape)[...] = array
    args.event = handlers.DONE


@handlers.serves("Buffer_CopyToDevice", "Buffer_CopyToMemory")
def _copy(args: Any) -> None:
    type_, array = _contents(args, "buffer")
    copy = storage.put(array)
    args.dst_buffer = placement(type_, _native.owner(args.destination)).new_buffer(copy)


@handlers.serves("Buffer_UnsafePointer", "Buffer_OpaqueDeviceMemoryDataPointer")
def _pointer(args: Any) -> None:
    # A buffer that was pinned in time keeps its storage, even if it has been donated since.
    type_, stored = _native.owner(args.buffer).type, _native.storage(args.buffer)
    if not type_.nbytes:
        args.pointer = 0
    elif stored is None:
        raise handlers.DeletedError
    elif type_.is_mappable:
        args.pointer = storage.read(stored, type_).ctypes.data
    else:
        raise Error(f"This array of {type_.element} has no address on the host.")


def _contents(args: Any, field: str) -> tuple[ArrayType, Array]:
    handle = ctypes.addressof(args) + getattr(type(args), field).offset
    if (storages := _native.live_storages(handle, 1)) is None:
        raise handlers.DeletedError
    type_ = _native.owner(getattr(args, field)).type
    return type_, storage.read(storages[0], type_)


def _host_array(address: int, type_: ArrayType, shape: tuple[int, ...]) -> Array:
    memory = (ctypes.c_char * (math.prod(shape) * type_.dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), np.uint8).view(type_.dtype).reshape(shape)
