"""Estimates how much of a call's time threads could share, as a function of its sizes."""

import collections
from collections.abc import Iterator, Mapping

from iree.jax.compiler import choices
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.plan import steps
from iree.jax.compiler.plan.steps import Call, Clear, Copy, Launch, Loop, Procedure, Step, Steps


def is_worth_threads(procedure: Procedure, subroutines: Mapping[str, Procedure]) -> Size:
    """1 if a call gains more from the workers than it takes to wake them, and otherwise 0."""
    times: dict[Size, Size] = collections.defaultdict(int)
    for workgroups, time in _work(procedure.steps, subroutines):
        times[workgroups] += time
    fixed = sum(time for n, time in times.items() if isinstance(n, int) and n > 1)
    if isinstance(fixed, int) and fixed >= choices.WORTH_WAKING:
        return 1
    shared = sum(polynomials.apply(">", n, 1) * time for n, time in times.items())
    return polynomials.apply(">=", shared, choices.WORTH_WAKING)


def workgroups_to_move(nbytes: Size) -> Size:
    """How many workgroups share a copy of so many bytes, or a fill with zeros."""
    return polynomials.ceil_divide(nbytes, choices.BYTES_MOVED_PER_WORKGROUP)


def _work(block: Steps, subroutines: Mapping[str, Procedure]) -> Iterator[tuple[Size, Size]]:
    """The workgroups and the time of each launch. A time that is unknown counts as long."""
    for step in block:
        match step:
            case Launch(workgroups=workgroups, time=time):
                yield workgroups, choices.WORTH_WAKING if time is None else time
            case Copy(target=target) | Clear(target):
                yield workgroups_to_move(target.nbytes), target.nbytes * choices.MOVED_BYTE
            case Call(name):
                yield from _work(subroutines[name].steps, subroutines)
            case Loop(iterations=count):
                for workgroups, time in _work_inside(step, subroutines):
                    yield workgroups, choices.WORTH_WAKING if count is None else time * count
            case _:
                yield from _work_inside(step, subroutines)


def _work_inside(step: Step, subroutines: Mapping[str, Procedure]) -> Iterator[tuple[Size, Size]]:
    return (work for block in steps.blocks(step) for work in _work(block, subroutines))
