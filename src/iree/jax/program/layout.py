"""Which array of which attribute is which global."""

import urllib.parse
import warnings
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray

from iree.jax.errors import SignatureError
from iree.jax.format.arrays import Array, ArraySpec
from iree.jax.lowering import packing
from iree.jax.program import values
from iree.jax.program.members import GlobalDef


@dataclass(frozen=True, eq=False)
class Slot:
    """One global. `path` is the first of its names; an `initial` of None stands for zeros."""

    symbol: str
    path: str
    aval: ShapedArray
    spec: ArraySpec
    initial: Array | None
    may_change: bool


@dataclass(frozen=True)
class Leaf:
    """One leaf of an attribute: a name for a global, or else a Python constant."""

    path: str
    slot: Slot | None
    constant: Any = None


@dataclass(frozen=True)
class Attribute:
    name: str
    structure: Any
    leaves: tuple[Leaf, ...]

    def build(self, value_of: Callable[[Leaf, Slot], Any]) -> Any:
        """A new pytree, with `value_of` each global."""
        built = [value_of(leaf, leaf.slot) if leaf.slot else leaf.constant for leaf in self.leaves]
        return self.structure.unflatten(built)

    def match(self, tree: Any) -> list[tuple[Leaf, Any]]:
        """Pairs the leaves with those of a pytree that is to be stored."""
        keyed, structure = jax.tree.flatten_with_path(tree)
        if structure != self.structure:
            ours = {leaf.path for leaf in self.leaves}
            theirs = {self.name + jax.tree_util.keystr(path) for path, _ in keyed}
            differences = [f"lacks {path}" for path in sorted(ours - theirs)]
            differences += [f"adds {path}" for path in sorted(theirs - ours)]
            detail = ", ".join(differences[:4]) or f"is {structure}, expected {self.structure}"
            raise SignatureError(f"cannot store {self.name}: the new value {detail}.")
        return [(leaf, value) for leaf, (_, value) in zip(self.leaves, keyed, strict=True)]


class Layout:
    def __init__(self, declared: Iterable[tuple[str, GlobalDef]], numbers: Set[str]) -> None:
        """Python numbers stay constants, except those whose paths are in `numbers`."""
        self.slots: list[Slot] = []
        self.attributes: dict[str, Attribute] = {}
        # Keeps each array alive, so that no other takes its id.
        self._by_identity: dict[int, tuple[Any, Slot]] = {}
        export_names: dict[str | None, str] = {}
        for name, definition in declared:
            if (other := export_names.setdefault(definition.export_name, name)) != name:
                raise SignatureError(
                    f"{other} and {name} have the same export name, {definition.export_name!r}."
                )
            self.attributes[name] = self._lay_out(name, definition, numbers)

    def _lay_out(self, name: str, definition: GlobalDef, numbers: Set[str]) -> Attribute:
        keyed, structure = jax.tree.flatten_with_path(definition.captured_value)
        leaves, arrays = [], 0
        for keys, value in keyed:
            path = name + jax.tree_util.keystr(keys)
            if (values.is_array(value) and not _is_low_precision(value)) or path in numbers:
                # Quoted, because MLIR cannot read every character back from a weight's key.
                symbol = urllib.parse.quote(f"{definition.export_name}${arrays}", safe="$")
                leaves.append(Leaf(path, self._slot(symbol, path, value, definition)))
                arrays += 1
            else:
                leaves.append(Leaf(path, None, value))
        return Attribute(name, structure, tuple(leaves))

    def _slot(self, symbol: str, path: str, value: Any, definition: GlobalDef) -> Slot:
        if id(value) in self._by_identity:
            return self._by_identity[id(value)][1]
        spec = values.spec_of(value, path)
        if not spec.is_static:
            raise SignatureError(f"{path} is {spec}, and a global's shape must be static.")
        initial = None
        if definition.initialize and not isinstance(value, values.ABSTRACT):
            initial = values.data_of(value, spec)
        slot = Slot(symbol, path, values.aval_of(value, path), spec, initial, definition.mutable)
        self.slots.append(slot)
        # Types and scalars are shared by accident, arrays on purpose.
        if isinstance(value, jax.Array | np.ndarray):
            self._by_identity[id(value)] = value, slot
        return slot


def _is_low_precision(array: Any) -> bool:
    """No global can have its type, so procedures close over it as over any other weight."""
    return not isinstance(array, values.ABSTRACT) and packing.is_packed(array)


def warn_of_dropped_data(tree: Any) -> None:
    for leaf in jax.tree.leaves(tree):
        concrete = values.is_array(leaf) and not isinstance(leaf, values.ABSTRACT)
        if concrete and np.any(np.asarray(values.unwrap_key(leaf))):
            warnings.warn(
                "export_global() drops this value's data, and the global starts as zeros. Pass "
                "initialize=True to keep the data, or initialize=False to silence this warning.",
                stacklevel=3,
            )
            return
