"""Finds how large each allocation can be.

Even with static shapes, IREE passes sizes through globals and jumps, and adds them up when it runs.
A bound that is too low costs an allocation in a call, and nothing worse.
"""

import math
from collections import Counter, defaultdict

from iree.jax.cgen.schedule import Allocation, Call, Schedule, Variable

# What goes on growing is a counter.
_MOST_RISES = 100


def of_allocations(schedule: Schedule) -> dict[Allocation, int]:
    """In bytes. It is 0 where it depends on a dynamic size."""
    steps = [step for routine in schedule.routines for step in routine.steps()]
    known: dict[Variable, float] = defaultdict(int)
    rises: Counter[Variable] = Counter()
    is_settled = False
    while not is_settled:
        is_settled = True
        for step in steps:
            bound = math.inf if isinstance(step, Call) else step.value.bound(known)
            if step.target and bound > known[step.target]:
                rises[step.target] += 1
                is_runaway = rises[step.target] > _MOST_RISES or bound > 2**62
                known[step.target], is_settled = math.inf if is_runaway else bound, False
    found = {step: known[step.target] for step in steps if isinstance(step, Allocation)}
    return {step: 0 if size == math.inf else int(size) for step, size in found.items()}
