"""Reads the devices of a program from XLA's CompileOptionsProto, which jaxlib does not show."""

from collections.abc import Iterator

# executable_build_options.device_assignment.computation_devices.replica_device_ids
_PATH = (3, 9, 3, 1)
_VARINT, _FIXED64, _SIZED = 0, 1, 2


def device_ids(options: bytes) -> list[int]:
    messages = [options]
    for number in _PATH:
        messages = [field for message in messages for field in _fields(message, number)]
    ids = []
    for packed in map(iter, messages):
        while (id_ := _varint(packed)) is not None:
            ids.append(id_)
    return ids or [0]


def _fields(message: bytes, number: int) -> Iterator[bytes]:
    stream = iter(message)
    while (tag := _varint(stream)) is not None:
        if (wire_type := tag & 7) == _VARINT:
            _varint(stream)
            continue
        size = _varint(stream) if wire_type == _SIZED else 8 if wire_type == _FIXED64 else 4
        content = bytes(next(stream) for _ in range(size or 0))
        if tag >> 3 == number:
            yield content


def _varint(stream: Iterator[int]) -> int | None:
    value = 0
    for position, byte in enumerate(stream):
        value |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            return value
    return None
