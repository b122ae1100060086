"""Which array of which attribute is which global.

Each place in a Program has a global of its own, except that the places of one Flax variable share
one for as long as no procedure assigns something else to one of them.
"""

import functools
import sys
import urllib.parse
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray

from iree.jax.errors import SignatureError
from iree.jax.format.arrays import Array, ArraySpec, as_bytes
from iree.jax.lowering import packing
from iree.jax.program import cells, keras_objects, values
from iree.jax.program.cells import Cell
from iree.jax.program.members import GlobalDef


@dataclass(frozen=True, eq=False)
class Slot:
    """One global. An `initial` of None stands for zeros.

    `origin` is the path of the first place that starts from the same array.
    """

    symbol: str
    aval: ShapedArray
    spec: ArraySpec
    initial: Array | None
    may_change: bool
    origin: str
    places: list[str]

    @property
    def path(self) -> str:
        return self.places[0]


@dataclass(frozen=True)
class Leaf:
    """One place in an attribute: a name for a global, or else a Python constant.

    `twin` is the path of the first place that starts in the same Flax variable, or its own. An
    idle constant is a seed of Keras's that nothing draws from, so its value does not matter.
    """

    path: str
    twin: str
    slot: Slot | None
    constant: Any = None
    is_idle: bool = False


@dataclass(frozen=True)
class Attribute:
    name: str
    structure: Any
    leaves: tuple[Leaf, ...]

    def build(self, value_of: Callable[[Leaf, Slot], Any]) -> Any:
        """A new pytree, with `value_of` each global."""
        built = [value_of(leaf, leaf.slot) if leaf.slot else leaf.constant for leaf in self.leaves]
        tree = self.structure.unflatten(built)
        if all(leaf.twin == leaf.path for leaf in self.leaves):
            return tree
        # Flax sums the gradients of a shared variable only if it is one object.
        outline: Any
        parts, outline = jax.tree.flatten(tree, _is_variable)
        remaining = (leaf.slot or leaf.twin for leaf in self.leaves)
        made: dict[Hashable, Any] = {}
        keys = (tuple(next(remaining) for _ in jax.tree.leaves(part)) for part in parts)
        return outline.unflatten(
            made.setdefault(key, part) if key else part
            for key, part in zip(keys, parts, strict=True)
        )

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


@dataclass(frozen=True)
class Change:
    """A leaf of a loan has a new value, which may have been put into its Flax variable."""

    leaf: Leaf
    old: Any
    new: Any
    is_in_variable: bool


class Loan:
    """A pytree that a read handed out, and that its holder may change in place."""

    def __init__(self, attribute: Attribute, tree: Any) -> None:
        self.attribute, self.tree = attribute, tree
        self._leaves, self._variables = jax.tree.leaves(tree), _variables(tree)

    def take_changes(self) -> list[Change]:
        """What was changed since the last time."""
        pairs, before = self.attribute.match(self.tree), self._leaves
        self._leaves = [value for _, value in pairs]
        changed = [i for i, old in enumerate(before) if self._leaves[i] is not old]
        if not changed:
            return []
        lent, self._variables = self._variables, _variables(self.tree)
        kept = [a is not None and a is b for a, b in zip(lent, self._variables, strict=True)]
        return [Change(pairs[i][0], before[i], self._leaves[i], kept[i]) for i in changed]


@dataclass
class Findings:
    """What earlier traces found that the procedures do, by path.

    `numbers` are the Python numbers that they store to. `groups` labels the places of a Flax
    variable that they assign apart: only places with the same label stay one. `cells` are by their
    holders' ids.
    """

    numbers: set[str] = field(default_factory=set)
    groups: dict[str, Hashable] = field(default_factory=dict)
    cells: dict[int, Cell] = field(default_factory=dict)


class Layout:
    def __init__(self, declared: Iterable[tuple[str, GlobalDef]], findings: Findings) -> None:
        self.findings = findings
        self.attributes: dict[str, Attribute] = {}
        self.declared: dict[str, Any] = {}
        self._slots: dict[Hashable, Slot] = {}
        # By id. Each entry keeps its object alive, so that no other takes the id.
        self._first_places: dict[Hashable, tuple[Any, str]] = {}
        export_names: dict[str | None, str] = {}
        for name, definition in declared:
            if (other := export_names.setdefault(definition.export_name, name)) != name:
                raise SignatureError(
                    f"{other} and {name} have the same export name, {definition.export_name!r}."
                )
            self.attributes[name] = self._lay_out(name, definition)
            self.declared[name] = definition.captured_value
        self.cells = {x: self._cell_slot(i, x) for i, x in enumerate(findings.cells.values())}
        self.slots = [*self._slots.values(), *self.cells.values()]

    @functools.cached_property
    def outside(self) -> dict[str, Attribute]:
        """The attributes as an instance shows them, with arrays in place of cells' holders."""
        return {name: self._opened(attribute) for name, attribute in self.attributes.items()}

    def _opened(self, attribute: Attribute) -> Attribute:
        if not any(cells.has_holders(leaf.constant) for leaf in attribute.leaves):
            return attribute
        keyed, structure = jax.tree.flatten_with_path(
            cells.opened(attribute.build(lambda leaf, _: leaf))
        )
        slots = {id(cell.holder): slot for cell, slot in self.cells.items()}

        def leaf(path: str, value: Any) -> Leaf:
            if isinstance(value, Leaf):
                return value
            if (slot := slots.get(id(value))) or not cells.is_holder(value):
                return Leaf(path, path, slot, None if slot else value)
            is_idle = keras_objects.is_variable(value) and keras_objects.is_seed(value)
            return Leaf(path, path, None, cells.value_of(value), is_idle)

        leaves = (leaf(attribute.name + jax.tree_util.keystr(keys), x) for keys, x in keyed)
        return Attribute(attribute.name, structure, tuple(leaves))

    def _cell_slot(self, number: int, cell: Cell) -> Slot:
        value = cell.ref[...]
        slot = self._slot(f"$cell{number}", cell.path, value, GlobalDef(value, True, True))
        slot.places.append(cell.path)
        return slot

    def holders(self, written: Collection[Slot]) -> dict[Slot, Slot]:
        """The slot that stores each one's data. Those that never change share equal data."""
        first: dict[Hashable, Slot] = {}
        return {
            s: s if s in written else first.setdefault((s.origin, s.initial is None), s)
            for s in self.slots
        }

    def _lay_out(self, name: str, definition: GlobalDef) -> Attribute:
        tree = definition.captured_value
        keyed, structure = jax.tree.flatten_with_path(tree)
        # An attribute with options of its own shares no variable with another.
        owner = None if definition.initialize and definition.mutable else name
        leaves, arrays = [], 0
        counts: Counter[int] = Counter()
        for (keys, value), variable in zip(keyed, _variables(tree), strict=True):
            twin = path = name + jax.tree_util.keystr(keys)
            if variable is not None:
                # A variable may hold several leaves, which come one after another.
                position = counts[id(variable)] % len(jax.tree.leaves(variable))
                counts[id(variable)] += 1
                twin = self._first_place(variable, path, position, owner)
            is_array = values.is_array(value) and not _is_low_precision(value)
            if is_array or twin in self.findings.numbers:
                key = twin, self.findings.groups.get(path)
                if key not in self._slots:
                    # Quoted, because MLIR cannot read every character back from a weight's key.
                    symbol = urllib.parse.quote(f"{definition.export_name}${arrays}", safe="$")
                    self._slots[key] = self._slot(symbol, path, value, definition)
                self._slots[key].places.append(path)
                leaves.append(Leaf(path, twin, self._slots[key]))
                arrays += 1
            else:
                leaves.append(Leaf(path, twin, None, value))
        return Attribute(name, structure, tuple(leaves))

    def _first_place(self, held: Any, path: str, *details: Hashable) -> str:
        return self._first_places.setdefault((id(held), *details), (held, path))[1]

    def _slot(self, symbol: str, path: str, value: Any, definition: GlobalDef) -> Slot:
        spec = values.spec_of(value, path)
        if not spec.is_static:
            raise SignatureError(f"{path} is {spec}, and a global's shape must be static.")
        initial = None
        if definition.initialize and not isinstance(value, values.ABSTRACT):
            if isinstance(value, jax.core.Tracer):
                raise SignatureError(f"{path} is a tracer, which has no data to start from.")
            initial = values.data_of(value, spec)
        has_identity = isinstance(value, jax.Array | np.ndarray)
        origin = self._first_place(value, path) if has_identity else path
        aval = values.aval_of(value, path)
        return Slot(symbol, aval, spec, initial, definition.mutable, origin, [])


def is_blank(tree: Any) -> bool:
    """Whether a pytree holds no data but zeros, which need not be stored."""
    data = (x for x in jax.tree.leaves(tree) if values.is_array(x) or isinstance(x, values.NUMBERS))
    return not any(
        isinstance(x, jax.core.Tracer) or as_bytes(np.asarray(values.unwrap_key(x))).any()
        for x in data
        if not isinstance(x, values.ABSTRACT)
    )


def _is_variable(node: Any) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(node, nnx.Variable)


def _variables(tree: Any) -> list[Any]:
    """For each leaf, the Flax variable that holds it, or None."""
    parts = jax.tree.leaves(tree, _is_variable)
    return [x if _is_variable(x) else None for x in parts for _ in jax.tree.leaves(x)]


def _is_low_precision(array: Any) -> bool:
    """No global can have its type, so procedures close over it as over any other weight."""
    return not isinstance(array, values.ABSTRACT) and packing.is_packed(array)
