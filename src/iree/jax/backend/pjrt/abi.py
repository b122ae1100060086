"""The functions and structs of version 0.68 of PJRT's C API (xla/pjrt/c/pjrt_c_api.h).

Later versions only add functions and fields at the ends. Fields after the last one that we use are
left out, and a pointer that is followed by its length is one `Span`.
"""

import ctypes
import enum
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_int, c_int64, c_size_t
from typing import Any, NamedTuple, Self

MAJOR_VERSION, MINOR_VERSION = 0, 68

# A handle, or a pointer that Python does not follow.
Address = c_size_t

# NumPy's names, by the value of PJRT_Buffer_Type.
ELEMENT_TYPES = (
    *("invalid", "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "bfloat16", "complex64", "complex128"),
    *("float8_e5m2", "float8_e4m3fn", "float8_e4m3b11fnuz", "float8_e5m2fnuz", "float8_e4m3fnuz"),
    *("int4", "uint4", "token", "int2", "uint2"),
    *("float8_e4m3", "float8_e3m4", "float8_e8m0fnu", "float4_e2m1fn"),
)
INT64_LIST = 2  # A PJRT_NamedValue_Type.


class ErrorCode(enum.IntEnum):
    CANCELLED = 1
    INVALID_ARGUMENT = 3
    RESOURCE_EXHAUSTED = 8
    UNIMPLEMENTED = 12
    INTERNAL = 13


class Span(ctypes.Structure):
    _fields_ = (("address", Address), ("size", c_size_t))

    @classmethod
    def of(cls, items: Sequence[Any], element: Any = c_int64) -> Self:
        """A copy, which lives as long as the span."""
        memory = (element * len(items))(*items)
        span = cls(ctypes.addressof(memory), len(items))
        span.memory = memory
        return span

    @classmethod
    def of_text(cls, text: str) -> Self:
        return cls.of(text.encode(errors="replace"), ctypes.c_uint8)

    def integers(self) -> list[int]:
        return list((c_int64 * self.size).from_address(self.address))

    def __bytes__(self) -> bytes:
        return ctypes.string_at(self.address, self.size)


class Statistic(ctypes.Structure):
    _fields_ = (("value", c_int64), ("is_set", c_bool))


def _struct(**fields: Any) -> Any:
    fields = {"struct_size": c_size_t, "extension_start": Address} | fields
    return type("Struct", (ctypes.Structure,), {"_fields_": tuple(fields.items())})


def new(struct: Any, **fields: Any) -> Any:
    return struct(struct_size=ctypes.sizeof(struct), **fields)


Version = _struct(major_version=c_int, minor_version=c_int)
NamedValue = _struct(name=Span, type=c_int, int64_array_value=Span)
Program = _struct(code=Span, format=Span)
Tiled = _struct(minor_to_major=Span, tile_dims=Address, tile_dim_sizes=Address, num_tiles=c_size_t)
MemoryLayout = _struct(tiled=Tiled, type=c_int)
ExecuteOptions = _struct(
    send_callbacks=Address,
    recv_callbacks=Address,
    num_send_ops=c_size_t,
    num_recv_ops=c_size_t,
    launch_id=c_int,
    non_donatable_input_indices=Span,
)


class Kind(enum.IntEnum):
    """How native.c serves a function. It has the same list."""

    PYTHON, GETTER, NOTHING, DESTROY, ON_READY, IS_READY, DELETE, IS_DELETED, PIN, UNPIN = range(10)


class Function(NamedTuple):
    """`args` is the struct of its arguments. For a getter it is only what follows the handle."""

    kind: Kind
    args: Any = None


def _getter(**results: Any) -> Function:
    struct = type("Answer", (ctypes.Structure,), {"_fields_": tuple(results.items())})
    return Function(Kind.GETTER, struct)


def _python(**fields: Any) -> Function:
    return Function(Kind.PYTHON, _struct(**fields))


_MISSING = Function(Kind.PYTHON)

# In the order of PJRT_Api.
FUNCTIONS = {
    "Error_Destroy": Function(Kind.DESTROY),
    "Error_Message": _getter(message=Span),
    "Error_GetCode": _getter(code=c_int),
    "Plugin_Initialize": Function(Kind.NOTHING),
    "Plugin_Attributes": _python(attributes=Span),
    "Event_Destroy": Function(Kind.NOTHING),
    "Event_IsReady": Function(Kind.IS_READY),
    "Event_Error": Function(Kind.NOTHING),
    "Event_Await": Function(Kind.NOTHING),
    "Event_OnReady": Function(Kind.ON_READY),
    "Client_Create": _python(
        create_options=Span,
        kv_get_callback=Address,
        kv_get_user_arg=Address,
        kv_put_callback=Address,
        kv_put_user_arg=Address,
        client=Address,
    ),
    "Client_Destroy": Function(Kind.NOTHING),
    "Client_PlatformName": _getter(platform_name=Span),
    "Client_ProcessIndex": _getter(process_index=c_int),
    "Client_PlatformVersion": _getter(platform_version=Span),
    "Client_Devices": _getter(devices=Span),
    "Client_AddressableDevices": _getter(addressable_devices=Span),
    "Client_LookupDevice": _python(client=Address, id=c_int, device=Address),
    "Client_LookupAddressableDevice": _python(client=Address, id=c_int, device=Address),
    "Client_AddressableMemories": _getter(addressable_memories=Span),
    "Client_Compile": _python(
        client=Address, program=POINTER(Program), compile_options=Span, executable=Address
    ),
    "Client_DefaultDeviceAssignment": _python(
        client=Address,
        num_replicas=c_int,
        num_partitions=c_int,
        default_assignment_size=c_size_t,
        default_assignment=POINTER(c_int),
    ),
    "Client_BufferFromHostBuffer": _python(
        client=Address,
        data=Address,
        type=c_int,
        dims=Span,
        byte_strides=Span,
        host_buffer_semantics=c_int,
        device=Address,
        memory=Address,
        device_layout=Address,
        done_with_host_buffer=Address,
        buffer=Address,
    ),
    "DeviceDescription_Id": _getter(id=c_int),
    "DeviceDescription_ProcessIndex": _getter(process_index=c_int),
    "DeviceDescription_Attributes": _getter(num_attributes=c_size_t, attributes=Address),
    "DeviceDescription_Kind": _getter(device_kind=Span),
    "DeviceDescription_DebugString": _getter(debug_string=Span),
    "DeviceDescription_ToString": _getter(to_string=Span),
    "Device_GetDescription": _getter(device_description=Address),
    "Device_IsAddressable": _getter(is_addressable=c_bool),
    "Device_LocalHardwareId": _getter(local_hardware_id=c_int),
    "Device_AddressableMemories": _getter(memories=Span),
    "Device_DefaultMemory": _getter(memory=Address),
    "Device_MemoryStats": _python(
        device=Address,
        bytes_in_use=c_int64,
        peak_bytes_in_use=Statistic,
        num_allocs=Statistic,
        largest_alloc_size=Statistic,
        others=Statistic * 7,
    ),
    "Memory_Id": _getter(id=c_int),
    "Memory_Kind": _getter(kind=Span),
    "Memory_DebugString": _getter(debug_string=Span),
    "Memory_ToString": _getter(to_string=Span),
    "Memory_AddressableByDevices": _getter(devices=Span),
    "Executable_Destroy": Function(Kind.DESTROY),
    "Executable_Name": _getter(executable_name=Span),
    "Executable_NumReplicas": _getter(num_replicas=c_size_t),
    "Executable_NumPartitions": _getter(num_partitions=c_size_t),
    "Executable_NumOutputs": _getter(num_outputs=c_size_t),
    "Executable_SizeOfGeneratedCodeInBytes": _getter(size_in_bytes=c_int64),
    "Executable_GetCostAnalysis": _MISSING,
    "Executable_OutputMemoryKinds": _getter(
        num_outputs=c_size_t, memory_kinds=Address, memory_kind_sizes=Address
    ),
    "Executable_OptimizedProgram": _python(executable=Address, program=POINTER(Program)),
    "Executable_Serialize": _python(
        executable=Address,
        serialized_bytes=Span,
        serialized_executable=Address,
        serialized_executable_deleter=Address,
    ),
    "LoadedExecutable_Destroy": Function(Kind.DESTROY),
    "LoadedExecutable_GetExecutable": _python(loaded_executable=Address, executable=Address),
    "LoadedExecutable_AddressableDevices": _getter(addressable_devices=Span),
    "LoadedExecutable_Delete": Function(Kind.DELETE),
    "LoadedExecutable_IsDeleted": Function(Kind.IS_DELETED),
    "LoadedExecutable_Execute": _python(
        executable=Address,
        options=POINTER(ExecuteOptions),
        argument_lists=POINTER(Address),
        num_devices=c_size_t,
        num_args=c_size_t,
        output_lists=POINTER(POINTER(Address)),
        device_complete_events=POINTER(Address),
        execute_device=Address,
    ),
    "Executable_DeserializeAndLoad": _python(
        client=Address, serialized_executable=Span, loaded_executable=Address
    ),
    "LoadedExecutable_Fingerprint": _getter(executable_fingerprint=Span),
    "Buffer_Destroy": Function(Kind.DESTROY),
    "Buffer_ElementType": _getter(type=c_int),
    "Buffer_Dimensions": _getter(dims=Span),
    "Buffer_UnpaddedDimensions": _getter(unpadded_dims=Span),
    "Buffer_DynamicDimensionIndices": _getter(dynamic_dim_indices=Span),
    "Buffer_GetMemoryLayout": _getter(layout=MemoryLayout),
    "Buffer_OnDeviceSizeInBytes": _getter(on_device_size_in_bytes=c_size_t),
    "Buffer_Device": _getter(device=Address),
    "Buffer_Memory": _getter(memory=Address),
    "Buffer_Delete": Function(Kind.DELETE),
    "Buffer_IsDeleted": Function(Kind.IS_DELETED),
    "Buffer_CopyToDevice": _python(buffer=Address, destination=Address, dst_buffer=Address),
    "Buffer_ToHostBuffer": _python(
        src=Address, host_layout=POINTER(MemoryLayout), dst=Span, event=Address
    ),
    "Buffer_IsOnCpu": _getter(is_on_cpu=c_bool),
    "Buffer_ReadyEvent": _getter(event=Address),
    "Buffer_UnsafePointer": _python(buffer=Address, pointer=Address),
    "Buffer_IncreaseExternalReferenceCount": Function(Kind.PIN),
    "Buffer_DecreaseExternalReferenceCount": Function(Kind.UNPIN),
    "Buffer_OpaqueDeviceMemoryDataPointer": _python(buffer=Address, pointer=Address),
    "CopyToDeviceStream_Destroy": _MISSING,
    "CopyToDeviceStream_AddChunk": _MISSING,
    "CopyToDeviceStream_TotalBytes": _MISSING,
    "CopyToDeviceStream_GranuleSize": _MISSING,
    "CopyToDeviceStream_CurrentBytes": _MISSING,
    "TopologyDescription_Create": _MISSING,
    "TopologyDescription_Destroy": Function(Kind.NOTHING),
    "TopologyDescription_PlatformName": _getter(platform_name=Span),
    "TopologyDescription_PlatformVersion": _getter(platform_version=Span),
    "TopologyDescription_GetDeviceDescriptions": _getter(descriptions=Span),
    "TopologyDescription_Serialize": _getter(
        serialized_bytes=Span, serialized_topology=Address, serialized_topology_deleter=Address
    ),
    "TopologyDescription_Attributes": _getter(attributes=Span),
    "Compile": _MISSING,
    "Executable_OutputElementTypes": _getter(output_types=Span),
    "Executable_OutputDimensions": _getter(num_outputs=c_size_t, dims=Address, dim_sizes=Address),
    "Buffer_CopyToMemory": _python(buffer=Address, destination=Address, dst_buffer=Address),
    "Client_CreateViewOfDeviceBuffer": _MISSING,
    "Executable_Fingerprint": _getter(executable_fingerprint=Span),
    "Client_TopologyDescription": _getter(topology=Address),
    "Executable_GetCompiledMemoryStats": _MISSING,
    "Memory_Kind_Id": _getter(kind_id=c_int),
    "ExecuteContext_Create": _MISSING,
    "ExecuteContext_Destroy": _MISSING,
    "Buffer_CopyRawToHost": _MISSING,
    "AsyncHostToDeviceTransferManager_Destroy": _MISSING,
    "AsyncHostToDeviceTransferManager_TransferData": _MISSING,
    "Client_CreateBuffersForAsyncHostToDevice": _MISSING,
    "AsyncHostToDeviceTransferManager_RetrieveBuffer": _MISSING,
    "AsyncHostToDeviceTransferManager_Device": _MISSING,
    "AsyncHostToDeviceTransferManager_BufferCount": _MISSING,
    "AsyncHostToDeviceTransferManager_BufferSize": _MISSING,
    "AsyncHostToDeviceTransferManager_SetBufferError": _MISSING,
    "AsyncHostToDeviceTransferManager_AddMetadata": _MISSING,
    "Client_DmaMap": _MISSING,
    "Client_DmaUnmap": _MISSING,
}

# jaxlib may look for functions newer than ours. It finds null.
Api = _struct(pjrt_api_version=Version, functions=Address * len(FUNCTIONS), newer=Address * 256)
