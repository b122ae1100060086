"""A Program's globals while one of its procedures is traced.

Each global is a `jax.Ref`, so reads and stores keep their order inside branches and loops.
"""

import contextlib
import contextvars
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from iree.jax.errors import SignatureError
from iree.jax.lowering.primitives.registry import is_key
from iree.jax.program import values
from iree.jax.program.cells import Retrace
from iree.jax.program.layout import Attribute, Change, Layout, Leaf, Loan, Slot
from iree.jax.program.members import ProcedureDef

tracing: contextvars.ContextVar["TracedState"] = contextvars.ContextVar("tracing")


class _ScopedLoan(Loan):
    """`scope` is where it was read, and `stored` what had been stored by then."""

    def __init__(self, attribute: Attribute, tree: Any, stored: dict[Slot, Any]) -> None:
        super().__init__(attribute, tree)
        self.scope, self.stored = _current_scope(), dict(stored)


class TracedState:
    def __init__(self, layout: Layout, procedure: str, current: Sequence[jax.Array]) -> None:
        self._layout = layout
        self._procedure = procedure
        self._scope = _current_scope()
        self._refs = {s: jax.new_ref(x) for s, x in zip(layout.slots, current, strict=True)}
        # The last value that was stored in each global.
        self.stored: dict[Slot, Any] = {}
        # Reads of globals that are not stored yet, by path, with the scope that they are valid in.
        self._unchanged: dict[str, tuple[Any, Any]] = {}
        # By id, each value that was read, with its leaf and what had been stored there by then.
        self._origins: dict[int, tuple[Any, Leaf, Any]] = {}
        self._loans: list[_ScopedLoan] = []

    def read(self, name: str) -> Any:
        self._collect_changes()
        attribute = self._layout.attributes[name]
        tree = attribute.build(self._get)
        if not jax.tree_util.all_leaves([tree]):
            self._loans.append(_ScopedLoan(attribute, tree, self.stored))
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
        self._assign(self._match(attribute, value))
        # A tree that was not read from an attribute now is this one, and changes to it count.
        is_lent = any(loan.tree is value for loan in self._loans)
        if not is_lent and not jax.tree_util.all_leaves([value]):
            self._loans.append(_ScopedLoan(attribute, value, self.stored))

    def write_through(self, target: Any, value: Any) -> None:
        """Stores `value` in the globals that `target` was read from."""
        self._collect_changes()
        olds, structure = jax.tree.flatten(target)
        given: object = jax.tree.structure(value)
        if given != structure:
            raise self._error(f"cannot store {given} into {structure}.")
        if loan := next((loan for loan in self._loans if loan.tree is target), None):
            self._assign(self._match(loan.attribute, value))
            return
        pairs = []
        for old, new in zip(olds, jax.tree.leaves(value), strict=True):
            if id(old) in self._origins:
                pairs.append((self._origins[id(old)][1], new))
            elif old is not new:
                raise self._error(
                    f"store_global() needs a target that was read from a global array, not {old!r}."
                )
        self._assign(pairs)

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
        return {slot: ref[...] for slot, ref in self._refs.items() if slot in self.stored}

    def _get(self, leaf: Leaf, slot: Slot) -> Any:
        value = self._unchanged_value(leaf.path, slot)
        if value is None:
            value = self._refs[slot][...]
            self._unchanged[leaf.path] = value, _current_scope()
            self._origins[id(value)] = value, leaf, self.stored.get(slot)
        return value

    def _unchanged_value(self, path: str, slot: Slot) -> Any:
        value, scope = self._unchanged.get(path, (None, None))
        return value if slot not in self.stored and scope is _current_scope() else None

    def _is_unchanged(self, slot: Slot, value: Any) -> bool:
        reads = (self._unchanged_value(path, slot) for path in slot.places)
        return value is not None and any(value is read for read in reads)

    def _assign(self, pairs: Sequence[tuple[Leaf, Any]]) -> None:
        """Stores in these places alone, so a Flax variable that others share may come apart."""
        shared = [(leaf, leaf.slot, x) for leaf, x in pairs if leaf.slot and leaf.slot.places[1:]]
        new = {leaf.path: id(x) for leaf, slot, x in shared if not self._is_current(slot, x)}
        parted = {
            path: (slot.path, new.get(path))
            for _, slot, _ in shared
            if len({new.get(path) for path in slot.places}) > 1
            for path in slot.places
        }
        if parted:
            self._layout.findings.groups |= parted
            raise Retrace
        self._store(pairs)

    def _is_current(self, slot: Slot, value: Any) -> bool:
        """Whether a value is the last that was stored in a global, or was read from it since."""
        _, leaf, stored = self._origins.get(id(value), (None, None, None))
        last = self.stored.get(slot)
        return value is last or (leaf is not None and leaf.slot is slot and stored is last)

    def _store(self, pairs: Sequence[tuple[Leaf, Any]]) -> None:
        changed = [
            leaf for leaf, value in pairs if not leaf.slot and not _same(leaf.constant, value)
        ]
        for leaf in changed:
            if not isinstance(leaf.constant, values.NUMBERS):
                raise self._error(f"{leaf.path} is not an array, and cannot be changed.")
        if changed:
            self._layout.findings.numbers |= {leaf.twin for leaf in changed}
            raise Retrace
        # Storing back what was read is no write, so a frozen part of a tree stays immutable.
        writes = [
            (leaf, leaf.slot, value)
            for leaf, value in pairs
            if leaf.slot and not self._is_unchanged(leaf.slot, value)
        ]
        for leaf, slot, value in writes:
            self._refs[slot][...] = self._checked(leaf.path, slot, value)
            self.stored[slot] = value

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
        for loan in self._loans:
            with self._naming_procedure():
                changes = loan.take_changes()
            if not changes:
                continue
            for change in changes:
                self._check_in_place(loan, change)
            with core.set_current_trace(loan.scope):
                self._assign([(x.leaf, x.new) for x in changes if not x.is_in_variable])
                self._store([(x.leaf, x.new) for x in changes if x.is_in_variable])

    def _check_in_place(self, loan: _ScopedLoan, change: Change) -> None:
        leaf, name = change.leaf, loan.attribute.name
        if change.is_in_variable and leaf.path in self._layout.findings.groups:
            raise self._error(
                f"{leaf.path} is changed in place, but starts in a Flax variable that several "
                "places share, and a procedure assigns another to one of them. Start from a copy, "
                "as `nnx.clone` makes, or only ever change it in place, as `nnx.update` does."
            )
        # The store belongs where the tree was read: not in a branch that has begun since, and a
        # branch that has ended can take no more.
        is_reachable = loan.scope is self._scope or loan.scope is _current_scope()
        known = (loan.stored.get(leaf.slot), change.old, change.new) if leaf.slot else ()
        is_stale = leaf.slot and all(x is not self.stored.get(leaf.slot) for x in known)
        if is_stale or not is_reachable:
            raise self._error(
                f"{leaf.path} was changed in place, inside a branch, a loop or a "
                "transformation, or through two reads at once. Store it right after the "
                f"change: `tree = self.{name}; ...; self.{name} = tree`."
            )

    def _match(self, attribute: Attribute, tree: Any) -> list[tuple[Leaf, Any]]:
        with self._naming_procedure():
            return attribute.match(tree)

    @contextlib.contextmanager
    def _naming_procedure(self) -> Iterator[None]:
        try:
            yield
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
