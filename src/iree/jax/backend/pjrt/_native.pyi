"""What native.c offers to Python. Handles and addresses are integers."""

from collections.abc import Callable
from typing import Any

def start(
    table: int,
    entry: Callable[[int, int, bool], int],
    main_thread: int,
    gave_up_error: int,
    deleted_error: int,
    /,
) -> object:
    """The capsule for jaxlib. `entry(slot, args, was_interrupted)` returns an error, or 0."""

def route(slot: int, kind: int, offset: int, size: int, /) -> int:
    """The function for a slot. A getter copies the given part of a handle's answers."""

def new_handle(
    owner: object, answers: bytearray, size: int = 0, device: int = -1, storage: object = None, /
) -> int:
    """Keeps `owner` and `storage` alive until jaxlib destroys the handle."""

def owner(handle: int, /) -> Any: ...
def storage(handle: int, /) -> Any: ...
def live_storages(handles: int, count: int, /) -> list[Any] | None:
    """Those of a C array of handles, or None if one is deleted."""

def donate(handle: int, /) -> bool:
    """Deletes a buffer. True, and it lets go of its storage, if nothing else can be reading it."""

def memory_usage(device: int, /) -> tuple[int, int, int, int]:
    """The bytes in use, their peak, the number of allocations, and the largest."""
