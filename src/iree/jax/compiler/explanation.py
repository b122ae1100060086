"""Says in words which kernels a module has, why it is not faster, and what compiling it took."""

import collections
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from iree.jax.compiler import estimates
from iree.jax.compiler.ir import origins, polynomials
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.plan import usage
from iree.jax.compiler.plan.steps import KernelSource, Plan, Role
from iree.jax.compiler.unit import Remark, Unit


class _Cost(NamedTuple):
    rank: int
    text: str


def explain(unit: Unit, examples: Mapping[str, int]) -> str:
    """`examples` has the values that dynamic sizes had in the user's examples, if any."""
    plan = unit.plan
    assert plan
    sizes = _assumed_sizes(plan, examples)
    sections = {
        f"Kernels, the longest first{sizes}": _kernels(plan, examples),
        "Remarks": _remarks(unit),
        f"Memory, at its peak{sizes}": _memory(unit, plan, examples),
        "Passes": (f"{seconds:7.3f} s  {name}" for name, seconds in unit.seconds.items()),
    }
    return "\n\n".join(
        "\n".join([title, *(f"  {line}" for line in list(lines) or ["None."])])
        for title, lines in sections.items()
    )


def _assumed_sizes(plan: Plan, examples: Mapping[str, int]) -> str:
    names = sorted({name for procedure in plan.procedures for name in procedure.variables})
    given = ", ".join(f"{name} = {examples[name]:,}" for name in names if name in examples)
    others = ", ".join(f"{name} = {polynomials.TYPICAL}" for name in names if name not in examples)
    parts = given and f"{given} as in the example", others and f"{others} for want of an example"
    return f", with {' and '.join(filter(None, parts))}" if names else ""


def _kernels(plan: Plan, examples: Mapping[str, int]) -> Iterator[str]:
    used = usage.of_kernels(plan, examples)

    def cost(kernel: KernelSource) -> _Cost:
        if (use := used.get(kernel.name)) is None:
            return _Cost(-1, f"{estimates.describe(usage.at(kernel.time, examples))}, only at load")
        text = estimates.describe(use.time // max(use.launches, 1))
        text += " on one thread" * kernel.name.startswith("loop_")
        if use.launches != 1:
            text += f", and {estimates.describe(use.time)} for {use.launches:,} launches"
        return _Cost(use.rank, text + ", in a loop of unknown length" * use.is_in_open_loop)

    for kernel in sorted(plan.kernels, key=lambda kernel: -cost(kernel).rank):
        yield f"{kernel.name}: {cost(kernel).text}"
        yield from (f"    {line}" for line in kernel.lines or ["(no line of Python)"])


def _memory(unit: Unit, plan: Plan, examples: Mapping[str, int]) -> Iterator[str]:
    def bytes_(size: Size) -> str:
        return f"{usage.at(size, examples):,} bytes"

    stored = plan.initializer.stores
    state = sum(x.nbytes for symbol, x in stored.items() if symbol in unit.mutable)
    fixed = sum(x.nbytes for symbol, x in stored.items() if symbol not in unit.mutable)
    fixed += sum(x.spec.nbytes for x in unit.weights.values() if not x.mutable)
    fixed += sum(map(len, plan.tables.values()))
    yield f"Weights and constants take {bytes_(fixed)}, and the state {bytes_(state)}."
    for procedure in (x for x in plan.procedures if not x.name.startswith("iree_jax$")):
        outputs = [*(port.buffer for port in procedure.results), *procedure.stores.values()]
        new = sum(x.nbytes for x in outputs if x.role in (Role.RESULT, Role.NEXT))
        arena = sum(procedure.regions)
        yield (
            f"{procedure.name} adds {bytes_(arena + new)}: {bytes_(arena)} on the way, "
            f"and {bytes_(new)} for its results and new state."
        )


def _remarks(unit: Unit) -> Iterator[str]:
    for text, count in collections.Counter(map(_sentence, unit.remarks)).items():
        yield text + (f" ({count} times)" if count > 1 else "")


def _sentence(remark: Remark) -> str:
    if remark.location is None:
        return f"The module {remark.text}."
    line = origins.line(remark.location)
    return f"{f'{line}: ' if line else ''}`{remark.primitive}` {remark.text}."
