"""Prints the loop IR. Blocks that compute the same print alike, so a listing is also a key."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from iree.jax.compiler.loops import expressions
from iree.jax.compiler.loops.nodes import (
    Apply,
    Array,
    Axis,
    Clamp,
    Constant,
    Index,
    IndexValue,
    Load,
    Node,
    Parameter,
    Quotient,
    Reduce,
    Remainder,
    Scan,
    Total,
)
from iree.jax.compiler.loops.statements import (
    AnyActive,
    Block,
    Branch,
    Call,
    Compute,
    Fused,
    Loop,
    Nest,
    Statement,
)


def text(block: Block, given: Sequence[Array], with_reasons: bool = False) -> str:
    printer = _Printer(with_reasons)
    return "\n".join([f"given {printer.declare(given)}", *printer.block(block)])


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


class _Printer:
    def __init__(self, with_reasons: bool) -> None:
        self._with_reasons = with_reasons
        self._arrays: dict[Array, str] = {}

    def declare(self, arrays: Iterable[Array]) -> str:
        def declared(x: Array) -> str:
            name = self._arrays.setdefault(x, f"a{len(self._arrays)}")
            return f"{name}: {x.dtype.name}[{', '.join(map(str, x.shape))}]{_contents(x)}"

        return ", ".join(map(declared, arrays))

    def block(self, block: Block) -> Iterator[str]:
        for statement in block.statements:
            yield from self._statement(statement)
        yield f"give {self._list(block.results)}"

    def _list(self, arrays: Iterable[Array]) -> str:
        return ", ".join(self._arrays[x] for x in arrays)

    def _statement(self, statement: Statement) -> Iterator[str]:
        head, given = f"{self.declare(statement.results)} = ", self._list(statement.in_memory)
        match statement:
            case Compute(nests=nests, reason=reason):
                kind = "any active" if isinstance(statement, AnyActive) else "compute"
                pairs = f"on {given}" * bool(given)
                note = f"  # {reason}" if reason and self._with_reasons else ""
                yield f"{head}{kind} {pairs}".rstrip() + note
                yield from _indented(line for nest in nests for line in self._nest(nest))
            case Loop(carried=carried, count=count):
                times = "" if count is None else f", {count} times"
                yield f"{head}loop {self.declare(carried)} from {given}{times}"
            case Fused(count=count):
                yield f"{head}kernel" + ("" if count is None else f" for each of {count} items")
            case Branch():
                yield f"{head}branch on {given}"
            case Call(op=op, kernel=kernel, sizes=sizes):
                number, listed = op.attributes["kernel"].value, ", ".join(map(str, sizes))
                yield f"{head}call {kernel.label}_{number}({given}) x {listed}"
            case _:
                yield f"{head}{statement.op.name}({given})"
        for block in statement.blocks:
            yield from _indented(self.block(block))

    def _nest(self, nest: Nest) -> Iterator[str]:
        names: dict[Node, str] = {}
        yield f"for {_ranges(nest.axes, nest.ordered)}".rstrip()
        count = 0
        for node in nest.nodes:
            names[node] = self._node(node, names)
            if isinstance(node, Apply | Load | Reduce | Scan):
                yield f"  x{count} = {names[node]}"
                names[node], count = f"x{count}", count + 1
        for store in nest.stores:
            place = f"{self._arrays[store.array]}[{', '.join(names[x] for x in store.index)}]"
            condition = "" if store.guard is expressions.TRUE else f" if {names[store.guard]}"
            yield f"  {place} {store.combiner or ''}= {names[store.value]}{condition}"

    def _node(self, node: Node, names: dict[Node, str]) -> str:
        given = [names[x] for x in node.operands]
        match node:
            case Apply(name, dtype):
                return f"{name}({', '.join(given)})" + f" as {dtype.name}" * ("convert" in name)
            case Load(array):
                return f"{self._arrays[array]}[{', '.join(given)}]"
            case Index(terms, constant):
                parts = [names[x] if n == 1 else f"({n})*{names[x]}" for x, n in terms]
                return " + ".join(parts + [str(constant)] * (constant != 0 or not parts))
            case Axis():
                return _name(node)
            case Constant():
                return _constant(node)
            case Quotient(_, divisor) | Remainder(_, divisor) | Clamp(_, divisor):
                return f"{type(node).__name__.lower()}({given[0]}, {divisor})"
            case IndexValue(dtype):
                return f"{dtype.name}({given[0]})"
            case Parameter(_, number):
                return f"p{number}"
            case Total(_, number):
                return f"{given[0]}.{number}"
            case Scan(name, along):
                return f"scan {name}({given[0]}) along {_name(along)}"
        assert isinstance(node, Reduce)
        count = len(node.terms)
        terms_, starts, by = (", ".join(given[i : i + count]) for i in range(0, 3 * count, count))
        return f"reduce {terms_} for {_ranges(node.over)} from {starts} by {by} in {node.block}s"


def _contents(array: Array) -> str:
    """The scheduler may write a table's elements into a kernel, so they belong to its key."""
    if array.data is None:
        return ""
    return f" holding {hashlib.sha256(array.data.tobytes()).hexdigest()[:16]}"


def _name(axis: Axis) -> str:
    return f"i{axis.number}" if axis.number >= 0 else f"r{-axis.number}"


def _ranges(axes: Iterable[Axis], ordered: frozenset[Axis] = frozenset()) -> str:
    return ", ".join(f"{_name(x)} < {x.size}" + " in order" * (x in ordered) for x in axes)


def _constant(x: Constant) -> str:
    if x.bounds:
        return f"{x.dtype.name}({x.value})"
    number = expressions.value_of(x)
    # Unlike `str`, this does not depend on NumPy's print options.
    text = hex(x.value) if np.isnan(number) else repr(number.item())
    return f"{x.dtype.name}({text})"
