"""Splits a chain into the phases that can each run at one place in the program.

A gradient needs what the forward pass has led to, so it is a later phase, which computes the
matrix again.
"""

from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.fusion import regions
from iree.jax.compiler.ir import control_flow, ops, table
from iree.jax.compiler.ir.named_axes import Named, reshaped
from iree.jax.compiler.kernels import calls
from iree.jax.compiler.templates.chains import terms
from iree.jax.compiler.templates.chains.terms import Chain, Given, Sink


def split(chain: Chain) -> list[Chain]:
    found: list[list[Sink]] = []
    for sink in sorted(chain.sinks, key=lambda x: regions.in_order(x.value.owner.operation)):
        if found and _can_join(found[-1], sink):
            found[-1].append(sink)
        else:
            found.append([sink])
    return [chain._replace(sinks=sinks) for sinks in found]


def place(phase: Chain) -> ir.Operation:
    """The operation before which all that a phase is given has been computed."""
    return phase.sinks[-1].value.owner.operation


def replace(phase: Chain, results: Sequence[Named]) -> None:
    """Has the program use these, which stand just before the phase's place, for its sinks."""
    followers = _followers(phase.sinks[:-1], last := place(phase))
    assert followers is not None
    with ir.InsertionPoint(last):
        pairs = zip(phase.sinks, results, strict=True)
        found = [reshaped(x.arranged(sink.axes), ops.shape(sink.value)) for sink, x in pairs]
    for op in followers:
        op.move_before(last)
    for sink, value in zip(phase.sinks, found, strict=True):
        sink.value.replace_all_uses_with(value)


def _can_join(earlier: Sequence[Sink], sink: Sink) -> bool:
    if (followers := _followers(earlier, sink.value.owner.operation)) is None:
        return False
    delayed = {x.value for x in earlier} | {x for op in followers for x in op.results}
    return not any(isinstance(x, Given) and x.value in delayed for x in terms.walk([sink.term]))


def _followers(sinks: Sequence[Sink], last: ir.Operation) -> list[ir.Operation] | None:
    """What follows from the sinks before `last`, in order, or None if it cannot all wait."""
    found: list[ir.Operation] = []
    for op in regions.followers([sink.value.owner.operation for sink in sinks]):
        if not op.is_before_in_block(last):
            break
        if not _may_wait(op) or len(found) == choices.MOST_DELAYED_OPERATIONS:
            return None
        found.append(op)
    return found


def _may_wait(op: ir.Operation) -> bool:
    if op.name == "stablehlo.custom_call":
        return ops.is_call_to(op, calls.KERNEL_CALL)
    return op.name in table.TRAITS and op.name not in (control_flow.WHILE, *control_flow.BRANCHES)
