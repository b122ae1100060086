"""Opens files to read in the same way on every system: they can still be renamed meanwhile."""

import os
import sys
from pathlib import Path
from typing import BinaryIO

# Linux has the first, and macOS only the second.
_FOLDERS = () if sys.platform == "win32" else ("/proc/self/fd", "/dev/fd")


def path_of(file: BinaryIO) -> Path | None:
    """A path to the same file, though its own is not UTF-8 or is taken, if the system has one."""
    paths = (Path(folder, str(file.fileno())) for folder in _FOLDERS)
    return next(filter(Path.exists, paths), None)


if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID

    _READ, _SHARE_ALL, _EXISTING = 0x80000000, 7, 3
    _create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
    _create_file.argtypes = LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
    _create_file.restype = HANDLE

    def opener(path: str, flags: int) -> int:
        """Python has no way to ask for FILE_SHARE_DELETE."""
        handle = _create_file(os.fspath(path), _READ, _SHARE_ALL, None, _EXISTING, 0, None)
        if handle == HANDLE(-1).value:
            code = ctypes.get_last_error()
            raise OSError(None, ctypes.FormatError(code).rstrip("."), os.fspath(path), code)
        return msvcrt.open_osfhandle(handle, flags)

else:

    def opener(path: str, flags: int) -> int:
        """It does not wait for a pipe's writer."""
        descriptor = os.open(path, flags | os.O_NONBLOCK)
        os.set_blocking(descriptor, True)
        return descriptor
