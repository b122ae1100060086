"""Calls a program on a CPU. We allocate and fill in the frame, and the launcher dispatches."""

import ctypes
import functools
from collections.abc import Sequence

from iree.jax.backend import callbacks, options
from iree.jax.backend.built import Call, CpuCode, Routine
from iree.jax.backend.storage import Block, Storage, allocate
from iree.jax.compiler.vm import launcher, runner
from iree.jax.format import frames
from iree.jax.runtime import interrupts
from iree.jax.runtime.binding import rt
from iree.jax.runtime.calls import invoker
from iree.jax.runtime.contexts import load_code
from iree.jax.runtime.device import Device, open_device
from iree.jax.runtime.loans import Loan

# From so many workgroups on, each of IREE's workers claims several at a time.
_MANY_WORKGROUPS, _CLAIMED_AT_ONCE = 16, 8
# The arenas that no call is using, each with its size. A new one would meet page faults.
_idle_arenas: list[tuple[int, Block]] = []


class CpuCaller:
    """Takes one call at a time. Its arguments and results include those without bytes."""

    def __init__(self, built: CpuCode, given: Sequence[callbacks.Callback]) -> None:
        self._built, self._callbacks = built, given
        is_shared = built.initializer.is_shared or built.main.is_shared
        device = open_device(built.driver if is_shared else "local-sync")
        executable, workers = _load(built.code, device)
        context, module = _new_context(device), _launcher()[0]
        size = (built.spare + runner.BOUND_WITH_RUN) * frames.WORD
        context.invoke(module.lookup_function("open"), _listed(executable, size), _listed())
        flags = interrupts.Flags(context, module, device)
        self._frame = frame = flags.memory.cast("q")
        frame[frames.OPERANDS] = built.operands
        frame[frames.TEAM] = team = min(workers, frames.MOST_SHARES)
        workgroups = team * (_CLAIMED_AT_ONCE if team >= _MANY_WORKGROUPS else 1)
        function = module.lookup_function("run" if device.has_workers else "run_inline")
        run = invoker(context, flags, function, device.has_workers)
        self._dispatch = functools.partial(run, _listed(workgroups, built.spare), _listed())
        # The frame has the addresses of the constants that the initializer computes.
        weights = [(x.ctypes.data, x) for x in built.weights.values()]
        self._constants = self._run(built.initializer, weights)
        self._invoke = interrupts.stoppable(self._run_main, built.main.stop, flags)

    def __call__(self, arguments: list[Storage]) -> list[Storage]:
        results: list[Storage] = []
        self._invoke(arguments, results)
        return results

    def _run_main(self, arguments: list[Storage], results: list[Storage]) -> None:
        slots = self._run(main := self._built.main, arguments)
        results[:] = [None if slot is None else slots[slot] for slot in main.results]

    def _run(self, routine: Routine, arguments: Sequence[Storage]) -> list[Storage]:
        """Returns its slots, without the arena."""
        frame, slots = self._frame, [*arguments, *map(allocate, routine.allocations)]
        if routine.arena:
            slots.append((arena := _take_arena(routine.arena))[1])
        for register, slot in routine.bindings:
            frame[register] = slots[slot][0]
        frame[frames.COUNTER] = routine.start
        while True:
            frame[frames.ARRIVALS] = frame[frames.HAS_LEFT] = frame[frames.GATE] = 0
            self._dispatch()
            if (status := frame[frames.STATUS]) == runner.DONE:
                break
            if status != runner.NEEDS_TEAM:
                self._serve(routine.events[status - runner.FIRST_EVENT], slots)
        if routine.arena:
            slots.pop()
            _idle_arenas.append(arena)
        return slots

    def _serve(self, event: str | Call, slots: Sequence[Block]) -> None:
        if isinstance(event, str):
            raise RuntimeError(event)
        number, operands, results = event
        callback = self._callbacks[number]
        found = callbacks.call(callback, [slots[slot] for slot in operands])
        for slot, data in zip(results, found, strict=True):
            ctypes.memmove(slots[slot][0], data.ctypes.data, data.size)


def _take_arena(size: int) -> tuple[int, Block]:
    try:
        arena = _idle_arenas.pop()
    except IndexError:
        return size, allocate(size)
    return arena if arena[0] >= size else (size, allocate(size))


@functools.cache
def _launcher() -> tuple[rt.VmModule, Loan]:
    return load_code(launcher.module(options.machine()))


def _new_context(device: Device) -> rt.VmContext:
    hal = rt.create_hal_module(device.instance, device.hal)
    return rt.VmContext(device.instance, [hal, _launcher()[0]])


@functools.lru_cache(maxsize=256)
def _load(code: bytes, device: Device) -> tuple[rt.VmRef, int]:
    """An executable, which programs with the same kernels share, and the number of workers."""
    buffer, found = rt.VmBuffer(len(code)), _listed()
    memoryview(buffer)[:] = code
    load = _launcher()[0].lookup_function("load")
    _new_context(device).invoke(load, _listed(buffer.ref), found)
    return found.get_as_ref(0), found.get_variant(1)


def _listed(*values: int | rt.VmRef) -> rt.VmVariantList:
    listing = rt.VmVariantList(len(values))
    for value in values:
        (listing.push_int if isinstance(value, int) else listing.push_ref)(value)
    return listing
