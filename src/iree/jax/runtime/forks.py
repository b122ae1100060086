"""What a forked child does with what it inherits.

It has only the thread that forked. IREE's workers are gone, and so is whoever held a lock.
"""

import ctypes
import os
import weakref
from typing import Protocol


class Heir(Protocol):
    def after_fork(self) -> None: ...


_heirs: weakref.WeakSet[Heir] = weakref.WeakSet()


def notify(heir: Heir) -> None:
    """Has `heir.after_fork` called in each child, before anything else runs there."""
    _heirs.add(heir)


def abandon(inherited: object) -> None:
    """Keeps an object from being freed, even at exit: IREE would wait for its workers forever."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _notify_all() -> None:
    for heir in list(_heirs):
        heir.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_notify_all)
