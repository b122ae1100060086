"""The symbolic sizes of a procedure's parameters."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.export import SymbolicScope, is_symbolic_dim, symbolic_shape

from iree.jax.errors import SignatureError, first_line
from iree.jax.format import sizes
from iree.jax.lowering import internals


def with_shapes(avals: Any, shapes: Any, constraints: Sequence[str]) -> Any:
    """`shapes` is one text for all leaves, or a prefix of the tree that holds texts and None."""
    constraints = (constraints,) if isinstance(constraints, str) else tuple(constraints)

    def reshaped(text: str | None, tree: Any) -> Any:
        return jax.tree.map(functools.partial(with_shape, text), tree)

    def with_shape(text: str | None, aval: Any) -> Any:
        shape = symbolic_shape(text, scope=scope, like=aval.shape)
        if len(shape) != aval.ndim:
            raise ValueError(f"the shape {text!r} does not fit an example of shape {aval.shape}.")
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
        shapes = jax.tree.map(lambda aval: ", ".join(map(str, aval.shape)), avals)
        avals = with_shapes(avals, shapes, constraints)
    # Procedures may share a scope, and each use some of its sizes.
    used = sizes.variables(*(sizes.parse(str(size)) for size in symbolic))
    bearing = (c for c in constraints if sizes.variables(*sizes.parse_constraint(c)[::2]) & used)
    return avals, tuple(bearing)
