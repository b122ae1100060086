"""Pytrees of array types, described without JAX."""

import collections
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args

from iree.jax.format.arrays import ArraySpec

Key = str | int | float | bool | None
Kind = Literal["none", "tuple", "list", "dict", "namedtuple", "record"]


@dataclass(frozen=True)
class Node:
    """A container. A "record" is an object whose children are attributes, such as a dataclass."""

    kind: Kind
    keys: tuple[Key, ...]
    children: tuple["Tree", ...]
    name: str | None = None

    def step(self, key: Key) -> str:
        """How Python writes the way from this container to one of its children."""
        return f".{key}" if self.kind in ("namedtuple", "record") else f"[{key!r}]"


Tree = Node | ArraySpec


def portable_key(key: object) -> Key:
    """A dict's key as JSON can hold it."""
    return key if key is None or type(key) in (str, int, float, bool) else str(key)  # type: ignore[return-value]


def leaves(tree: Tree) -> Iterator[ArraySpec]:
    if isinstance(tree, ArraySpec):
        yield tree
    else:
        for child in tree.children:
            yield from leaves(child)


def unflatten(tree: Tree, values: Iterator[Any]) -> Any:
    """Builds `tree` from plain containers, with the next of `values` at each leaf."""
    if isinstance(tree, ArraySpec):
        return next(values)
    children = [unflatten(child, values) for child in tree.children]
    match tree.kind:
        case "none":
            return None
        case "list":
            return children
        case "tuple":
            return tuple(children)
        case "namedtuple":
            return _namedtuple(tree.name, tree.keys)(*children)
        case "dict" | "record":
            return dict(zip(tree.keys, children, strict=True))


@functools.cache
def _namedtuple(name: str, fields: tuple[str, ...]) -> Any:
    make: Any = collections.namedtuple
    made = make(name, fields, rename=True)
    # pickle could not find this class by its name.
    made.__reduce__ = lambda self: (_rebuild_namedtuple, (name, fields, tuple(self)))
    return made


def _rebuild_namedtuple(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _namedtuple(name, fields)(*values)


def to_json(tree: Tree) -> dict[str, Any]:
    if isinstance(tree, ArraySpec):
        return tree.to_json()
    data: dict[str, Any] = {"kind": tree.kind, "children": [to_json(c) for c in tree.children]}
    if tree.kind in ("dict", "namedtuple", "record"):
        data["keys"] = list(tree.keys)
    if tree.name:
        data["name"] = tree.name
    return data


def from_json(data: dict[str, Any]) -> Tree:
    if "kind" not in data:
        return ArraySpec.from_json(data)
    children = tuple(from_json(child) for child in data["children"])
    keys = tuple(data.get("keys", range(len(children))))
    if data["kind"] not in get_args(Kind) or len(keys) != len(children):
        raise ValueError(f"bad container of kind {data['kind']!r}")
    return Node(data["kind"], keys, children, data.get("name"))
