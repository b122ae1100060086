"""The client and its devices, which live as long as the process."""

import functools
from typing import Any

from jaxlib.mlir.dialects import stablehlo

from iree.jax.backend import options
from iree.jax.backend.pjrt import _native, abi, handlers
from iree.jax.backend.pjrt.abi import Span
from iree.jax.backend.pjrt.answers import Answers
from iree.jax.errors import OptionError
from iree.jax.lowering.internals import PLATFORM

MEMORY_KIND = "device"
_OLDEST_STABLEHLO = (0, 9, 0)


class Device:
    """One handle stands for a device, its description and its memory."""

    def __init__(self, id_: int) -> None:
        self.id = id_
        self._answers = Answers()
        self.handle = _native.new_handle(self, self._answers.data)
        name, memory = (Span.of_text(f"Iree{what}(id={id_})") for what in ("Device", "Memory"))
        itself = Span.of([self.handle], abi.Address)
        self._answers.set(
            Device_GetDescription=self.handle,
            Device_IsAddressable=True,
            Device_LocalHardwareId=id_,
            Device_AddressableMemories=itself,
            Device_DefaultMemory=self.handle,
            DeviceDescription_Id=id_,
            DeviceDescription_Kind=Span.of_text(f"iree-{options.current().device_kind}"),
            DeviceDescription_DebugString=Span.of_text(f"{PLATFORM}:{id_}"),
            DeviceDescription_ToString=name,
            Memory_Id=id_,
            Memory_Kind=Span.of_text(MEMORY_KIND),
            Memory_DebugString=memory,
            Memory_ToString=memory,
            Memory_AddressableByDevices=itself,
        )


@functools.cache
def devices() -> list[Device]:
    return [Device(id_) for id_ in range(options.current().device_count)]


def device(id_: int) -> Device:
    if not 0 <= id_ < len(devices()):
        raise OptionError(f"The iree backend has no device {id_}.")
    return devices()[id_]


@functools.cache
def _client() -> int:
    """One handle stands for the client and its topology."""
    answers = Answers()
    handle = _native.new_handle(answers, answers.data)
    name, version = Span.of_text(PLATFORM), Span.of_text("iree-jax")
    everyone = Span.of([device.handle for device in devices()], abi.Address)
    answers.set(
        Client_PlatformName=name,
        Client_PlatformVersion=version,
        Client_Devices=everyone,
        Client_AddressableDevices=everyone,
        Client_AddressableMemories=everyone,
        Client_TopologyDescription=handle,
        TopologyDescription_PlatformName=name,
        TopologyDescription_PlatformVersion=version,
        TopologyDescription_GetDeviceDescriptions=everyone,
        TopologyDescription_Serialize={
            "serialized_bytes": Span.of_text(repr(options.current())),
            # As a deleter, any function that does nothing will do.
            "serialized_topology_deleter": handlers.function_address("TopologyDescription_Destroy"),
        },
    )
    return handle


@handlers.serves("Plugin_Attributes")
def _attributes(args: Any) -> None:
    # Programs are read back by the same jaxlib that wrote them.
    current = [int(part) for part in stablehlo.get_current_version().split(".")]
    pairs = [
        (Span.of_text("stablehlo_current_version"), Span.of(current)),
        (Span.of_text("stablehlo_minimum_version"), Span.of(_OLDEST_STABLEHLO)),
    ]
    values = [
        abi.new(abi.NamedValue, name=name, type=abi.INT64_LIST, int64_array_value=version)
        for name, version in pairs
    ]
    args.attributes = attributes = Span.of(values, abi.NamedValue)
    _native.new_handle((pairs, attributes), bytearray())


@handlers.serves("Client_Create")
def _create(args: Any) -> None:
    args.client = _client()


@handlers.serves("Client_LookupDevice", "Client_LookupAddressableDevice")
def _look_up(args: Any) -> None:
    args.device = device(args.id).handle


@handlers.serves("Client_DefaultDeviceAssignment")
def _assign(args: Any) -> None:
    for index in range(args.default_assignment_size):
        args.default_assignment[index] = index


@handlers.serves("Device_MemoryStats")
def _memory_stats(args: Any) -> None:
    args.bytes_in_use, *others = _native.memory_usage(_native.owner(args.device).id)
    args.peak_bytes_in_use, args.num_allocs, args.largest_alloc_size = ((n, True) for n in others)
    for unknown in args.others:
        unknown.is_set = False
