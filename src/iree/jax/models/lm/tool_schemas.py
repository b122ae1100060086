"""Describes a Python function to a model, in the JSON schema that transformers gives it.

A model has learnt that form, down to the order of the keys, which a general library would change.
"""

import contextlib
import enum
import inspect
import json
import re
import textwrap
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from iree.jax.errors import OptionError, first_line

Schema = dict[str, Any]

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_CONTAINERS = {list: "array", tuple: "array", dict: "object"}


def of(tool: Any) -> Schema:
    """A tool's schema. A function needs type hints, and a docstring with an `Args:` section."""
    if isinstance(tool, Mapping):
        return dict(tool)
    if not (inspect.isfunction(tool) or inspect.ismethod(tool)):
        raise OptionError(f"tools holds {tool!r}, expected a function or a JSON schema as a dict.")
    try:
        return {"type": "function", "function": _of_function(tool)}
    except (ValueError, NameError, TypeError) as error:
        raise OptionError(
            f"The tool {tool.__name__} cannot be described: {first_line(error)}."
        ) from None


def _of_function(function: Callable[..., Any]) -> Schema:
    if not (docstring := inspect.getdoc(function)):
        raise ValueError("it has no docstring")
    summary, *rest = re.split("(Args|Returns|Raises):", docstring)
    sections, hints = dict(zip(rest[::2], rest[1::2], strict=True)), typing.get_type_hints(function)
    meanings, properties, required = _meanings(sections.get("Args", "")), {}, []
    for index, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if index == 0 and name in ("self", "cls") and name not in hints:
            continue
        if name not in hints or name not in meanings:
            raise ValueError(f"{name} needs a type hint, and a line under Args: in the docstring")
        properties[name] = _of_type(hints[name]) | _described(meanings[name])
        required += [name] * (parameter.default is parameter.empty)
    parameters = {"type": "object", "properties": properties}
    schema = {
        "name": function.__name__,
        "description": summary.strip(),
        "parameters": parameters | ({"required": required} if required else {}),
    }
    # A result of another type is left out, since the model never has to write one.
    with contextlib.suppress(KeyError, ValueError):
        meaning = {"description": sections["Returns"].strip()} if "Returns" in sections else {}
        schema["return"] = _of_type(hints["return"]) | meaning
    return schema


def _meanings(section: str) -> dict[str, str]:
    """The text after each `name:` or `name (type):`, joined with the lines that continue it."""
    _, *parts = re.split(r"(?m)^(\w+) *(?:\([^()\n]*\))?:", textwrap.dedent(section))
    texts = (" ".join(filter(None, map(str.strip, text.splitlines()))) for text in parts[1::2])
    return dict(zip(parts[::2], texts, strict=True))


def _described(meaning: str) -> Schema:
    """A meaning may end in the allowed values, as in `(choices: ["a", "b"])`."""
    if not (found := re.fullmatch(r"(?i)(.*?)\(choices:(.*)\)", meaning)):
        return {"description": meaning}
    choices = [x.strip() if isinstance(x, str) else x for x in json.loads(found[2])]
    return {"enum": choices, "description": found[1].strip()}


def _of_type(hint: Any) -> Schema:
    kind, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is Any:
        return {}
    if kind in (typing.Union, types.UnionType):
        return _of_union(inner)
    if kind is typing.Literal:
        return _of_values(inner)
    if isinstance(kind, type) and issubclass(kind, enum.Enum):
        return _of_values([member.value for member in kind])
    if kind is list and inner:
        return {"type": "array", "items": _of_type(inner[0])}
    if kind is tuple and len(inner) > 1:
        return {"type": "array", "prefixItems": [*map(_of_type, inner)]}
    if kind is dict and inner:
        return {"type": "object", "additionalProperties": _of_type(inner[1])}
    if inner or kind not in _SCALARS | _CONTAINERS:
        raise ValueError(f"the type {hint!r} has no JSON schema")
    return {"type": (_SCALARS | _CONTAINERS)[kind]}


def _of_union(members: Sequence[Any]) -> Schema:
    options = [_of_type(member) for member in members if member is not type(None)]
    nullable = {"nullable": True} if len(options) < len(members) else {}
    if all(set(option) == {"type"} for option in options):
        return _of_names(sorted({option["type"] for option in options})) | nullable
    return (options[0] if len(options) == 1 else {"anyOf": options}) | nullable


def _of_values(values: Sequence[Any]) -> Schema:
    if not values or any(type(value) not in _SCALARS for value in values):
        raise ValueError(f"the values {values!r} have no JSON schema")
    return _of_names([*dict.fromkeys(_SCALARS[type(x)] for x in values)]) | {"enum": [*values]}


def _of_names(names: list[str]) -> Schema:
    return {"type": names[0] if len(names) == 1 else names}
