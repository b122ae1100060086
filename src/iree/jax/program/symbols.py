"""The symbolic sizes of a procedure's parameters."""

import functools
import operator
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax.export import SymbolicScope, is_symbolic_dim, symbolic_shape

from iree.jax.errors import OptionError, SignatureError, first_line
from iree.jax.format import sizes
from iree.jax.lowering import internals

_ON_SYMBOLS = {"max": jax.core.max_dim, "min": jax.core.min_dim}
# For each scope that `with_shapes` has made, its symbolic sizes and the numbers that they replaced.
_replaced: "weakref.WeakKeyDictionary[SymbolicScope, list[tuple[str, int]]]" = (
    weakref.WeakKeyDictionary()
)


def with_shapes(avals: Any, shapes: Any, constraints: Sequence[str]) -> Any:
    """`shapes` is one text for all leaves, or a prefix of the tree that holds texts and None."""
    constraints = (constraints,) if isinstance(constraints, str) else tuple(constraints)

    def reshaped(text: str | None, tree: Any) -> Any:
        return jax.tree.map(functools.partial(with_shape, text), tree)

    def with_shape(text: str | None, aval: Any) -> Any:
        shape = symbolic_shape(text, scope=scope, like=aval.shape)
        if len(shape) != aval.ndim:
            raise ValueError(f"the shape {text!r} does not fit an example of shape {aval.shape}.")
        _replaced.setdefault(scope, []).extend(
            (str(new), old)
            for new, old in zip(shape, aval.shape, strict=True)
            if is_symbolic_dim(new) and not is_symbolic_dim(old)
        )
        return aval.update(shape=shape)

    try:
        scope = SymbolicScope(constraints)
        return jax.tree.map(reshaped, shapes, avals, is_leaf=lambda node: node is None)
    except (TypeError, ValueError, IndexError, NotImplementedError) as error:
        raise SignatureError(f"like(): {first_line(error)}") from None


def in_one_scope(avals: Any) -> tuple[Any, tuple[str, ...]]:
    """The types with equal names meaning equal sizes, and the constraints that bear on them."""
    symbolic = [n for aval in jax.tree.leaves(avals) for n in aval.shape if is_symbolic_dim(n)]
    scopes = list({id(size.scope): size.scope for size in symbolic}.values())
    constraints = list(dict.fromkeys(c for scope in scopes for c in internals.constraints(scope)))
    # One scope stays as it is, since the program may close over its sizes.
    if len(scopes) > 1:
        avals = constrained(avals, constraints)
    return avals, _bearing(_without_definitions(constraints), names_in(avals))


def constrained(avals: Any, constraints: Sequence[str]) -> Any:
    """The same types in a new scope, which has these constraints."""
    shapes = jax.tree.map(lambda aval: ", ".join(map(str, aval.shape)), avals)
    return with_shapes(avals, shapes, constraints)


def example_sizes(avals: Any) -> dict[str, int]:
    """The values that the variables had in the examples of `like`. Only `explain` may use them."""
    symbolic = (n for aval in jax.tree.leaves(avals) for n in aval.shape if is_symbolic_dim(n))
    scopes = dict.fromkeys(size.scope for size in symbolic)
    try:
        found = sizes.solve([pair for scope in scopes for pair in _replaced.get(scope, ())])
    except ValueError:  # Sizes that had no example are needed to solve for the rest.
        return {}
    return {name: value for name, value in found.items() if value >= 1}


def names_in(avals: Any) -> set[str]:
    found = (size for aval in jax.tree.leaves(avals) for size in aval.shape)
    return sizes.variables(*(sizes.parse(str(size)) for size in found if is_symbolic_dim(size)))


def substitute(
    avals: Any, constraints: Sequence[str], values: Mapping[str, int]
) -> tuple[Any, tuple[str, ...]]:
    """The types, and the constraints that remain, once some sizes have values."""
    if not values:
        return avals, tuple(constraints)
    remaining = []
    for text in constraints:
        left, comparison, right = sizes.parse_constraint(text)
        sides = _evaluate(SymbolicScope(), values, left, right)
        if any(map(is_symbolic_dim, sides)):
            remaining.append(_constraint(sides[0], comparison, sides[1]))
        elif not sizes.on_integers(comparison, *sides):
            raise OptionError(f"sizes lists {dict(values)}, against the constraint {text}.")
    scope = SymbolicScope(remaining)

    def resized(aval: Any) -> Any:
        shape = _evaluate(scope, values, *(sizes.parse(str(size)) for size in aval.shape))
        if any(isinstance(size, int) and size < 0 for size in shape):
            raise OptionError(f"sizes lists {dict(values)}, which makes {aval.shape} negative.")
        return aval.update(shape=tuple(shape))

    return in_one_scope(jax.tree.map(resized, avals))


def _evaluate(scope: SymbolicScope, values: Mapping[str, Any], *sums: sizes.Sum) -> list[Any]:
    """Numbers, or JAX's symbolic sizes where a variable has no value."""
    unknown = {name: symbolic_shape(name, scope=scope)[0] for name in sizes.variables(*sums)}
    return [sizes.evaluate(sum_, unknown | dict(values), _apply) for sum_ in sums]


def _apply(name: str, a: Any, b: Any) -> Any:
    if not is_symbolic_dim(a) and not is_symbolic_dim(b):
        return sizes.on_integers(name, a, b)
    return (_ON_SYMBOLS.get(name) or getattr(operator, name))(a, b)


def _constraint(left: Any, comparison: str, right: Any) -> str:
    """JAX wants a single term without a factor on the left of an equality."""
    if comparison == "==":
        terms = sizes.parse(str(left))
        if len(terms) > 1 or terms[0][0] != 1 or not terms[0][1]:
            return f"max({left - right}, {right - left}) == 0"
    return f"{left} {comparison} {right}"


def _without_definitions(constraints: Sequence[str]) -> list[str]:
    """After `p == q + 1`, JAX writes `q + 1` wherever `p` stood, so no argument tells `p`."""
    for index, text in enumerate(constraints):
        name, _, definition = (part.strip() for part in text.partition("=="))
        if name.isidentifier():
            scope = SymbolicScope()
            values = {name: _evaluate(scope, {}, sizes.parse(definition))[0]}
            others = [*constraints[:index], f"{name} >= 1", *constraints[index + 1 :]]
            return _without_definitions([_rewritten(other, scope, values) for other in others])
    return list(constraints)


def _rewritten(constraint: str, scope: SymbolicScope, values: Mapping[str, Any]) -> str:
    left, comparison, right = sizes.parse_constraint(constraint)
    sides = _evaluate(scope, values, left, right)
    return f"{sides[0]} {comparison} {sides[1]}"


def _bearing(constraints: Sequence[str], used: set[str]) -> tuple[str, ...]:
    """Procedures may share a scope, and each use some of its sizes."""
    return tuple(c for c in constraints if sizes.variables(*sizes.parse_constraint(c)[::2]) & used)
