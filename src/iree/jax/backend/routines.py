"""Turns a plan into linked kernels, instructions, and the routines that `cpu_calls` follows."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from iree.jax.backend import options
from iree.jax.backend.built import Call, CpuCode, Routine
from iree.jax.backend.incoming import Incoming
from iree.jax.compiler.plan.steps import Buffer, Callback, Plan, Port, Procedure, Role
from iree.jax.compiler.vm import instructions, launcher
from iree.jax.compiler.vm.instructions import ARENA, PROGRAM, Entry
from iree.jax.format import callbacks, stops
from iree.jax.format.arrays import Array, aligned, as_bytes


def assemble(program: Incoming, plan: Plan, weights: Mapping[str, Array], driver: str) -> CpuCode:
    encoded = instructions.encode(plan, {}, {key: x.nbytes for key, x in weights.items()})
    (entry,), first = encoded.entries, encoded.initializer
    constants = {PROGRAM: np.concatenate(encoded.data)}
    constants |= {x: weights[str(x.key)] for x in first.bindings if x.role is Role.CONSTANT}
    initializer = _routine(first, {x: i for i, x in enumerate(constants)}, len(constants), [])

    arguments = dict(zip(_buffers(entry.procedure.arguments), program.passed, strict=True))
    returned = dict(zip(program.returned, _buffers(entry.procedure.results), strict=True))
    results = [returned.get(index) for index in range(len(program.results))]
    return CpuCode(
        launcher.executable(options.machine(), encoded.kernels, program.name),
        {str(slot): aligned(as_bytes(x)) for slot, x in enumerate(constants.values())},
        driver,
        overwritten(program, entry.procedure),
        initializer,
        _routine(entry, arguments, len(program.arguments), results),
        encoded.operands,
        encoded.frame_words,
    )


def overwritten(program: Incoming, procedure: Procedure) -> list[int]:
    """The arguments that a procedure writes to or returns."""
    taken = {*procedure.overwritten, *_buffers(procedure.results)}
    passed = zip(_buffers(procedure.arguments), program.passed, strict=True)
    return [index for buffer, index in passed if buffer in taken]


def _routine(
    entry: Entry, given: Mapping[Buffer, int], first_new: int, results: Sequence[Buffer | None]
) -> Routine:
    needed = dict.fromkeys([*entry.bindings, *filter(None, results)])
    new = [x for x in needed if x not in given and x is not ARENA]
    slots = {**given, **{x: slot for slot, x in enumerate([*new, ARENA], first_new)}}

    def call(callback: Callback) -> Call:
        ports = callback.operands, callback.results
        return Call(callbacks.number(callback.name), *([slots[x.buffer] for x in p] for p in ports))

    procedure, events = entry.procedure, entry.events
    is_pure = not procedure.overwritten and all(isinstance(event, str) for event in events)
    return Routine(
        entry.start,
        [buffer.nbytes for buffer in new],
        sum(procedure.regions),
        list(enumerate(map(slots.__getitem__, entry.bindings), entry.first_register)),
        [None if buffer is None else slots[buffer] for buffer in results],
        [event if isinstance(event, str) else call(event) for event in events],
        bool(entry.is_shared),
        (stops.PURE if is_pure else stops.IMPURE) if procedure.can_be_stopped else None,
    )


def _buffers(ports: Iterable[Port]) -> list[Buffer]:
    return [port.buffer for port in ports]
