"""A Program's globals while one of its procedures is traced.

Each global is a `jax.Ref`, so reads and stores keep their order inside branches and loops.
"""

import contextvars
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from iree.jax.errors import SignatureError
from iree.jax.lowering.primitives.registry import is_key
from iree.jax.program import values
from iree.jax.program.layout import Attribute, Layout, Leaf, Slot
from iree.jax.program.members import ProcedureDef

tracing: contextvars.ContextVar["TracedState"] = contextvars.ContextVar("tracing")


class StoredNumbers(BaseException):
    """Python numbers were stored to, so they must be globals: trace again."""

    def __init__(self, paths: set[str]) -> None:
        self.paths = paths


@dataclass
class _Loan:
    """A pytree that a read handed out, and that its holder may change in place."""

    attribute: Attribute
    tree: Any
    leaves: list[Any]
    scope: Any


class TracedState:
    def __init__(self, layout: Layout, procedure: str, current: Sequence[jax.Array]) -> None:
        self._layout = layout
        self._procedure = procedure
        self._scope = _current_scope()
        self._refs = {s: jax.new_ref(x) for s, x in zip(layout.slots, current, strict=True)}
        # For each global, the last value stored through each of its names.
        self._stored: dict[Slot, dict[str, Any]] = {}
        # Reads of globals that are not stored yet, by path, with the scope that they are valid in.
        self._unchanged: dict[str, tuple[Any, Any]] = {}
        self._origins: dict[int, tuple[Any, Leaf]] = {}
        self._loans: list[_Loan] = []

    def read(self, name: str) -> Any:
        self._collect_changes()
        attribute = self._layout.attributes[name]
        tree = attribute.build(self._get)
        if not jax.tree_util.all_leaves([tree]):
            self._loans.append(_Loan(attribute, tree, jax.tree.leaves(tree), _current_scope()))
        return tree

    def write(self, name: str, value: Any) -> None:
        attribute = self._layout.attributes[name]
        self._collect_changes()
        # As in Python, other trees that were read earlier no longer are the attribute.
        scope = _current_scope()
        self._loans = [
            loan
            for loan in self._loans
            if loan.attribute is not attribute or loan.scope is not scope or loan.tree is value
        ]
        self._store(self._match(attribute, value))

    def write_through(self, target: Any, value: Any) -> None:
        """Stores `value` in the globals that `target` was read from."""
        self._collect_changes()
        olds, structure = jax.tree.flatten(target)
        given: object = jax.tree.structure(value)
        if given != structure:
            raise self._error(f"cannot store {given} into {structure}.")
        pairs = []
        for old, new in zip(olds, jax.tree.leaves(value), strict=True):
            if id(old) in self._origins:
                pairs.append((self._origins[id(old)][1], new))
            elif old is not new:
                raise self._error(
                    f"store_global() needs a target that was read from a global array, not {old!r}."
                )
        self._store(pairs)

    def bind(self, procedure: ProcedureDef, instance: Any) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            bound = inspect.signature(procedure.callable).bind(instance, *args, **kwargs)
            if missing := [name for name in procedure.parameters if name not in bound.arguments]:
                raise self._error(f"{procedure.export_name}() is called without {missing[0]}.")
            return procedure.callable(instance, *args, **kwargs)

        return call

    def finish(self) -> dict[Slot, jax.Array]:
        """The final values of the globals that were stored."""
        self._collect_changes()
        for by_name in self._stored.values():
            (first, value), *others = by_name.items()
            for second, other in others:
                if other is not value:
                    raise self._error(
                        f"{first} and {second} are one global, because they start as the same "
                        "array, but are given different values. Start one of them from a copy: "
                        "jax.tree.map(jnp.copy, ...)."
                    )
        return {slot: ref[...] for slot, ref in self._refs.items() if slot in self._stored}

    def _get(self, leaf: Leaf, slot: Slot) -> Any:
        value = self._unchanged_value(leaf, slot)
        if value is None:
            value = self._refs[slot][...]
            self._unchanged[leaf.path] = value, _current_scope()
            self._origins[id(value)] = value, leaf
        return value

    def _unchanged_value(self, leaf: Leaf, slot: Slot) -> Any:
        value, scope = self._unchanged.get(leaf.path, (None, None))
        return value if slot not in self._stored and scope is _current_scope() else None

    def _store(self, pairs: Sequence[tuple[Leaf, Any]]) -> None:
        changed = [
            leaf for leaf, value in pairs if not leaf.slot and not _same(leaf.constant, value)
        ]
        for leaf in changed:
            if not isinstance(leaf.constant, values.NUMBERS):
                raise self._error(f"{leaf.path} is not an array, and cannot be changed.")
        if changed:
            raise StoredNumbers({leaf.path for leaf in changed})
        # Storing back what was read is no write, so a frozen part of a tree stays immutable.
        writes = [
            (leaf, leaf.slot, value)
            for leaf, value in pairs
            if leaf.slot and (value is None or value is not self._unchanged_value(leaf, leaf.slot))
        ]
        for leaf, slot, value in writes:
            self._refs[slot][...] = self._checked(leaf.path, slot, value)
            self._stored.setdefault(slot, {})[leaf.path] = value

    def _checked(self, path: str, slot: Slot, value: Any) -> jax.Array:
        if not slot.may_change:
            raise self._error(f"cannot store {path}: it was declared with mutable=False.")
        aval, expected = values.aval_of(value, f"{self._procedure}(): the new {path}"), slot.aval
        dtype = aval.dtype
        if aval.weak_type and not is_key(expected):
            dtype = jnp.result_type(aval, expected.dtype)
        if (aval.shape, dtype) != (expected.shape, expected.dtype):
            new = values.spec_of(aval, path)
            raise self._error(f"cannot store {new} in {path}, which is {slot.spec}.")
        return jnp.asarray(value, dtype)

    def _collect_changes(self) -> None:
        """Writes back what was changed in place, as by `self.params["w"] = w`."""
        written: dict[str, Any] = {}
        for loan in self._loans:
            pairs = self._match(loan.attribute, loan.tree)
            changes = [p for p, old in zip(pairs, loan.leaves, strict=True) if p[1] is not old]
            if not changes:
                continue
            # The store belongs where the tree was read: not in a branch that has begun since,
            # and a branch that has ended can take no more.
            reachable = loan.scope is self._scope or loan.scope is _current_scope()
            for leaf, value in changes:
                if not reachable or written.setdefault(leaf.path, value) is not value:
                    name = loan.attribute.name
                    raise self._error(
                        f"{leaf.path} was changed in place, inside a branch, a loop or a "
                        "transformation, or through two reads at once. Store it right after the "
                        f"change: `tree = self.{name}; ...; self.{name} = tree`."
                    )
            loan.leaves = [value for _, value in pairs]
            with core.set_current_trace(loan.scope):
                self._store(changes)

    def _match(self, attribute: Attribute, tree: Any) -> list[tuple[Leaf, Any]]:
        try:
            return attribute.match(tree)
        except SignatureError as error:
            raise self._error(str(error)) from None

    def _error(self, message: str) -> SignatureError:
        return SignatureError(f"{self._procedure}(): {message}")


def _current_scope() -> Any:
    """JAX's innermost trace: the procedure, or a branch, loop or transformation inside it."""
    with core.take_current_trace() as trace:
        return trace


def _same(constant: Any, value: Any) -> bool:
    return constant is value or (type(constant) is type(value) and bool(constant == value))
