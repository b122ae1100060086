"""Follows the arithmetic of a shape-polymorphic function on its sizes, which may be symbolic."""

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.export import is_symbolic_dim

from iree.jax.lowering import internals

# A constant that is larger holds no shape.
_MOST_SIZES = 64
_PARTS_OF_DIVMOD = {"floor_divide": [0], "remainder": [1], "divmod": [0, 1]}


@dataclass(frozen=True, eq=False)
class Sizes:
    """A small array that follows from shapes. `items` has Python's numbers and symbolic sizes."""

    items: Any
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.items.shape)

    @classmethod
    def of(cls, items: Any, dtype: Any) -> "Sizes":
        if not isinstance(items, np.ndarray):
            scalar, items = items, np.empty((), object)
            items[()] = scalar
        return cls(items, np.dtype(dtype))


def as_array(value: Any) -> Any:
    """The value in a form that JAX's functions take."""
    if not isinstance(value, Sizes):
        return value
    if not any(map(is_symbolic_dim, value.items.flat)):
        return value.items.astype(value.dtype)
    elements = [jnp.asarray(x).astype(value.dtype) for x in value.items.flat]
    return jnp.stack(elements).reshape(value.shape)


def items_of(value: Any) -> Any:
    """The numbers and symbolic sizes in an array, or None if they depend on data."""
    if isinstance(value, Sizes):
        return value.items
    if isinstance(value, np.ndarray) and value.dtype.kind in "bi" and value.size <= _MOST_SIZES:
        return value.astype(object)
    return None


def _truncated(a: Any, b: Any) -> Any:
    """StableHLO's quotient, which rounds towards zero."""
    return _sign(a * b) * (abs(a) // abs(b)) if _are_numbers(a, b) and b else _quotient(a, b)


def _quotient(a: Any, b: Any) -> Any:
    if not (a >= 0 and b >= 1):
        raise internals.Inconclusive
    return a // b


def _sign(x: Any) -> int:
    return 1 if x >= 1 else 0 if x >= 0 else -1


def _equal(a: Any, b: Any) -> bool:
    """JAX's `==` calls two sizes unequal when it cannot tell."""
    return bool(a >= b and a <= b)


def _are_numbers(*values: Any) -> bool:
    return not any(map(is_symbolic_dim, values))


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": _truncated,
    "remainder": lambda a, b: a - b * _truncated(a, b),
    "maximum": jax.core.max_dim,
    "minimum": jax.core.min_dim,
    "clamp": lambda low, x, high: jax.core.min_dim(jax.core.max_dim(x, low), high),
    "negate": operator.neg,
    "sign": _sign,
    "select": lambda condition, a, b: a if condition else b,
    "convert": lambda x: x if is_symbolic_dim(x) else int(x),
}
_LOGICAL: dict[str, Callable[..., Any]] = {
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "EQ": _equal,
    "NE": lambda a, b: not _equal(a, b),
    **{name.upper(): getattr(operator, name) for name in ("ge", "gt", "le", "lt")},
}


def fold(name: str, operands: Sequence[Any], attributes: Any, result: Any) -> Sizes | None:
    """The result of an operation on sizes, unless it is of another kind or cannot be decided."""
    name = name.removeprefix("stablehlo.")
    if name == "get_dimension_size":
        return Sizes.of(operands[0].shape[attributes["dimension"]], result.dtype)
    given = list(map(items_of, operands))
    if not given or any(x is None for x in given):
        return None
    if result.dtype.kind not in "bi" or None in result.shape or np.prod(result.shape) > _MOST_SIZES:
        return None
    if name == "concatenate":
        return Sizes(np.concatenate(given, attributes["dimension"]), result.dtype)
    if name == "reshape" or (name == "broadcast_in_dim" and given[0].size == 1):
        return Sizes(np.resize(given[0], result.shape), result.dtype)
    table = _LOGICAL if result.dtype == np.bool_ else _ELEMENTWISE
    if (function := table.get(attributes.get("comparison_direction", name))) is None:
        return None
    items = np.empty(result.shape, object)
    try:
        for index in np.ndindex(result.shape):
            item = function(*(x[index if x.ndim else ()] for x in given))
            items[index] = _fitted(item, result.dtype)
    except internals.Inconclusive:
        return None
    return Sizes(items, result.dtype)


def _fitted(item: Any, dtype: np.dtype[Any]) -> Any:
    """A number wraps. A symbolic size stays exact, unless its type is too narrow to be a size's."""
    if not is_symbolic_dim(item):
        return np.array(int(item) % 2**64, np.uint64).astype(dtype).item()
    if dtype.itemsize < 4:
        raise internals.Inconclusive
    return item


def fold_division(function: Callable[..., Any], name: str, operands: Sequence[Any]) -> Any:
    """The results of a call of JAX's `//`, `%` or `divmod` on sizes, or else None.

    Their code branches on signs, which JAX cannot always tell. So the name is trusted instead, once
    the function has given the right answers for some numbers.
    """
    parts = _PARTS_OF_DIVMOD.get(name.rstrip("_0123456789"))
    # The function's first arguments are the variables of the sizes.
    given = list(map(items_of, operands))
    if not parts or len(given) < 2 or any(x is None or x.ndim for x in given):
        return None
    *_, a, b = given
    if _are_numbers(a[()], b[()]):
        return None
    dtype = operands[-2].dtype
    for x, y in itertools.product((-7, 0, 7), (-2, 3)):
        found = map(items_of, function(*operands[:-2], Sizes.of(x, dtype), Sizes.of(y, dtype)))
        if [z if z is None else z[()] for z in found] != [divmod(x, y)[i] for i in parts]:
            return None
    return [Sizes.of(divmod(a[()], b[()])[index], dtype) for index in parts]
