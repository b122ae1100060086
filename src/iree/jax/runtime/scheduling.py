"""Keeps a thread that waits for IREE's workers from stalling them.

A worker wakes the waiting thread and only then marks its callback as done, which the woken thread
spins for (iree_async_semaphore_multi_wait). If Linux lets it preempt that worker, it spins for a
whole time slice, milliseconds on every wait. A SCHED_BATCH thread never preempts on waking.
"""

import os
from collections.abc import Callable


def without_preempting(wait: Callable[..., None], *args: object) -> None:
    switched = hasattr(os, "SCHED_BATCH") and _switch(os.SCHED_OTHER, os.SCHED_BATCH)
    try:
        wait(*args)
    finally:
        if switched:
            _switch(os.SCHED_BATCH, os.SCHED_OTHER)


def _switch(old: int, new: int) -> bool:
    """Changes this thread's policy, unless the user chose another or a sandbox forbids it."""
    try:
        if os.sched_getscheduler(0) != old:
            return False
        os.sched_setscheduler(0, new, os.sched_param(0))
    except OSError:
        return False
    return True
