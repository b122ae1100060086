"""Pytrees of array types, described without JAX."""

import collections
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from iree.jax.format.arrays import ArraySpec
from iree.jax.format.fields import distinct, field, items, optional

Key = str | int | float | bool | None
Kind = Literal["none", "tuple", "list", "dict", "namedtuple", "record"]

DEEPEST = 64
_KEYED = ("dict", "namedtuple", "record")


@dataclass(frozen=True)
class Node:
    """A container. A "record" is an object whose children are attributes, such as a dataclass.

    In an argument, one that is no plain dict, list or tuple has its class's `name`, and the
    `identity` of that class and its static data.
    """

    kind: Kind
    keys: tuple[Key, ...]
    children: tuple["Tree", ...]
    name: str | None = None
    identity: str | None = None

    def step(self, key: Key) -> str:
        """How Python writes the way from this container to one of its children."""
        return f".{key}" if self.kind in ("namedtuple", "record") else f"[{key!r}]"


@dataclass(frozen=True)
class Fixed:
    """A leaf that is no array. The module has its value built in, and gives None for it.

    The `fingerprint` describes that value, and in an argument the `identity` tells it from others.
    """

    fingerprint: str
    identity: str | None = None


Tree = Node | ArraySpec | Fixed

NONE = Node("none", (), ())


def portable_key(key: object) -> Key:
    """A dict's key as JSON can hold it."""
    return key if key is None or type(key) in (str, int, float, bool) else str(key)  # type: ignore[return-value]


def leaves(tree: Tree) -> Iterator[ArraySpec]:
    if isinstance(tree, ArraySpec):
        yield tree
    elif isinstance(tree, Node):
        for child in tree.children:
            yield from leaves(child)


def paths(tree: Tree, path: str) -> Iterator[tuple[str, ArraySpec]]:
    """Each leaf, after the way to it from a tree that is called `path`."""
    if isinstance(tree, ArraySpec):
        yield path, tree
    elif isinstance(tree, Node):
        for key, child in zip(tree.keys, tree.children, strict=True):
            yield from paths(child, path + tree.step(key))


def has_fixed(tree: Tree | None) -> bool:
    return any(map(has_fixed, tree.children)) if isinstance(tree, Node) else isinstance(tree, Fixed)


def with_leaves(tree: Tree, specs: Iterator[ArraySpec]) -> Tree:
    if isinstance(tree, Node):
        return replace(tree, children=tuple(with_leaves(x, specs) for x in tree.children))
    return tree if isinstance(tree, Fixed) else next(specs)


def unflatten(tree: Tree, values: Iterator[Any]) -> Any:
    """Builds `tree` from plain containers, with the next of `values` at each leaf."""
    if isinstance(tree, ArraySpec):
        return next(values)
    if isinstance(tree, Fixed):
        return None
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
    made = make("made", fields, rename=True)
    made.__name__ = made.__qualname__ = name
    # pickle could not find this class by its name.
    made.__reduce__ = lambda self: (_rebuild_namedtuple, (name, fields, tuple(self)))
    return made


def _rebuild_namedtuple(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _namedtuple(name, fields)(*values)


def to_json(tree: Tree) -> dict[str, Any]:
    if isinstance(tree, ArraySpec):
        return tree.to_json()
    data: dict[str, Any]
    if isinstance(tree, Fixed):
        data = {"kind": "fixed", "fingerprint": tree.fingerprint}
    else:
        data = {"kind": tree.kind, "children": [to_json(child) for child in tree.children]}
        if tree.kind in _KEYED:
            data["keys"] = list(tree.keys)
        if tree.name:
            data["name"] = tree.name
    return data | ({"identity": tree.identity} if tree.identity else {})


def from_json(data: Any, depth: int = 0) -> Tree:
    if "kind" not in data:
        return ArraySpec.from_json(data)
    identity = optional(data, "identity", str)
    if data["kind"] == "fixed":
        return Fixed(field(data, "fingerprint", str), identity)
    if depth == DEEPEST:
        raise ValueError(f"containers are nested more than {DEEPEST} deep")
    children = tuple(from_json(child, depth + 1) for child in items(data, "children", dict))
    kind, keys = data["kind"], tuple(range(len(children)))
    if kind in _KEYED:
        keys = items(data, "keys", *([str] if kind == "namedtuple" else get_args(Key)))
    if kind not in get_args(Kind) or len(keys) != len(children) or (kind == "none" and children):
        raise ValueError(f"bad container of kind {kind!r:.40}")
    distinct(keys, "keys")
    name = field(data, "name", str) if kind == "namedtuple" or identity else None
    return Node(kind, keys, children, name, identity)
