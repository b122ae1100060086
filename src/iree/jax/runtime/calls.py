"""Calls of one function of a loaded module."""

import functools
import mmap
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from iree.jax.errors import CheckError, Error
from iree.jax.format import checks, frames, memory, stops
from iree.jax.format.arrays import ALIGNMENT, Array, ArraySpec
from iree.jax.runtime import callbacks, interrupts
from iree.jax.runtime.binding import rt
from iree.jax.runtime.device import IREE_ERRORS, Device
from iree.jax.runtime.loans import Loan
from iree.jax.runtime.scheduling import without_preempting

# Copying fewer bytes takes less time than avoiding it.
_LARGE = 2**16
# A function keeps the buffers of small calls for so many sets of shapes.
_MOST_SHORTCUTS = 64
_SHAPE = operator.attrgetter("shape")
_IMMUTABLE = int(rt.BufferUsage.SHARING_IMMUTABLE)

Call = Callable[[Sequence[Array]], list[Array]]


class Sharing(NamedTuple):
    """What a function on a CPU lets a call do without a copy."""

    # It keeps no argument's buffer after the call.
    frees_arguments: bool = False
    # It reads an argument that is aligned like this where it lies.
    alignment: int | None = None
    # No result is a part of its state.
    gives_results: bool = False
    # It runs on the calling thread at those sizes at which its team is of one.
    runs_inline: bool = False


class Caller:
    """Takes and returns flat lists of arrays, which fit the function's signature. One at a time."""

    def __init__(
        self,
        context: rt.VmContext,
        flags: interrupts.Flags,
        function: rt.VmFunction,
        device: Device,
        specs: tuple[Sequence[ArraySpec], Sequence[ArraySpec]],
        sharing: Sharing,
    ) -> None:
        self._name, self._device, (self._arguments, self._results) = function.name, device, specs
        self._invoke = invoker(context, flags, function, device.has_workers)
        self._sharing = sharing if device.shares_host_memory else Sharing()
        if self._sharing.runs_inline:
            self._invoke_inline = invoker(context, flags, function, has_workers=False)
            self._frame = flags.memory.cast("q")
        self._is_static = all(x.is_static for x in self._arguments)
        # By the arguments' shapes, which a static function need not look at.
        self._shortcuts: dict[object, Call] = {}
        # What IREE may still be using when a call has ended.
        self._last_loans: Sequence[Loan] = ()
        self._failed_arguments: Sequence[Array] = ()

    def call(self, arrays: Sequence[Array]) -> list[Array]:
        key = self._is_static or tuple(map(_SHAPE, arrays))
        try:
            if shortcut := self._shortcuts.get(key):
                return shortcut(arrays)
            results = self._call_and_check(arrays)
            if self._sharing.frees_arguments and all(map(_is_small, (*arrays, *results))):
                if len(self._shortcuts) == _MOST_SHORTCUTS:
                    self._shortcuts.clear()
                self._shortcuts[key] = self._make_shortcut(arrays, results)
            return results
        except BaseException as error:
            # Work that is still queued may read the arguments.
            self._shortcuts, self._failed_arguments = {}, arrays if self._last_loans else ()
            callbacks.raise_failure()
            if not isinstance(error, (*IREE_ERRORS, MemoryError)):
                raise
            if (message := checks.message_in(str(error))) is not None:
                raise CheckError(message) from None
            if stops.STATE_LOST in str(error):
                raise Error(
                    f"The state is lost: {stops.STATE_LOST}. Set one with load_state(), or load "
                    "the module again."
                ) from None
            if memory.is_exhausted(error):
                raise memory.exhausted(f"{self._name}()", error) from None
            raise Error(f"{self._name}() failed in IREE's runtime: {error}") from None

    def _call_and_check(self, arrays: Sequence[Array]) -> list[Array]:
        self._device.bind_thread()
        (inputs, borrowed), outputs = self._pass(arrays), rt.VmVariantList(len(self._results))
        self._invoke(inputs, outputs)
        self._failed_arguments = ()
        results: list[Array] = []
        for index, spec in enumerate(self._results):
            result = self._device.view(view := outputs.get_as_object(index, rt.HalBufferView), spec)
            is_own = result.nbytes >= _LARGE and self._is_own(view, result, *borrowed, *results)
            results.append(result if is_own else result.copy())
        return results

    def _make_shortcut(self, given: Sequence[Array], found: Sequence[Array]) -> Call:
        """Repeats the last call on other values. It reuses its buffers, and checks no types."""
        pairs = [self._device.empty(array.shape, array.dtype) for array in given]
        inputs, outputs = _as_list([view for view, _ in pairs]), rt.VmVariantList(0)
        slots = [(index, slot) for index, (_, slot) in enumerate(pairs)]
        types = [(index, array.shape, array.dtype) for index, array in enumerate(found)]
        is_inline = self._sharing.runs_inline and self._frame[frames.TEAM] == 1
        invoke = self._invoke_inline if is_inline else self._invoke
        get, view_type = outputs.get_as_object, rt.HalBufferView

        def call(arrays: Sequence[Array]) -> list[Array]:
            for index, slot in slots:
                slot[...] = arrays[index]
            invoke(inputs, outputs)
            results = []
            for index, shape, dtype in types:
                results.append(np.ndarray(shape, dtype, get(index, view_type).map()).copy())
            return results

        return call

    def _pass(self, arrays: Sequence[Array]) -> tuple[rt.VmVariantList, list[Array]]:
        """The arguments on the device, and those of them that are borrowed."""
        device, alignment = self._device, self._sharing.alignment
        views, borrowed, loans = [], [], []
        for array in arrays:
            if alignment and _can_be_borrowed(array, alignment):
                view, loan = device.borrow(array)
                borrowed.append(array)
                loans.append(loan)
            else:
                view = device.put(array)
            views.append(view)
        # A worker that let go of one last would have to wait for the GIL.
        self._last_loans = loans or self._last_loans
        return _as_list(views), borrowed

    def _is_own(self, view: rt.HalBufferView, result: Array, *others: Array) -> bool:
        """Whether nothing else can read or write a result's memory."""
        return (
            self._sharing.gives_results
            and not view.get_buffer().allowed_usage() & _IMMUTABLE
            and not any(np.may_share_memory(result, other) for other in others)
        )


def invoker(
    context: rt.VmContext, flags: interrupts.Flags, function: rt.VmFunction, has_workers: bool
) -> interrupts.Invoke:
    """What runs a function on lists of IREE's values."""
    invoke = functools.partial(context.invoke, function)
    if has_workers:
        invoke = functools.partial(without_preempting, invoke)
    return interrupts.stoppable(invoke, function.reflection.get(stops.ATTRIBUTE), flags)


def _is_small(array: Array) -> bool:
    return 0 < array.nbytes < _LARGE


def _can_be_borrowed(array: Array, alignment: int) -> bool:
    if array.nbytes < _LARGE or not array.flags.c_contiguous:
        return False
    start = array.ctypes.data
    # A kernel may read the whole of an array's last vector, which must not reach another page.
    room = -(start + array.nbytes) % mmap.PAGESIZE
    return not start % alignment and (not start % ALIGNMENT or room >= ALIGNMENT)


def _as_list(views: Sequence[rt.HalBufferView]) -> rt.VmVariantList:
    values = rt.VmVariantList(len(views))
    for view in views:
        values.push_ref(view)
    return values
