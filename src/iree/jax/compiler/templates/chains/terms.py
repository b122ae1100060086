"""The form in which a chain is described: arrays with named axes, and no views between them."""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir.named_axes import Axes
from iree.jax.compiler.kernels import functions


@dataclass(frozen=True, eq=False)
class Term:
    """An array. An operand that lacks one of its axes is repeated along that."""

    dtype: np.dtype[Any]
    axes: Axes
    operands: tuple["Term", ...] = field(default=(), kw_only=True)

    @functools.cached_property
    def is_summed(self) -> bool:
        """Whether it follows from a matmul or a reduction of the chain."""
        return isinstance(self, Dot | Reduce) or any(x.is_summed for x in self.operands)

    @functools.cached_property
    def is_costly(self) -> bool:
        """Whether it had better be kept than computed again."""
        is_long = isinstance(self, Map) and self.function in functions.BY_NAME
        return is_long or self.is_summed or any(x.is_costly for x in self.operands)


@dataclass(frozen=True, eq=False)
class Given(Term):
    """An array from outside the chain, whose elements lie in the order of `axes`."""

    value: ir.Value


@dataclass(frozen=True, eq=False)
class Constant(Term):
    number: float


@dataclass(frozen=True, eq=False)
class Iota(Term):
    """Counts its own elements, in the order of `axes`."""


@dataclass(frozen=True, eq=False)
class Map(Term):
    """The elementwise operation `name`, which `kernels.elementwise` calls `function`."""

    name: str
    function: str
    attributes: Mapping[str, ir.Attribute]


@dataclass(frozen=True, eq=False)
class Dot(Term):
    """A matmul. If it makes the chain's matrix both operands are given, and otherwise one."""

    summed: Axes

    @property
    def is_product(self) -> bool:
        return all(isinstance(x, Given) for x in self.operands)


@dataclass(frozen=True, eq=False)
class Reduce(Term):
    """Combining `start` with itself gives `start`, so each part may begin with it."""

    summed: Axes
    combiner: str
    start: float


class Sink(NamedTuple):
    """A result of a chain: `term` gives `value`, whose elements lie in the order of `axes`."""

    value: ir.Value
    axes: Axes
    term: Term


class Chain(NamedTuple):
    """The axes of the matrix, and what is wanted of it. `rows` has the axes of its batch too."""

    rows: Axes
    columns: Axes
    sinks: Sequence[Sink]

    @property
    def terms(self) -> list[Term]:
        return walk(sink.term for sink in self.sinks)

    @property
    def factors(self) -> list[Given]:
        """The given operands of its matmuls."""
        dots = (x for x in self.terms if isinstance(x, Dot))
        return [x for dot in dots for x in dot.operands if isinstance(x, Given)]


def walk(roots: Iterable[Term], is_leaf: Callable[[Term], bool] = lambda _: False) -> list[Term]:
    """The roots and all that they are made of, operands first."""
    found: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in found:
            for operand in () if is_leaf(term) else term.operands:
                visit(operand)
            found[term] = None

    for root in roots:
        visit(root)
    return list(found)


def fingerprint(roots: Sequence[Term]) -> Hashable:
    """Equal for terms that compute the same function of their given arrays."""
    numbers = {term: number for number, term in enumerate(walk(roots))}
    details = "function", "number", "summed", "combiner", "start"

    def describe(term: Term) -> Hashable:
        # Their texts tell zeros of both signs apart.
        own = (repr(getattr(term, name, None)) for name in details)
        return (
            type(term).__name__,
            term.dtype.name,
            term.axes,
            *map(numbers.get, term.operands),
            *own,
        )

    return *map(describe, numbers), *map(numbers.get, roots)
