"""Calls of one function of a loaded module."""

import functools
from collections.abc import Sequence

from iree.jax.errors import CheckError, Error
from iree.jax.format import checks, memory
from iree.jax.format.arrays import Array, ArraySpec
from iree.jax.runtime.binding import rt
from iree.jax.runtime.device import IREE_ERRORS, Device
from iree.jax.runtime.scheduling import without_preempting


class Caller:
    """Takes and returns flat lists of arrays, which fit the function's signature. One at a time."""

    def __init__(
        self,
        context: rt.VmContext,
        function: rt.VmFunction,
        device: Device,
        results: Sequence[ArraySpec],
        reusable: Sequence[ArraySpec] | None,
    ) -> None:
        """`reusable` has the arguments' types, if the function can keep none of their buffers."""
        self._name, self._device, self._results = function.name, device, results
        self._invoke = functools.partial(context.invoke, function)
        if device.has_workers:
            self._invoke = functools.partial(without_preempting, self._invoke)
        self._reusable = reusable if device.shares_host_memory else None
        self._slots: tuple[rt.VmVariantList, list[Array]] | None = None

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        device, outputs = self._device, rt.VmVariantList(len(self._results))
        try:
            inputs = self._inputs(arrays)
            self._invoke(inputs, outputs)
            return [
                device.get(outputs.get_as_object(index, rt.HalBufferView), spec)
                for index, spec in enumerate(self._results)
            ]
        except (*IREE_ERRORS, MemoryError) as error:
            # Work that is still queued may read the arguments.
            self._slots = None
            if (message := checks.message_in(str(error))) is not None:
                raise CheckError(message) from None
            if memory.is_exhausted(error):
                raise memory.exhausted(f"{self._name}()", error) from None
            raise Error(f"{self._name}() failed in IREE's runtime: {error}") from None

    def _inputs(self, arrays: Sequence[Array]) -> rt.VmVariantList:
        if self._reusable is None:
            return _as_list([self._device.put(array) for array in arrays])
        if self._slots is None:
            pairs = [self._device.empty(spec.shape, spec.dtype) for spec in self._reusable]
            self._slots = _as_list([view for view, _ in pairs]), [slot for _, slot in pairs]
        inputs, slots = self._slots
        for slot, array in zip(slots, arrays, strict=True):
            slot[...] = array
        return inputs


def _as_list(views: Sequence[rt.HalBufferView]) -> rt.VmVariantList:
    values = rt.VmVariantList(len(views))
    for view in views:
        values.push_ref(view)
    return values
