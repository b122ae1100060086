"""Formats all of a `jax.debug.print` that is known at export, and leaves places for its arrays."""

import secrets
import string
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from iree.jax.format.arrays import ArraySpec, carrier
from iree.jax.format.callbacks import PRINT_OPTIONS, Field, Print
from iree.jax.lowering import internals
from iree.jax.lowering.primitives.registry import is_key, widened


def read(
    operands: Sequence[jax.Array],
    *,
    fmt: str,
    in_tree: Any,
    static_args: Any,
    np_printoptions: Any,
    has_placeholders: bool,
    **_: Any,
) -> tuple[Print, list[jax.Array]]:
    """Takes the primitive's tracers and parameters. Returns the print, and its fields' arrays."""
    args, kwargs = internals.merge_callback_arguments(in_tree, operands, static_args)
    formatter = _Formatter()
    if has_placeholders:
        line = formatter.vformat(fmt, args, kwargs)
    else:
        line = " ".join((fmt, *(formatter.convert_field(x, "s") for x in args)))
    parts = line.split(formatter.separator)
    shown = [formatter.shown[int(number)] for number in parts[1::2]]
    options = [(key, x) for key, x in np_printoptions if type(x) is PRINT_OPTIONS.get(key)]
    entry = Print(tuple(parts[::2]), tuple(field for field, _ in shown), tuple(options))
    return entry, [array for _, array in shown]


class _Formatter(string.Formatter):
    """Writes each array, even inside a container, as its number in `shown` between separators."""

    def __init__(self) -> None:
        self.separator = secrets.token_hex(8)
        self.shown: list[tuple[Field, jax.Array]] = []

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        def placed(leaf: Any) -> Any:
            return _Place(self, leaf) if isinstance(leaf, jax.Array) else leaf

        if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
            value = jax.tree.map(placed, value)
        return super().convert_field(value, conversion)

    def place(self, array: jax.Array, style: str) -> str:
        array = jax.random.key_data(array) if is_key(array) else array
        dtype = carrier(array.dtype.name)
        array = widened(jnp.asarray(array, dtype))
        shape = tuple(size if isinstance(size, int) else str(size) for size in array.shape)
        self.shown.append((Field(ArraySpec(shape, array.dtype), dtype, style), array))
        return f"{self.separator}{len(self.shown) - 1}{self.separator}"


class _Place:
    def __init__(self, formatter: _Formatter, array: jax.Array) -> None:
        self._formatter, self._array = formatter, array

    def __format__(self, specification: str) -> str:
        return self._formatter.place(self._array, f":{specification}")

    def __str__(self) -> str:
        return self._formatter.place(self._array, "!s")

    def __repr__(self) -> str:
        return self._formatter.place(self._array, "!r")
