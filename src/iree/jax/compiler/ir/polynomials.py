"""Sizes that only a call decides, in a form in which equal ones compare equal.

Two that differ here may still be equal at every call. Code must stay right then, though not fast.
"""

import collections
import functools
import hashlib
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from iree.jax.format import sizes

# A number or a Polynomial.
Size = Any

# What a variable counts as where a choice needs a number.
TYPICAL = 128
# The operations on sizes. Truth is 0 or 1, and no division traps.
ON_INTEGERS: dict[str, Callable[[int, int], int]] = sizes.ARITHMETIC | {
    "subtract": operator.sub,
    "divide": lambda a, b: abs(a) // abs(b or 1) * (-1 if (a < 0) != (b < 0) else 1),
    "remainder": lambda a, b: abs(a) % abs(b or 1) * (-1 if a < 0 else 1),
    "and": operator.and_,
    "or": operator.or_,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    # What a signed integer of so many bits makes of it.
    "wrap": lambda a, bits: (a + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1),
}


@dataclass(frozen=True, order=True)
class Atom:
    """A variable, or what `definition` gives: one of `ON_INTEGERS` and its operands."""

    name: str
    typical: int = field(default=TYPICAL, compare=False)
    definition: tuple[str, Size, Size] | None = field(default=None, compare=False, repr=False)


def _operator(name: str, swapped: bool = False) -> Any:
    def method(self: "Polynomial", other: Size) -> Size:
        if not isinstance(other, int | Polynomial):
            return NotImplemented
        return apply(name, other, self) if swapped else apply(name, self, other)

    return method


@dataclass(frozen=True)
class Polynomial:
    """Never a constant. Each term is a product of atoms, and its coefficient."""

    terms: tuple[tuple[tuple[Atom, ...], int], ...]

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", swapped=True)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # Without the hash, which differs between processes.
        return Polynomial, (self.terms,)

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self.terms)

    def __str__(self) -> str:
        return " + ".join(
            "*".join([str(count)] * (count != 1 or not atoms) + [atom.name for atom in atoms])
            for atoms, count in self.terms
        )

    def evaluate(self, value_of: Callable[[Atom], Any], apply: sizes.Apply) -> Any:
        add, multiply = (functools.partial(apply, name) for name in ("add", "mul"))
        terms = (functools.reduce(multiply, map(value_of, atoms), n) for atoms, n in self.terms)
        return functools.reduce(add, terms)


def variable(name: str) -> Polynomial:
    return of(Atom(name))


@functools.lru_cache(maxsize=2**12)
def apply(name: str, a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return int(ON_INTEGERS[name](a, b))
    if name == "subtract":
        return a + b * -1
    if name == "add":
        return _sum([*_terms(a), *_terms(b)])
    if name == "mul":
        return _sum((tuple(sorted(x + y)), m * n) for x, m in _terms(a) for y, n in _terms(b))
    if name in ("floordiv", "divide") and isinstance(b, int) and b and not divisor(a) % b:
        return _sum((atoms, count // b) for atoms, count in a.terms)
    return opaque(name, a, b)


def opaque(name: str, a: Size, b: Size) -> Polynomial:
    """An operation's result as an atom."""
    digest = hashlib.sha256(f"{name}({a}, {b})".encode()).hexdigest()[:12]
    return of(Atom(f"#{digest}", apply(name, typical(a), typical(b)), (name, a, b)))


def ceil_divide(a: Size, b: Size) -> Size:
    return a // b if isinstance(b, int) and not divisor(a) % b else (a + b - 1) // b


def typical(size: Size) -> int:
    """A guess, for choices that only speed depends on."""
    if isinstance(size, Polynomial):
        return max(int(size.evaluate(operator.attrgetter("typical"), apply)), 1)
    return int(size)


def least(size: Size) -> int:
    """Its value if every variable is 1."""

    def value_of(atom: Atom) -> Size:
        name, a, b = atom.definition or ("mul", 1, 1)
        return apply(name, least(a), least(b))

    return int(size.evaluate(value_of, apply) if isinstance(size, Polynomial) else size)


def divisor(size: Size) -> int:
    """The largest number that is known to divide it."""
    return math.gcd(*(count for _, count in _terms(size)))


def exact_quotient(a: Size, b: Size) -> Size | None:
    """`a / b`, if that is known to leave no remainder."""
    if isinstance(b, int):
        return a // b if b and not (a if isinstance(a, int) else divisor(a)) % b else None
    (lead, count), found = max(_terms(b), key=_degree), 0
    while a != 0:
        atoms, own = max(_terms(a), key=_degree)
        rest = collections.Counter(atoms)
        rest.subtract(lead)
        if own % count or min(rest.values()) < 0:
            return None
        step = _sum([(tuple(sorted(rest.elements())), own // count)])
        a, found = a - step * b, found + step
    return found


def _degree(term: tuple[tuple[Atom, ...], int]) -> tuple[int, tuple[Atom, ...]]:
    return len(term[0]), term[0]


def is_never_negative(size: Size) -> bool:
    """False if that is not known."""
    if isinstance(size, int):
        return size >= 0
    return all(count > 0 and all(map(_is_natural, atoms)) for atoms, count in size.terms)


def _is_natural(atom: Atom) -> bool:
    if not atom.definition:
        return True
    name, *operands = atom.definition
    known = list(map(is_never_negative, operands))
    return any(known) if name == "max" else name in ("floordiv", "min", "mod") and all(known)


_SPELLED: dict[str, tuple[Size, ...]] = {}
# What `spell` has written out.
read = _SPELLED.__getitem__


def spell(shape: Iterable[Size]) -> str:
    text = ", ".join(map(str, shape := tuple(shape)))
    _SPELLED[text] = shape
    return text


def of(atom: Atom) -> Polynomial:
    return Polynomial((((atom,), 1),))


def _terms(size: Size) -> tuple[tuple[tuple[Atom, ...], int], ...]:
    return size.terms if isinstance(size, Polynomial) else (((), size),)


def _sum(terms: Iterable[tuple[tuple[Atom, ...], int]]) -> Size:
    counts: dict[tuple[Atom, ...], int] = collections.defaultdict(int)
    for atoms, count in terms:
        counts[atoms] += count
    kept: Mapping[tuple[Atom, ...], int] = {atoms: n for atoms, n in counts.items() if n}
    return Polynomial(tuple(sorted(kept.items()))) if any(kept) else kept.get((), 0)
