"""What stands behind an instance of a Program: its trace and, once called, its compiled module."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np

from iree.jax.errors import Error, SignatureError
from iree.jax.format import identities, memory
from iree.jax.format.arrays import Array, ArraySpec
from iree.jax.program import artifact, build, cells, fixed, values
from iree.jax.program.layout import Leaf, Loan, Slot
from iree.jax.program.members import ClassInfo, ProcedureDef
from iree.jax.program.procedures import TracedProcedure
from iree.jax.program.tracing import Traced, trace_program
from iree.jax.runtime import arguments, forks
from iree.jax.runtime.executable import Executable


class Instance:
    def __init__(self, class_info: ClassInfo, context: Any) -> None:
        self.class_info = class_info
        self.context = context
        self._traced = trace_program(class_info).frozen()
        self._executable: Executable | None = None
        self._lock = threading.RLock()
        self._is_torn = False
        # The trees that were read since the last call.
        self._loans: dict[str, Loan] = {}
        forks.notify(self)

    def after_fork(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock, self._is_torn = threading.RLock(), bool(self.state_specs)

    @property
    def _turn(self) -> AbstractContextManager[bool]:
        if self._is_torn:
            raise Error(
                f"The state of this {self._traced.name} did not survive fork(): another thread "
                "was using it. Make a new instance in the child."
            )
        return self._lock

    def current(self) -> Traced:
        """The program, starting from the state that this instance has reached."""
        with self._turn:
            self._collect_changes()
            if self._executable is None:
                return self._traced
            return self._traced.with_state(self._executable.get_state())

    @property
    def state_specs(self) -> dict[str, ArraySpec]:
        return self._traced.state_specs

    @property
    def state_origins(self) -> dict[str, str]:
        return self._traced.state_origins

    def get_state(self) -> dict[str, Array]:
        return {g.path: g.data for g in self.current().globals if g.mutable}

    def set_state(self, state: dict[str, Array]) -> None:
        with self._turn:
            self._collect_changes()
            self._change(state)

    def read(self, name: str) -> Any:
        with self._turn:
            self._collect_changes()
            if name not in self._loans:
                current = self.current().declared
                attribute = self._traced.layout.outside[name]
                tree = attribute.build(lambda _, slot: _read_only(current[slot.path].data, slot))
                self._loans[name] = Loan(attribute, tree)
            return self._loans[name].tree

    def write(self, name: str, value: Any) -> None:
        with self._turn:
            self._collect_changes()
            self._store(self._traced.layout.outside[name].match(cells.as_values(value)))

    def bind(self, procedure: ProcedureDef, instance: Any) -> Callable[..., Any]:
        traced = self._traced.procedures[procedure.export_name]

        def method(*args: Any, **kwargs: Any) -> Any:
            with self._turn:
                self._collect_changes()
                self._loans.clear()
                return call(traced, self._started, args, kwargs)

        return method

    def _started(self) -> Executable:
        if self._executable is None:
            # With external weights, the compile is cached whatever their values.
            built = build.build(self._traced, build.options(weights="external"))
            self._executable = artifact.start(built)
        return self._executable

    def _collect_changes(self) -> None:
        """Writes back what was changed in place, as by `instance.params["w"] = w`."""
        for name, loan in list(self._loans.items()):
            if name not in self._loans:
                continue  # Another name for a global that was just stored.
            # Out first, so that a change that is refused is refused once.
            del self._loans[name]
            if changes := loan.take_changes():
                edited = {change.leaf.path for change in changes if change.is_in_variable}
                self._store([(change.leaf, change.new) for change in changes], edited)
            self._loans[name] = loan

    def _store(self, pairs: Sequence[tuple[Leaf, Any]], edited: Collection[str] = ()) -> None:
        """The places in `edited` were changed inside their Flax variables, and so for all."""
        declared, given = self._traced.declared, {leaf.path for leaf, _ in pairs}
        changes: dict[str, Array] = {}
        for leaf, new in pairs:
            if (slot := leaf.slot) is None:
                if not (leaf.is_idle or _is_unchanged(leaf.constant, new)):
                    raise _immutable(leaf)
                continue
            try:
                array = arguments.to_array(slot.spec, new, f"the new {leaf.path}").copy()
            except MemoryError as error:
                raise memory.exhausted(f"Storing {leaf.path}", error) from None
            if not declared[slot.path].mutable:
                if array.tobytes() != declared[slot.path].data.tobytes():
                    raise _immutable(leaf)
                continue
            is_whole = len(slot.places) == 1 or given.issuperset(slot.places)
            is_partial = leaf.path not in edited and not is_whole
            if is_partial or changes.setdefault(slot.path, array).tobytes() != array.tobytes():
                raise SignatureError(
                    f"cannot store {leaf.path}: {' and '.join(slot.places)} are one Flax "
                    "variable. Change it in place, as `nnx.update` does."
                )
        self._change(changes)

    def _change(self, changes: dict[str, Array]) -> None:
        if self._executable is None:
            self._traced = self._traced.with_state(changes)
        elif changes.keys() == self.state_specs.keys():
            self._executable.set_state(changes)
        else:
            self._executable.set_state(self._executable.get_state() | changes)
        for name in list(self._loans):
            leaves = self._traced.layout.outside[name].leaves
            if any(leaf.slot and leaf.slot.path in changes for leaf in leaves):
                del self._loans[name]


def _is_unchanged(old: Any, new: Any) -> bool:
    """Whether a constant has its value still, as a restored checkpoint's frozen leaf does."""
    if old is new:
        return True
    if values.is_array(old) and values.is_array(new):
        a, b = (np.asarray(values.unwrap_key(x)) for x in (old, new))
        return (a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes())
    return identities.of(old) == identities.of(new)


def _immutable(leaf: Leaf) -> SignatureError:
    return SignatureError(f"cannot store {leaf.path}: no procedure writes it, so it is immutable.")


def _read_only(value: Array, slot: Slot) -> Any:
    """A write to the array itself could not reach the module."""
    view = value.view()
    view.flags.writeable = False
    return values.wrap_key(view, slot.spec)


def call(
    procedure: TracedProcedure,
    executable: Callable[[], Executable],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """Runs a procedure, and returns its result in the containers that it was traced with."""
    signature = procedure.signature
    try:
        arrays = arguments.flatten_call(signature, args, kwargs)
    except MemoryError as error:
        raise memory.exhausted(f"{signature.name}()", error) from None
    specs = signature.outputs
    results = executable().procedure(signature)(arrays)
    leaves = map(values.wrap_key, results, specs)
    return fixed.released(jax.tree.unflatten(procedure.result_structure, leaves))
