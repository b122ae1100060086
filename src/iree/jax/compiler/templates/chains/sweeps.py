"""Orders a chain's work in sweeps along a row, and finds the columns that sweeps may skip.

A reduction is known once its sweep has ended, so all that reads it goes into a later one.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from iree.jax.compiler.ir.named_axes import Axis
from iree.jax.compiler.templates.chains import terms
from iree.jax.compiler.templates.chains.terms import Constant, Dot, Given, Map, Reduce, Term


class Sweep(NamedTuple):
    """One pass along the rows, which feeds its reductions and the matmuls that are `consumers`.

    It first computes `products`. It writes out the matrices of `outputs`, which are sums across
    rows that the kernel leaves to others. `loaded` and `stored` give the slot of scratch memory in
    which a term waits for a later sweep. `fixed` are the terms that are equal in all columns.
    """

    reductions: Sequence[Reduce]
    consumers: Sequence[Dot]
    outputs: Sequence[Reduce]
    products: Sequence[Dot]
    fixed: Sequence[Term]
    loaded: Mapping[Term, int]
    stored: Mapping[Term, int]


class Mask(NamedTuple):
    """Unless `truth` equals `shows`, a score is `hidden`. `top` is each row's largest score."""

    truth: Term
    shows: bool
    hidden: Constant
    top: Reduce


def matrix_of(work: Term) -> Term:
    """What a reduction or a consuming matmul reads of the chain."""
    return next(x for x in work.operands if not isinstance(x, Given))


def schedule(sinks: Sequence[Term], column: Axis) -> list[Sweep]:
    @functools.cache
    def first_sweep(term: Term) -> int:
        return max(map(first_sweep, term.operands), default=0) + isinstance(term, Reduce)

    work = [x for x in terms.walk(sinks) if isinstance(x, Reduce) or x in sinks]
    numbers = {x: first_sweep(matrix_of(x)) for x in work}
    made: dict[Term, int] = {}
    last_read: dict[Term, int] = {}

    def is_at_hand(term: Term) -> bool:
        return column not in term.axes or term in made or isinstance(term, Dot)

    parts = []
    for number in range(1 + max(numbers.values())):
        own = [x for x in work if numbers[x] == number]
        needed = terms.walk(map(matrix_of, own), is_at_hand)
        last_read |= {x: number for x in needed if x in made}
        made |= {x: number for x in needed if column in x.axes and x.is_costly and x not in made}
        parts.append((own, needed))
    slots = _assign_slots(made, last_read)
    return [
        Sweep(
            [x for x in own if isinstance(x, Reduce) and column in x.summed],
            [x for x in own if isinstance(x, Dot)],
            [x for x in own if isinstance(x, Reduce) and column not in x.summed],
            [x for x in needed if isinstance(x, Dot) and made[x] == number],
            [x for x in needed if column not in x.axes],
            {x: slots[x] for x in needed if x in slots and made[x] < number},
            {x: slots[x] for x in needed if x in slots and made[x] == number},
        )
        for number, (own, needed) in enumerate(parts)
    ]


def _assign_slots(made: Mapping[Term, int], last_read: Mapping[Term, int]) -> dict[Term, int]:
    """A sweep loads an element before it stores one, so it may store into a slot that it reads."""
    slots: dict[Term, int] = {}
    for term in (x for x in made if x in last_read):
        taken = {slot for other, slot in slots.items() if last_read[other] > made[term]}
        slots[term] = next(slot for slot in itertools.count() if slot not in taken)
    return slots


def find_mask(sweeps: Sequence[Sweep]) -> Mask | None:
    """The mask before a softmax, if hidden scores add only zeros to all that follows.

    That holds where the power of a hidden score is zero, which the kernel must check.
    """
    first, *later = sweeps
    if first.consumers or first.outputs or [x.combiner for x in first.reductions] != ["maximum"]:
        return None
    (top,) = first.reductions
    if not _is(scores := top.operands[0], "select") or scores.operands[0].is_costly:
        return None
    truth, *arms = scores.operands
    if (hidden := next((x for x in arms if isinstance(x, Constant)), None)) is None:
        return None
    mask = Mask(truth, hidden is arms[1], hidden, top)
    work = [x for sweep in later for x in (*sweep.reductions, *sweep.consumers, *sweep.outputs)]
    # What follows from a hidden score is zero, or else perhaps infinite.
    zeros, others = set[Term](), {scores}
    for term in (x for x in terms.walk(work) if isinstance(x, Map | Constant)):
        if _is_zero(term, mask, zeros, others):
            zeros.add(term)
        elif any(x in others or (x in zeros and x.operands) for x in term.operands):
            others.add(term)
    are_sums = all(x.combiner == "add" for x in work if isinstance(x, Reduce))
    return mask if are_sums and zeros.issuperset(map(matrix_of, work)) else None


def _is_zero(term: Term, mask: Mask, zeros: Set[Term], others: Set[Term]) -> bool:
    """Whether a term is zero at hidden scores, given those of its operands that are."""
    if not isinstance(term, Map):
        return isinstance(term, Constant) and term.number == 0
    given = [x in zeros for x in term.operands]
    match term.function:
        case "exponential":
            (shifted,), top = term.operands, mask.top
            return _is(shifted, "subtract") and shifted.operands == (top.operands[0], top)
        case "select" if term.operands[0] is mask.truth:
            return given[1 + mask.shows]
        case "select":
            return all(given[1:])
        case "multiply":
            return any(given) and others.isdisjoint(term.operands)
        case "divide":
            return given == [True, False] and others.isdisjoint(term.operands)
        case "convert" | "negate":
            return given[0]
        case "add" | "subtract":
            return all(given)
    return False


def _is(term: Term, function: str) -> bool:
    return isinstance(term, Map) and term.function == function
