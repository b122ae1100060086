"""Symbolic sizes, written as JAX prints them, and how a call's shapes give them values.

The same steps run on Python's integers before a call, and on IR inside the module.
"""

import functools
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

# A number, or an expression such as "2*b + floordiv(s, 2)".
Size = int | str

# A variable, or a function with its two arguments.
Factor = str | tuple[str, "Sum", "Sum"]
# Terms, each a coefficient and its factors.
Sum = tuple[tuple[int, tuple[Factor, ...]], ...]

# Applies one of `ARITHMETIC`, by name.
Apply = Callable[[str, Any, Any], Any]

_FUNCTIONS = ("floordiv", "mod", "max", "min")
ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": lambda a, b: a // (b or 1),
    "mod": lambda a, b: a % (b or 1),
    "max": max,
    "min": min,
    "==": operator.eq,
    ">=": operator.ge,
}
_LONGEST_TEXT = 2000
_MOST_POWERS = 4096


@functools.lru_cache(maxsize=1024)
def parse(text: str, longest: int = _LONGEST_TEXT) -> Sum:
    """Raises ValueError for anything but a size."""
    if len(text) > longest:
        raise ValueError(f"a size is written in more than {longest} characters")
    parser = _Parser(text)
    found = parser.sum()
    parser.expect("")
    return found


def parse_constraint(text: str) -> tuple[Sum, str, Sum]:
    left, comparison, right = re.split("(==|>=)", text)
    return parse(left), comparison, parse(right)


def variables(*sums: Sum) -> set[str]:
    factors = [factor for sum_ in sums for _, factors in sum_ for factor in factors]
    return set().union(*({f} if isinstance(f, str) else variables(*f[1:]) for f in factors))


def on_integers(name: str, a: int, b: int) -> int:
    return ARITHMETIC[name](a, b)


def evaluate(sum_: Sum, values: Mapping[str, Any], apply: Apply = on_integers) -> Any:
    total: Any = 0
    for coefficient, factors in sum_:
        term: Any = coefficient
        for factor in factors:
            if isinstance(factor, str):
                value = values[factor]
            else:
                value = apply(factor[0], *(evaluate(s, values, apply) for s in factor[1:]))
            term = apply("mul", term, value)
        total = apply("add", total, term)
    return total


def solve(found: Sequence[tuple[str, Any]], apply: Apply = on_integers) -> dict[str, Any]:
    """The variables' values, from each symbolic size and what it was found to be.

    As in JAX, a variable must stand alone or with a coefficient, beside ones that are known.
    Whether the values fit is left to `conditions`.
    """
    values: dict[str, Any] = {}
    # The simplest first, so that an error blames the other sizes.
    pending = sorted(found, key=lambda pair: not pair[0].isidentifier())
    while steps := [(step, size) for text, size in pending if (step := _isolate(text, values))]:
        (name, coefficient, rest), size = steps[0]
        remainder = apply("add", size, apply("mul", -1, evaluate(rest, values, apply)))
        values[name] = apply("floordiv", remainder, coefficient)
    if unknown := variables(*(parse(text) for text, _ in found)) - values.keys():
        raise ValueError(f"the arguments' shapes do not determine {', '.join(sorted(unknown))}")
    return values


def conditions(
    found: Sequence[tuple[str, Any]],
    constraints: Sequence[str],
    values: Mapping[str, Any],
    apply: Apply = on_integers,
) -> Iterator[tuple[Any, int, str]]:
    """Each truth that a call needs, with the position in `found` to blame, and its text."""
    mentions = [variables(parse(text)) for text, _ in found]

    def first_with(names: set[str]) -> int:
        return next((i for i, mentioned in enumerate(mentions) if mentioned & names), 0)

    for name, value in values.items():
        yield apply(">=", value, 1), first_with({name}), f"{name} >= 1"
    for position, (text, size) in enumerate(found):
        yield apply("==", evaluate(parse(text), values, apply), size), position, ""
    for text in constraints:
        left, comparison, right = parse_constraint(text)
        sides = (evaluate(side, values, apply) for side in (left, right))
        yield apply(comparison, *sides), first_with(variables(left, right)), text


def _isolate(text: str, known: Mapping[str, Any]) -> tuple[str, int, Sum] | None:
    """A size's one unknown variable, its coefficient, and the other terms."""
    terms = parse(text)
    match [term for term in terms if variables((term,)) - known.keys()]:
        case [(coefficient, (str(name),)) as term] if coefficient:
            return name, coefficient, tuple(other for other in terms if other is not term)
    return None


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._powers = 1
        self._tokens = ["", *reversed(re.findall(r"\w+|\S", text))]

    def sum(self) -> Sum:
        terms = [self._term(-1 if self._take("-") else 1)]
        while sign := self._take("+", "-"):
            terms.append(self._term(int(f"{sign}1")))
        return tuple(terms)

    def expect(self, token: str) -> None:
        if self._tokens[-1] != token:
            raise self._error()
        self._take(token)

    def _term(self, coefficient: int) -> tuple[int, tuple[Factor, ...]]:
        factors: list[Factor] = []
        while True:
            if self._tokens[-1].isdecimal():
                coefficient *= int(self._tokens.pop())
            else:
                factors += [self._factor()] * (self._power() if self._take("^") else 1)
            if not self._take("*"):
                return coefficient, tuple(factors)

    def _factor(self) -> Factor:
        if not self._tokens[-1].isidentifier():
            raise self._error()
        name = self._tokens.pop()
        if name not in _FUNCTIONS or not self._take("("):
            return name
        first = self.sum()
        self.expect(",")
        second = self.sum()
        self.expect(")")
        return name, first, second

    def _power(self) -> int:
        power = int(self._tokens.pop()) if self._tokens[-1].isdecimal() else 0
        # Powers of powers multiply the work of evaluating, so the limit is on their product.
        self._powers *= power
        if not 0 < self._powers <= _MOST_POWERS:
            raise self._error()
        return power

    def _take(self, *tokens: str) -> str:
        return self._tokens.pop() if self._tokens[-1] and self._tokens[-1] in tokens else ""

    def _error(self) -> ValueError:
        return ValueError(f"{self._text!r} is not a size")
