"""Counts how often a plan launches each kernel, and for how long, at given dynamic sizes."""

import collections
from collections.abc import Mapping
from dataclasses import dataclass

from iree.jax.compiler import choices
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.polynomials import Atom, Polynomial, Size
from iree.jax.compiler.plan import steps
from iree.jax.compiler.plan.steps import Call, Launch, Loop, Plan, Steps


@dataclass
class Usage:
    """A kernel's part in one call of each procedure, if every branch were taken.

    `launches` and `time` count a loop of unknown length once, and `rank` several times.
    """

    launches: int = 0
    time: int = 0
    rank: int = 0
    is_in_open_loop: bool = False


def of_kernels(plan: Plan, values: Mapping[str, int]) -> dict[str, Usage]:
    """The usage of each kernel, by name. One that runs only when loading is left out."""
    found: dict[str, Usage] = collections.defaultdict(Usage)

    def visit(block: Steps, count: int, open_loops: int) -> None:
        for step in block:
            match step:
                case Launch(kernel):
                    usage, time = found[plan.kernels[kernel].name], at(step.time or 0, values)
                    usage.launches += count
                    usage.time += count * time
                    usage.rank += count * time * choices.GUESSED_ITERATIONS**open_loops
                    usage.is_in_open_loop |= open_loops > 0
                case Call(name):
                    visit(plan.subroutines[name].steps, count, open_loops)
                case Loop(test, _, body, None):
                    visit((*test, *body), count, open_loops + 1)
                case Loop(test, _, body, iterations):
                    visit(test, count * (at(iterations, values) + 1), open_loops)
                    visit(body, count * at(iterations, values), open_loops)
                case _:
                    for arm in steps.blocks(step):
                        visit(arm, count, open_loops)

    for procedure in plan.procedures:
        visit(procedure.steps, 1, 0)
    return dict(found)


def at(size: Size, values: Mapping[str, int]) -> int:
    """The value of a size, where variables that `values` lacks have their typical ones."""

    def value_of(atom: Atom) -> int:
        if atom.definition is None:
            return values.get(atom.name, atom.typical)
        name, a, b = atom.definition
        return int(polynomials.apply(name, at(a, values), at(b, values)))

    return int(size.evaluate(value_of, polynomials.apply) if isinstance(size, Polynomial) else size)
