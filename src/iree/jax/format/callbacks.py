"""The functions that a module imports from its host, as its manifest describes them.

Each takes its operands and then the arrays to write its results into, and returns nothing.
"""

import functools
from dataclasses import dataclass
from typing import Any, Self

from iree.jax.format import trees
from iree.jax.format.arrays import ArraySpec, dtype_named
from iree.jax.format.fields import checked, field, items, optional
from iree.jax.format.trees import Tree

MODULE = "host"
# Those of `numpy.set_printoptions` that a print keeps.
PRINT_OPTIONS = {
    **dict.fromkeys(("edgeitems", "linewidth", "precision", "threshold"), int),
    **dict.fromkeys(("floatmode", "infstr", "nanstr", "sign"), str),
    "suppress": bool,
}


def symbol(number: int) -> str:
    """The name of an import in `MODULE`."""
    return f"call{number}"


def number(symbol: str) -> int:
    return int(symbol.removeprefix("call"))


@dataclass(frozen=True)
class Argument:
    """An argument of a callback. If it is a string, that is `text`, and `tree` is a fixed leaf."""

    name: str
    is_keyword: bool
    tree: Tree
    text: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "tree": trees.to_json(self.tree)}

    @classmethod
    def from_json(cls, data: Any) -> Self:
        tree, text = trees.from_json(field(data, "tree", dict)), optional(data, "text", str)
        return cls(field(data, "name", str), field(data, "is_keyword", bool), tree, text)


@dataclass(frozen=True)
class Callback:
    """One way in which the program calls the user's function of this name.

    If it is not required and nothing is bound to it, its results are zeros.
    """

    name: str
    arguments: tuple[Argument, ...]
    results: tuple[ArraySpec, ...]
    is_required: bool

    @functools.cached_property
    def named_operands(self) -> list[tuple[str, ArraySpec]]:
        return [leaf for x in self.arguments for leaf in trees.paths(x.tree, x.name)]

    @property
    def operands(self) -> list[ArraySpec]:
        return [spec for _, spec in self.named_operands]

    def __str__(self) -> str:
        operands = ", ".join(f"{path}: {spec}" for path, spec in self.named_operands)
        return f"({operands}) -> {', '.join(map(str, self.results)) or None}"

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "arguments": [argument.to_json() for argument in self.arguments],
            "results": [spec.to_json() for spec in self.results],
            "is_required": self.is_required,
        }

    @classmethod
    def from_json(cls, data: Any) -> Self:
        return cls(
            field(data, "name", str),
            tuple(map(Argument.from_json, items(data, "arguments", dict))),
            tuple(map(ArraySpec.from_json, items(data, "results", dict))),
            field(data, "is_required", bool),
        )


@dataclass(frozen=True)
class Field:
    """An array in a printed line. `style` is "!r", "!s", or a format specification after ":".

    Small floats arrive as float32, which C can print too, so `dtype` is the one to show.
    """

    array: ArraySpec
    dtype: str
    style: str

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "array": self.array.to_json()}

    @classmethod
    def from_json(cls, data: Any) -> Self:
        array = ArraySpec.from_json(field(data, "array", dict))
        return cls(array, dtype_named(field(data, "dtype", str)).name, field(data, "style", str))


@dataclass(frozen=True)
class Print:
    """A `jax.debug.print`, whose `fields` stand between its `texts`."""

    texts: tuple[str, ...]
    fields: tuple[Field, ...]
    options: tuple[tuple[str, Any], ...]

    results = ()

    @property
    def operands(self) -> list[ArraySpec]:
        return [x.array for x in self.fields]

    def to_json(self) -> dict[str, Any]:
        fields = [x.to_json() for x in self.fields]
        return {"texts": list(self.texts), "fields": fields, "options": dict(self.options)}

    @classmethod
    def from_json(cls, data: Any) -> Self:
        texts, given = items(data, "texts", str), field(data, "options", dict)
        fields = tuple(map(Field.from_json, items(data, "fields", dict)))
        if len(texts) != len(fields) + 1 or not given.keys() <= PRINT_OPTIONS.keys():
            raise ValueError("a print's texts, fields and options do not fit")
        for key, value in given.items():
            checked(value, key, PRINT_OPTIONS[key])
        return cls(texts, fields, tuple(given.items()))


Import = Callback | Print


def from_json(data: Any) -> Import:
    return (Print if "texts" in data else Callback).from_json(data)
