"""How weights reach a device: the `io_parameters` module that a compiled module imports."""

import struct
from collections.abc import Iterator

import numpy as np

from iree.jax.format.arrays import Array
from iree.jax.format.manifest import WEIGHTS_SCOPE
from iree.jax.runtime.binding import rt
from iree.jax.runtime.device import Device


def parameters_module(weights: rt.ParameterIndex, device: Device) -> rt.VmModule:
    if not device.uri.startswith("vulkan"):
        provider = weights.create_provider(scope=WEIGHTS_SCOPE)
        return rt.create_io_parameters_module(device.instance, provider)
    # IREE's own module queues many transfers at once. Its Vulkan driver then signals a semaphore
    # from two threads without a lock, and values that arrive out of order lose the device.
    module = rt.PyModuleInterface("io_parameters", lambda _: _OneAtATime(weights, device))
    module.export("load", "0rIrrrIiirrr_r", _OneAtATime.load)
    module.export("gather", "0rIrrrrrrr_v", _OneAtATime.gather)
    return module.create()


class _OneAtATime:
    """The arguments are those of IREE's `io_parameters.imports.mlir`."""

    def __init__(self, weights: rt.ParameterIndex, device: Device) -> None:
        self._entries, self._device = dict(weights.items()), device

    def load(self, *args: rt.VmRef) -> rt.VmRef:
        _, _, wait, signal, _, _, memory, usage, *request = args
        buffers = rt.VmVariantList(0)
        for data, _ in self._pieces(wait, signal, *request):
            buffers.push_ref(self._device.upload(data, memory, usage))
        return buffers.ref

    def gather(self, *args: rt.VmRef) -> None:
        _, _, wait, signal, _, target, *request = args
        for data, offset in self._pieces(wait, signal, *request):
            self._device.write(data, target.deref(rt.HalBuffer), offset)

    def _pieces(
        self, wait: rt.VmRef, signal: rt.VmRef, *request: rt.VmRef
    ) -> Iterator[tuple[Array, int]]:
        """The bytes that are asked for and their offsets in the target, between the two fences."""
        table, keys, spans = (bytes(ref.deref(rt.VmBuffer)) for ref in request)
        if (before := wait.deref(rt.HalFence, True)) is not None:
            before.wait()
        rows = zip(struct.iter_unpack("<II", table), struct.iter_unpack("<QQQ", spans), strict=True)
        for (key_start, key_length), (start, offset, length) in rows:
            entry = self._entries[keys[key_start : key_start + key_length].decode()]
            yield np.frombuffer(entry.file_view, np.uint8, length, start), offset
        signal.deref(rt.HalFence).signal()
