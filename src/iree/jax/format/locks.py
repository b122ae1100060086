"""Locks for writers, which the system frees if they are killed. Readers need none."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

_NAME = ".iree-jax.lock"
# Each as its process, its thread and its folder.
_held: set[tuple[int, int, str]] = set()


@contextlib.contextmanager
def turn_in(folder: Path) -> Iterator[None]:
    """Keeps other threads and processes out of their turns. One may be inside another."""
    turn = os.getpid(), threading.get_ident(), os.path.realpath(folder)
    with contextlib.ExitStack() as stack:
        if turn not in _held:
            stack.enter_context(_locked(folder / _NAME))
            _held.add(turn)
            stack.callback(_held.remove, turn)
        yield


if sys.platform == "win32":
    _locked = contextlib.nullcontext

    def claim(descriptor: int) -> bool:
        import msvcrt

        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

else:
    import fcntl

    def claim(descriptor: int) -> bool:
        """Locks an open file unless another has. Without locks there, it raises OSError."""
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    @contextlib.contextmanager
    def _locked(path: Path) -> Iterator[None]:
        """The file exists only meanwhile. The system frees the lock of a killed process."""
        while True:
            with contextlib.ExitStack() as stack:
                descriptor = _open(path)
                stack.callback(os.close, descriptor)
                # Some network file systems have no locks, and one writer needs none.
                with contextlib.suppress(OSError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                    # Closing is not enough if a forked child has a copy of the descriptor.
                    stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
                # Otherwise the last holder removed the file while this one waited.
                if is_at(descriptor, path):
                    stack.callback(_remove, path)
                    yield
                    return


def _open(path: Path) -> int:
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except PermissionError:
        # Another user's. Only NFS needs it open for writing.
        return os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)


def is_at(descriptor: int, path: Path) -> bool:
    """Whether an open file has been neither removed nor replaced."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
