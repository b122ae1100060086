"""Turns off Apple's fast math, which ignores NaNs and infinities.

IREE has no option for that, so we put a pragma before the source that its executable holds.
"""

import struct

# Apple's compiler knows it from macOS 15 on.
_PRAGMA = b"#pragma METAL fp math_mode(safe)\n"
# IREE's header comes before the FlatBuffer, and holds its size.
_HEADER_BYTES, _SIZE_AT = 64, 8
# The numbers of the fields that lead to the source, in IREE's `metal_executable_def.fbs`.
_LIBRARIES, _SOURCE, _CODE = 1, 0, 1


def with_safe_math(executable: bytes) -> bytes:
    """Of one kernel. An offset can only point ahead, so the new source goes at the end."""
    data = bytearray(executable)

    def target(place: int) -> int:
        return place + int(struct.unpack_from("<I", data, place)[0])

    def field(table: int, number: int) -> int:
        fields = table - int(struct.unpack_from("<i", data, table)[0])
        return table + int(struct.unpack_from("<H", data, fields + 4 + 2 * number)[0])

    library = target(target(field(target(_HEADER_BYTES), _LIBRARIES)) + 4)
    pointer = field(target(field(library, _SOURCE)), _CODE)
    (length,), start = struct.unpack_from("<I", data, target(pointer)), target(pointer) + 4
    source = _PRAGMA + data[start : start + length]
    data += bytes(-len(data) % 4)
    struct.pack_into("<I", data, pointer, len(data) - pointer)
    data += struct.pack("<I", len(source)) + source + bytes(4 - len(source) % 4)
    struct.pack_into("<Q", data, _SIZE_AT, len(data) - _HEADER_BYTES)
    return bytes(data)
