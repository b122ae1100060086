"""The leaves of arguments that are no arrays, such as an Equinox model's functions."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import jax


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Held:
    """Holds such a leaf as a part of its tree's structure, where JAX does not trace it."""

    value: Any


def holding(tree: Any, leaves: Iterable[Any]) -> Any:
    """The tree, with these leaves held."""
    chosen = set(map(id, leaves))
    return jax.tree.map(lambda x: Held(x) if id(x) in chosen else x, tree) if chosen else tree


def held(tree: Any) -> list[Any]:
    return [x.value for x in jax.tree.leaves(tree, _is_held) if _is_held(x)]


def released(tree: Any) -> Any:
    if not held(tree):
        return tree
    return jax.tree.map(lambda x: x.value if _is_held(x) else x, tree, is_leaf=_is_held)


def holding_numbers(tree: Any, among: Iterable[Any]) -> Any:
    """Holds those of these leaves that are Python numbers inside an object, such as a layer."""
    chosen = {id(leaf) for leaf in among if type(leaf) in (bool, int, float, complex)}

    def hold(path: Any, leaf: Any) -> Any:
        is_inside = any(isinstance(step, jax.tree_util.GetAttrKey) for step in path)
        return Held(leaf) if is_inside and id(leaf) in chosen else leaf

    return jax.tree.map_with_path(hold, tree)


def _is_held(node: Any) -> bool:
    return isinstance(node, Held)
