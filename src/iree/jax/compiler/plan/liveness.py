"""Finds when each buffer holds something that may still be read.

A step has two moments: one at which it reads, and the next, at which it writes. A buffer's lifetime
is a set of moments, as the bits of an integer. Buffers with disjoint lifetimes can share memory.
"""

import collections
from collections.abc import Iterable

from iree.jax.compiler.plan import steps
from iree.jax.compiler.plan.steps import Branch, Buffer, Copy, Loop, Procedure, Role, Step


class Liveness:
    def __init__(self, procedure: Procedure) -> None:
        self.lifetimes: dict[Buffer, int] = collections.defaultdict(int)
        # For each copy, the moment at which it writes, and how many loops are around it.
        self.copies: dict[Copy, tuple[int, int]] = {}
        # A call that fails leaves the state as it was.
        self._state = [x for x in procedure.buffers if x.role is Role.STATE]
        # The walk goes backwards, and so do the numbers of the moments.
        self._now = 0
        # The live buffers, each with the moment from which it has been.
        self._live: dict[Buffer, int] = {}
        self._revive(port.buffer for port in procedure.results)
        self._revive(procedure.stores.values())
        self._now += 1
        self._walk(procedure.steps, 0)
        self._end(list(self._live))

    def _walk(self, block: steps.Steps, depth: int) -> None:
        for step in reversed(block):
            if isinstance(step, Loop):
                self._loop(step, depth + 1)
            elif isinstance(step, Branch):
                self._branch(step, depth)
            else:
                self._step(step, depth)

    def _step(self, step: Step, depth: int) -> None:
        read, written = self._read(step), steps.written(step)
        self._revive(written)
        if isinstance(step, Copy):
            # Its source may become its target, if nothing reads the source later.
            self.copies[step] = 1 << self._now, depth
        else:
            self._revive(read)
        self._now += 1
        self._end(x for x in written if x not in read)
        self._revive(read)
        self._now += 1

    def _branch(self, branch: Branch, depth: int) -> None:
        after, before = set(self._live), {branch.choice}
        for arm in branch.arms:
            self._become(after)
            self._walk(arm, depth)
            before.update(self._live)
        self._become(before)

    def _loop(self, loop: Loop, depth: int) -> None:
        after = set(self._live)
        self._become(self._needed((loop,), after))
        self._walk(loop.body, depth)
        self._become({*after, *self._live, loop.condition})
        self._walk(loop.test, depth)

    def _needed(self, block: steps.Steps, after: set[Buffer]) -> set[Buffer]:
        """The buffers that are live before a block, given those that are live `after` it."""
        live = set(after)
        for step in reversed(block):
            if isinstance(step, Loop):
                # Whatever a later iteration needs from before the loop, the first does too.
                live |= {step.condition, *self._needed(step.body, live)}
                live = self._needed(step.test, live)
            elif isinstance(step, Branch):
                live = {step.choice}.union(*(self._needed(arm, live) for arm in step.arms))
            else:
                live.difference_update(steps.written(step))
                live.update(self._read(step))
        return live

    def _read(self, step: Step) -> tuple[Buffer, ...]:
        return *steps.read(step), *(self._state if steps.may_fail(step) else ())

    def _become(self, live: set[Buffer]) -> None:
        self._end([x for x in self._live if x not in live])
        self._revive(live)
        self._now += 1

    def _revive(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self._live.setdefault(buffer, self._now)

    def _end(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self.lifetimes[buffer] |= (1 << self._now) - (1 << self._live.pop(buffer))
