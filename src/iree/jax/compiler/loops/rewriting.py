"""Walks and rewrites expressions without recursion, which a long chain of them would exhaust."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from iree.jax.compiler.loops import expressions, indices
from iree.jax.compiler.loops.nodes import (
    STRIP,
    Apply,
    Axis,
    Clamp,
    Index,
    IndexValue,
    Load,
    Node,
    Quotient,
    Reduce,
    Remainder,
    Scan,
    Total,
)

# What stands for each node. One that is absent stays as it is.
Changes = dict[Any, Any]
Operands = Callable[[Node], Sequence[Node]]


def _own_operands(node: Node) -> Sequence[Node]:
    return node.operands


def walk(
    roots: Iterable[Node], operands: Operands = _own_operands, done: Container[Node] = ()
) -> Iterator[Node]:
    """Each node once, after its operands. Those that are `done` are not entered."""
    seen: set[Node] = set()
    pending: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while pending:
        for node in pending[-1][1]:
            if node not in seen and node not in done:
                seen.add(node)
                pending.append((node, iter(operands(node))))
                break
        else:
            if (finished := pending.pop()[0]) is not None:
                yield finished


def rewritten(
    roots: Iterable[Node],
    changes: Mapping[Any, Node],
    rule: Callable[[Any], Node] | None = None,
    operands: Operands = _own_operands,
) -> Changes:
    """What the nodes become if some are changed, and if `rule` then gets each of the others."""
    found: Changes = dict(changes)
    for node in walk(roots, operands, changes):
        new = rebuilt(node, found)
        if (new := rule(new) if rule else new) is not node:
            found[node] = new
    return found


def substituted(roots: Sequence[Node], values: Mapping[Axis, Index]) -> list[Any]:
    """The nodes, with an index in place of each of these axes."""
    changes = {axis: index for axis, index in values.items() if index is not indices.of(axis)}
    if not changes:
        return list(roots)
    axes = frozenset(changes)
    found = rewritten(roots, changes, None, lambda x: x.operands if x.axes & axes else ())
    return [found.get(root, root) for root in roots]


def rebuilt(node: Node, changes: Changes) -> Node:
    """A node with changed operands, simplified. A term of an index may become a whole index."""
    if not any(x in changes for x in node.operands):
        return node
    new = [changes.get(x, x) for x in node.operands]
    match node:
        case Apply(name, dtype):
            return expressions.apply(name, dtype, *new)
        case Index(terms, constant):
            return indices.total(zip(new, (factor for _, factor in terms), strict=True), constant)
        case Load(array):
            return expressions.load(array, tuple(new))
        case IndexValue(dtype):
            return expressions.number(new[0], dtype)
        case Clamp(_, limit):
            return expressions.clamped(new[0], limit)
        case Quotient(_, divisor):
            return indices.quotient(new[0], divisor)
        case Remainder(_, divisor):
            return indices.remainder(new[0], divisor)
        case Total(_, number):
            return Total(new[0], number)
        case Scan(name, along):
            return Scan(name, _axes_in(along, changes)[-1], new[0])
    assert isinstance(node, Reduce)
    over: tuple[Axis, ...] = tuple(x for axis in node.over for x in _axes_in(axis, changes))
    count = len(node.terms)
    given, starts, combiner = (tuple(new[i : i + count]) for i in range(0, len(new), count))
    return Reduce(over, given, starts, combiner, node.block)


def _axes_in(axis: Axis, changes: Changes) -> Any:
    """The axes that one has been split into. An axis that counts strips is no loop of a nest."""
    return [x for x in changes[axis].operands if x.number != STRIP] if axis in changes else [axis]
