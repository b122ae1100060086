"""Makes the plan of a module, and decides whether it needs threads."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping

from iree.jax.compiler import choices, estimates
from iree.jax.compiler.kernels import gpu
from iree.jax.compiler.plan import placing, sharing, verifier
from iree.jax.compiler.plan.placing import Placement
from iree.jax.compiler.plan.steps import (
    Branch,
    Buffer,
    Copy,
    Loop,
    Plan,
    Port,
    Procedure,
    Step,
    Steps,
    Swap,
)
from iree.jax.compiler.planner import building
from iree.jax.compiler.unit import Remark, Unit
from iree.jax.format.arrays import ALIGNMENT


def make(unit: Unit) -> None:
    reader, parts = building.Reader(unit), [op.operation for op in unit.module.body.operations]
    functions = [op for op in parts if op.name == "func.func"]
    subroutines, place = reader.subroutines, functools.partial(planned, is_for_cpu=unit.is_for_cpu)
    for function in (op for op in functions if "sym_visibility" in op.attributes):
        subroutine = place(reader.procedure(function))
        subroutines[subroutine.name] = subroutine
    heirs = {argument.arg_number: result for argument, result in unit.donated.items()}
    public = (op for op in functions if "sym_visibility" not in op.attributes)
    procedures = [place(reader.procedure(function), heirs) for function in public]
    initializer = place(reader.initializer([op for op in parts if op.name == "util.initializer"]))
    unit.plan = Plan(initializer, procedures, subroutines, list(reader.kernels()), reader.tables)


def choose_threading(unit: Unit) -> None:
    """Has a module run on the calling thread, if all its procedures are short at any size."""
    assert unit.machine and unit.plan
    if all(sharing.is_worth_threads(x, unit.plan.subroutines) == 0 for x in unit.plan.procedures):
        platform = dataclasses.replace(unit.machine.platform, driver="local-sync")
        unit.machine = dataclasses.replace(unit.machine, platform=platform)
        time = estimates.describe(choices.WORTH_WAKING)
        reason = f"no call has {time} of work that threads could share"
        unit.remarks.append(Remark(f"runs on the calling thread: {reason}"))


def planned(
    procedure: Procedure, heirs: Mapping[int, int] | None = None, *, is_for_cpu: bool = True
) -> Procedure:
    """The same procedure over the buffers that have memory, once that is proven right."""
    alignment = ALIGNMENT if is_for_cpu else gpu.ALIGNMENT
    placement = placing.place(procedure, heirs or {}, is_for_cpu, alignment)
    verifier.verify(procedure, placement)
    homes = placement.homes
    return dataclasses.replace(
        procedure,
        results=tuple(port._replace(buffer=homes[port.buffer]) for port in procedure.results),
        steps=tuple(_placed(procedure.steps, placement)),
        stores={symbol: homes[buffer] for symbol, buffer in procedure.stores.items()},
        regions=placement.regions,
        spots=placement.spots,
    )


def _placed(block: Steps, placement: Placement) -> Iterator[Step]:
    homes = placement.homes

    def moved(item: object) -> object:
        if isinstance(item, Port):
            return item._replace(buffer=homes[item.buffer])
        if isinstance(item, tuple):
            return tuple(map(moved, item))
        return homes[item] if isinstance(item, Buffer) else item

    for step in block:
        match step:
            case Copy(source, target) if homes[source] is not homes[target]:
                yield (Swap if step in placement.swaps else Copy)(homes[source], homes[target])
            case Copy():
                pass
            case Branch(choice, arms):
                yield Branch(homes[choice], tuple(tuple(_placed(arm, placement)) for arm in arms))
            case Loop(test, condition, body):
                test, body = (tuple(_placed(part, placement)) for part in (test, body))
                yield Loop(test, homes[condition], body, step.iterations)
            case _:
                yield type(step)(*map(moved, vars(step).values()))  # type: ignore[arg-type]
