"""An IREE device, and arrays on their way to and from it."""

import contextlib
import ctypes
import functools
import math
import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from iree.jax.errors import ArtifactError, first_line
from iree.jax.format.arrays import Array, ArraySpec, as_bytes
from iree.jax.runtime import cuda, forks, threads
from iree.jax.runtime.binding import rt
from iree.jax.runtime.loans import Loan

# What IREE's bindings raise, depending on the status code.
IREE_ERRORS = (RuntimeError, ValueError, IndexError)

_CPU_DEVICES = {"local-sync": "the calling thread", "local-task": "all cores"}
_MAPPABLE = int(rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING)
# Unless it is cached, CUDA and Metal give write-combined memory, which is slow to read.
_HOST_LOCAL = int(
    rt.MemoryType.HOST_LOCAL | rt.MemoryType.HOST_CACHED | rt.MemoryType.DEVICE_VISIBLE
)
_DEVICE_LOCAL = int(rt.MemoryType.DEVICE_LOCAL)
_BYTE = np.dtype(np.uint8)
# The drivers of GPUs that were open at a fork. Their libraries have threads of their own.
_lost_drivers: set[str] = set()


class Device:
    # One for all, so that a module's code can move to a forked child's device.
    instance = rt.VmInstance()

    def __init__(self, uri: str, workers: int | None) -> None:
        self.uri, self.workers = uri, workers
        self._driver = _create_driver(_driver_name(uri), workers)
        self.hal = self._driver.create_device_by_uri(uri)
        self._allocator = self.hal.allocator
        # A thread must call this before it allocates, or runs a module.
        self.bind_thread = cuda.context_binder() if _driver_name(uri) == "cuda" else lambda: None
        self.shares_host_memory = uri.startswith("local-")
        self.has_workers = not uri.startswith("local-sync")
        # CUDA and HIP would make a mappable buffer of managed or host memory.
        self._usage = _MAPPABLE if self.shares_host_memory else int(rt.BufferUsage.DEFAULT)
        self.allocate = functools.partial(
            self._allocator.allocate_buffer, _DEVICE_LOCAL, self._usage
        )
        forks.notify(self)
        # IREE crashes when a buffer outlives its device, and a result may last until the exit.
        if self.shares_host_memory:
            forks.abandon(self)

    @functools.cached_property
    def reference(self) -> rt.VmRef:
        """The device as an argument of a module's function. The bindings offer no other way."""
        module = rt.create_hal_module(self.instance, self.hal)
        inputs, outputs = rt.VmVariantList(1), rt.VmVariantList(1)
        inputs.push_int(0)
        context = rt.VmContext(self.instance, [module])
        context.invoke(module.lookup_function("devices.get"), inputs, outputs)
        return outputs.get_as_ref(0)

    def after_fork(self) -> None:
        if not self.shares_host_memory:
            forks.abandon(self)
            _lost_drivers.add(_driver_name(self.uri))

    def put(self, array: Array) -> rt.HalBufferView:
        """Copies an array to the device."""
        if not self.shares_host_memory:
            buffer = self.upload(as_bytes(array), _DEVICE_LOCAL, self._usage)
            return rt.HalBufferView(buffer, array.shape, _element_type(array.dtype))
        view, contents = self.empty(array.shape, array.dtype)
        contents[...] = array
        return view

    def borrow(self, array: Array) -> tuple[rt.HalBufferView, Loan]:
        """A contiguous array on a CPU, where it lies. The caller keeps it alive."""
        # IREE takes only writable memory.
        memory = (ctypes.c_char * array.nbytes).from_address(array.ctypes.data)
        buffer = self._allocator.import_host_allocation(memory, _DEVICE_LOCAL, self._usage)
        view = rt.HalBufferView(buffer, array.shape, _element_type(array.dtype))
        return view, Loan([memory], view)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[rt.HalBufferView, Array]:
        """An undefined array on a CPU, as IREE and as NumPy see it."""
        size = math.prod(shape) * dtype.itemsize
        buffer = self.allocate(size)
        contents = self.read(buffer, size).view(dtype) if size else np.empty(0, dtype)
        return rt.HalBufferView(buffer, shape, _element_type(dtype)), contents.reshape(shape)

    def upload(self, data: Array, memory: int, usage: int) -> rt.HalBuffer:
        self.bind_thread()
        return self._allocator.allocate_buffer_copy(memory, usage, self.hal, data)

    def write(self, data: Array, target: rt.HalBuffer, offset: int) -> None:
        commands = rt.HalCommandBuffer(self.hal)
        commands.copy(
            self.upload(data, _HOST_LOCAL, _MAPPABLE), target, 0, offset, data.nbytes, end=True
        )
        self._submit_and_wait(self.hal.queue_execute, commands)

    def view(self, view: rt.HalBufferView, spec: ArraySpec) -> Array:
        """An array of the device. On a CPU, its memory is the device's own."""
        shape = tuple(view.shape)
        size = math.prod(shape) * spec.dtype.itemsize
        if size != view.byte_length or not spec.admits(shape):
            raise ArtifactError(f"The module gave {view!r}, where its manifest promises {spec}.")
        if not size:
            return np.empty(shape, spec.dtype)
        raw = view.map() if self.shares_host_memory else self.read(view.get_buffer(), size)
        return np.ndarray(shape, spec.dtype, raw)

    def read(self, buffer: rt.HalBuffer, size: int) -> Array:
        """A buffer's first bytes. On a CPU they are the buffer's own."""
        if not self.shares_host_memory:
            buffer = self._copy_to_host(buffer)
        raw: Array = buffer.map().asarray([size], _BYTE)
        return raw

    def _copy_to_host(self, buffer: rt.HalBuffer) -> rt.HalBuffer:
        self.bind_thread()
        staging = self._allocator.allocate_buffer(_HOST_LOCAL, _MAPPABLE, buffer.byte_length())
        self._submit_and_wait(self.hal.queue_copy, buffer, staging)
        return staging

    def _submit_and_wait(self, submit: Callable[..., None], *operands: object) -> None:
        done = self.hal.create_semaphore(0)
        submit(*operands, [(done, 0)], [(done, 1)])
        done.wait(1)


@functools.cache
def _element_type(dtype: np.dtype[Any]) -> int:
    bits = 8 * dtype.itemsize
    if dtype.name.startswith("float8_"):
        name = dtype.name.upper().replace("FLOAT8", "FLOAT_8").replace("FN", "_FN")
    else:
        kind = dtype.name.rstrip("0123456789").upper()
        name = f"{'SINT' if kind == 'INT' else kind}_{bits}"
    return int(getattr(rt.HalElementType, name))


def _create_driver(name: str, workers: int | None) -> rt.HalDriver:
    """IREE's own cache of drivers would hand a forked child its parent's."""
    if workers is None:
        return rt.create_hal_driver(name)
    # Without a count, IREE pins a worker to each core, in every process alike.
    with _flags_lock(os.getpid()):
        rt.parse_flags(f"--task_topology_group_count={workers}")
        try:
            return rt.create_hal_driver(name)
        finally:
            rt.parse_flags("--task_topology_group_count=0")


@functools.cache
def _flags_lock(process: int) -> threading.Lock:
    """IREE's flags are the whole process's."""
    return threading.Lock()


def open_device(uri: str, workers: int | None = None) -> Device:
    """The process's one device of that name, such as "vulkan://0", and that many workers."""
    workers = threads.count(workers) if _driver_name(uri) == "local-task" else None
    if workers == 1:
        uri, workers = "local-sync", None
    if _driver_name(uri) in _lost_drivers:
        raise ArtifactError(
            f"The device {uri!r} cannot be opened, since its driver was in use before fork(). "
            "Load only in the child, or start the child with multiprocessing's 'spawn'."
        )
    try:
        return _open_once(uri, workers, os.getpid())
    except IREE_ERRORS as error:
        raise ArtifactError(f"The device {uri!r} cannot be opened: {first_line(error)}") from None


# A forked child has lost the device's threads, and so opens its own.
@functools.cache
def _open_once(uri: str, workers: int | None, process: int) -> Device:
    return Device(uri, workers)


def _driver_name(uri: str) -> str:
    return uri.partition(":")[0]


def devices() -> dict[str, str]:
    """The devices of this machine that `load` can use, each with a description."""
    found = {}
    for name in rt.HalDriver.query():
        if name in _lost_drivers:
            continue
        # A driver whose library is not installed.
        with contextlib.suppress(*IREE_ERRORS):
            for index, info in enumerate(rt.create_hal_driver(name).query_available_devices()):
                found[f"{name}://{index}" if index else name] = _CPU_DEVICES.get(name, info["name"])
    return found
