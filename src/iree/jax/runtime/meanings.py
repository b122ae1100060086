"""Refuses arguments whose arrays fit, but which mean something else than at export."""

import contextlib
import copy
import reprlib
from typing import Any

import numpy as np

from iree.jax.errors import SignatureError
from iree.jax.format import fingerprints, identities
from iree.jax.format.manifest import Parameter
from iree.jax.format.trees import Fixed, Node

_NUMBERS = {bool, int, float, complex}
_ARITHMETIC = ("__array_ufunc__", "__mul__")
# By identity, a copy of a class and its static data. Comparing is much faster than digesting.
_ACCEPTED: dict[str, Any] = {}


def check_static(parameter: Parameter, value: Any) -> None:
    # The first release recorded only a repr.
    known = parameter.identities
    if not (identities.of(value) in known if known else repr(value) == parameter.static):
        given, exported = repr(value), parameter.static
        how = "another value that prints alike" if given == exported else exported
        raise SignatureError(
            f"static argument {parameter.name} is {given}, but was exported as {how}."
        )


def check_fixed(leaf: Fixed, value: Any, path: str) -> None:
    if value is None or (leaf.identity and identities.of(value) == leaf.identity):
        return
    # The first release recorded only a fingerprint.
    given = fingerprints.of(value)
    if leaf.identity or given != leaf.fingerprint:
        how = "another value that prints alike" if given == leaf.fingerprint else leaf.fingerprint
        raise SignatureError(
            f"{path} is {given}, but was fixed at export as {how}. Export again, or pass None for "
            "the exported value."
        )


def check_container(node: Node, kind: type, static: Any, path: str) -> None:
    """`static` is the static data of a container of the class `kind`, as JAX flattens it."""
    if node.identity is None:
        return
    with contextlib.suppress(Exception):  # Static data may not compare, as arrays do not.
        if _ACCEPTED[node.identity] == (kind, static):
            return
    named: dict[int, Any] = {}
    if identities.of((kind, static), named) == node.identity:
        if node.identity not in _ACCEPTED:
            with contextlib.suppress(Exception):  # Nor may it be copied.
                _ACCEPTED[node.identity] = copy.deepcopy((kind, static), named)
    elif not _is_stand_in(node, kind, static):
        if kind.__name__ != node.name:
            raise SignatureError(f"{path} is a {kind.__name__}, but was a {node.name} at export.")
        raise SignatureError(
            f"{path} is a {node.name} with other static fields or methods than at export. Its "
            f"static data is {reprlib.repr(static)}. Export again, or pass its arrays in dicts and "
            "lists to use the exported fields."
        )


def _is_stand_in(node: Node, kind: type, static: Any) -> bool:
    """Whether it is a plain container, such as a module returns, with no meaning of its own."""
    if kind.__name__ != node.name:
        return kind.__module__ == "collections"
    return node.kind == "namedtuple" and static is None and not identities.behaviour(kind)


def check_array(value: Any, path: str) -> None:
    """Raises if there is more to a value than the numbers that `np.asarray` takes from it."""
    if isinstance(value, list | tuple):
        if not _NUMBERS.issuperset(map(type, value)):
            for item in value:
                check_array(item, path)
    elif type(value) is not np.ndarray and (extra := _extra_of(value)):
        raise SignatureError(
            f"{path} holds a {type(value).__name__}, and a module would ignore its {extra}. "
            "Pass a plain array of the numbers that you mean."
        )


def _extra_of(value: Any) -> str | None:
    kind = type(value)
    if hasattr(kind, "unit") or hasattr(kind, "units"):
        return "unit"
    if hasattr(kind, "null_count"):
        nulls = value.null_count() if callable(value.null_count) else value.null_count
        return "nulls" if np.any(nulls) else None
    if not isinstance(value, np.ndarray) or kind is np.memmap:
        return None
    if hasattr(kind, "mask"):
        return "mask"
    if identities.package_of(value) == "jax":
        return None
    if any(getattr(kind, name) is not getattr(np.ndarray, name) for name in _ARITHMETIC):
        return "own arithmetic"
    attributes = [name for name, x in getattr(value, "__dict__", {}).items() if x is not None]
    return f"attribute {attributes[0]}" if attributes else None
