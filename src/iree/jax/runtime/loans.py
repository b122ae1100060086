"""Python's memory that IREE refers to: weights, code and large arguments.

IREE lets go of it on whichever thread used it last, which may be a worker that is still tidying up
after its call has returned. For weights the worker does not take the GIL, so it must never have
the last reference. For the others it does, which aborts the process once Python is exiting.
"""

import atexit
import ctypes
import time
import weakref
from collections.abc import Iterable

from iree.jax.runtime import forks

# What a forked child has inherited is never returned.
_SECONDS_AT_EXIT = 2.0
_loans: "weakref.WeakValueDictionary[int, Loan]" = weakref.WeakValueDictionary()


class Loan:
    """Keeps `buffers`, which only IREE may refer to besides, until IREE has returned them.

    While the loan lives, so does `holder`, an object of IREE that keeps them from being returned.
    """

    def __init__(self, buffers: Iterable[object], holder: object = None) -> None:
        self._buffers, self._holder = {id(buffer): buffer for buffer in buffers}, holder
        _loans[id(self)] = self

    def __del__(self) -> None:
        self._holder = None
        if self._is_out():
            # In a cycle, so that the garbage collector asks again.
            overdue = Loan(())
            overdue._buffers, overdue._holder = self._buffers, overdue

    def _is_out(self) -> bool:
        # `sys.getrefcount` would change a count that a worker may be changing too.
        return any(ctypes.c_int32.from_address(address).value > 1 for address in self._buffers)

    def _settle(self, deadline: float) -> None:
        """Afterwards no worker returns the buffers: one has already, or they stay out for good."""
        forks.abandon(self)
        while self._holder is self and self._is_out() and time.monotonic() < deadline:
            time.sleep(0.001)


@atexit.register
def _settle_all() -> None:
    deadline = time.monotonic() + _SECONDS_AT_EXIT
    for loan in [reference() for reference in _loans.valuerefs()]:
        if loan:
            loan._settle(deadline)
