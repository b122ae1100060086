"""Traces a function, and refuses it if it changes Python objects, which a module cannot do.

Tracing leaves no tracer in the objects around the function. Harmless changes are allowed: a cache
of constants, a library's internal value or seed that no later call needs, and a count of traces.
"""

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from iree.jax.errors import CompileError, first_line
from iree.jax.format import identities
from iree.jax.program import equations, keras_objects
from iree.jax.program.snapshots import Change, Snapshot
from iree.jax.runtime.arguments import key_of

_USE_A_PROGRAM = (
    "Make it an attribute of an iree.jax.Program, and change it through `self` in a procedure"
)


class Edit(NamedTuple):
    """A leaf of an argument has another tracer, which may yet hold the same value."""

    path: str
    old: Any
    new: Any


class Outcome(NamedTuple):
    outputs: list[jax.Array]
    edits: list[Edit]


class Arguments:
    """The traced arguments of a call, by name. They are copies, so changes to them are lost."""

    def __init__(self, procedure: str, originals: Snapshot, given: Mapping[str, Any]) -> None:
        self._procedure, self._given = procedure, given
        self._leaves, self._snapshot = self._flatten(), Snapshot(given, originals.seen)

    def edits(self, result: Any, stored: Iterable[Any]) -> list[Edit]:
        """The changes that do not leave in the result or the state. Raises for any that is sure."""
        now = self._flatten()
        changed = {keys: x for keys, x in now.items() if self._leaves.get(keys) is not x}
        for keys in self._leaves.keys() - now.keys():
            # To pop a dict's entry is a way to read it.
            if isinstance(keys[-1], jax.tree_util.SequenceKey):
                raise self._lost(keys[:-1])
        for change in self._snapshot.changes():
            if _is_number(change.old) and _is_number(change.new) and change.old != change.new:
                raise _lost_argument(self._procedure, change.path)
        if not changed:
            return []
        # A returned tree takes the argument's place. A value that is returned alone does not.
        keyed = jax.tree.leaves_with_path(result)
        returned = {(id(leaf), key_of(keys[-1])) for keys, leaf in keyed if keys}
        kept, edits = set(map(id, stored)), []
        for keys, new in changed.items():
            if id(new) not in kept and (id(new), key_of(keys[-1])) not in returned:
                old = self._leaves.get(keys)
                if not (isinstance(old, jax.core.Tracer) and isinstance(new, jax.core.Tracer)):
                    raise self._lost(keys)
                edits.append(Edit(_path(keys), old, new))
        return edits

    def _flatten(self) -> dict[tuple[Any, ...], Any]:
        return dict(jax.tree.leaves_with_path(dict(self._given)))

    def _lost(self, keys: tuple[Any, ...]) -> CompileError:
        return _lost_argument(self._procedure, _path(keys))


def trace(
    procedure: str, run: Callable[..., Outcome], avals: Sequence[Any], roots: Mapping[str, Any]
) -> Any:
    """The closed jaxpr of `run`'s outputs. `roots` lead to the objects that it could change.

    Before its inputs, `run` takes a function that starts to watch its `Arguments`.
    """
    snapshot = Snapshot(roots)
    run = functools.partial(run, functools.partial(Arguments, procedure, snapshot))
    try:
        return _Inquiry(procedure, run, roots, snapshot).trace(avals)
    except BaseException as error:
        if isinstance(error, CompileError) and snapshot.changes():
            # At another attempt, JAX would reuse its inner traces, and so hide the change.
            jax.clear_caches()
        # Flax leaves a layer empty if it cannot update it.
        snapshot.restore()
        if explained := _explained(procedure, error):
            raise explained from error
        raise
    finally:
        snapshot.clear_memoized_tracers()
        if any(change.tracers for change in snapshot.changes()):
            snapshot.restore()


class _Inquiry:
    """Some changes can only be judged in the jaxpr, so their values become further outputs."""

    def __init__(
        self,
        procedure: str,
        run: Callable[..., Outcome],
        roots: Mapping[str, Any],
        snapshot: Snapshot,
    ) -> None:
        self._procedure, self._run, self._roots, self._snapshot = procedure, run, roots, snapshot
        self._count = 0
        self._edited: list[str] = []
        self._cached: list[str] = []

    def trace(self, avals: Sequence[Any]) -> Any:
        def pure(*inputs: Any) -> list[Any]:
            outputs, edits = self._run(*inputs)
            cached = [(x.path, tracer) for x in self._caches(inputs) for tracer in x.tracers]
            self._count, self._edited = len(outputs), [edit.path for edit in edits]
            self._cached = [path for path, _ in cached]
            return [*outputs, *(x for edit in edits for x in edit[1:]), *(x for _, x in cached)]

        closed = jax.make_jaxpr(pure)(*avals)
        if self._edited or self._cached:
            self._judge(closed)
            closed = _with_first_outputs(closed, self._count)
        if leaked := [const for const in closed.consts if isinstance(const, jax.core.Tracer)]:
            raise _leaked(self._procedure, f"It is a {jax.typeof(leaked[0]).str_short()}.")
        return closed

    def _judge(self, closed: Any) -> None:
        # `nnx.jit` assigns to every variable of its arguments, if only the value that it had.
        sources = iter(equations.passed_through(closed)[self._count :])
        for path, old, new in zip(self._edited, sources, sources, strict=False):
            if old is None or old != new:
                raise _lost_argument(self._procedure, path)
        are_constant = equations.are_constant(closed)[self._count + 2 * len(self._edited) :]
        for path, is_constant in zip(self._cached, are_constant, strict=True):
            if not is_constant:
                raise self._lost(path)

    def _caches(self, inputs: Sequence[Any]) -> list[Change]:
        """The changes that are harmless only if they are constants. Raises for harmful ones."""
        changes = self._snapshot.changes()
        filled = [change for change in changes if change.tracers]
        for change in filled:
            if _holds_data(change.old) and not _is_seed(change.old):
                raise self._lost(change.path)
        if not filled and not any(_holds_data(change.old) for change in changes):
            return []
        # Further calls show whether one depends on the one before.
        between = Snapshot(self._roots)
        try:
            second, again = self._call_again(inputs), between.changes()
            moving = [x for x in again if not x.tracers and _holds_data(x.old)]
            if moving and (
                not all(_is_number(change.old) for change in moving)
                or not _are_alike(second, self._call_again(inputs))
            ):
                raise self._lost(moving[0].path)
        finally:
            between.restore()
        needed, caches = set(map(id, equations.needed_constants(second))), []
        for change in filled:
            if change.is_internal and needed.isdisjoint(map(id, change.tracers)):
                continue
            if _is_seed(change.old) or any(x.path.startswith(change.path) for x in again):
                raise self._lost(change.path)
            caches.append(change)
        return caches

    def _call_again(self, inputs: Sequence[Any]) -> Any:
        return jax.make_jaxpr(lambda *inputs: self._run(*inputs).outputs)(*inputs)

    def _lost(self, path: str) -> CompileError:
        return CompileError(
            f"{self._procedure}() changes {path}, a Python object that a module cannot reach, so "
            f"the update would be lost. {_USE_A_PROGRAM}, or return the new value."
            + " A Keras model or optimiser must be built first."
            * keras_objects.is_in_use()
        )


def _lost_argument(procedure: str, path: str) -> CompileError:
    return CompileError(
        f"{procedure}() changes its argument {path}. A module never changes its arguments, so the "
        f"update would be lost. {_USE_A_PROGRAM}, or return the changed argument. If the change "
        "is not meant to last, make it in a copy."
    )


def _leaked(procedure: str, detail: str) -> CompileError:
    return CompileError(
        f"{procedure}() uses a tracer that belongs to another JAX transformation, and has no "
        f"value. {detail} Have that transformation return it, or pass it as an argument. "
        "`jax.checking_leaks()` shows where it escaped."
    )


def _explained(procedure: str, error: BaseException) -> CompileError | None:
    """Our error for one of JAX, Flax or Keras that means the same."""
    if isinstance(error, jax.errors.UnexpectedTracerError):
        return _leaked(procedure, first_line(error))
    if keras_objects.is_in_use() and "on a non-differentiated array reference" in str(error):
        return CompileError(
            f"{procedure}() assigns a differentiated value to a variable. Under `jax.grad`, call a "
            "Keras model with `stateless_call`, and afterwards assign the values it returns."
        )
    is_flaxs = isinstance(error, ValueError) or type(error).__name__ == "TraceContextError"
    if is_flaxs and "different trace level" in str(error):
        return CompileError(
            f"{procedure}() changes or transforms a Flax object that it closes over. "
            f"{_USE_A_PROGRAM}, or call a copy that `nnx.clone` makes inside the function. "
            f"Flax says: {first_line(error)}"
        )
    return None


def _with_first_outputs(closed: Any, count: int) -> Any:
    def shortened(*inputs: Any) -> Any:
        return jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *inputs)[:count]

    return jax.make_jaxpr(shortened)(*closed.in_avals)


def _are_alike(first: Any, second: Any) -> bool:
    """Whether two closed jaxprs have the same equations and the same concrete constants."""
    if len({re.sub(r" at 0x\w+", "", str(closed)) for closed in (first, second)}) > 1:
        return False
    return all(
        a is b or isinstance(a, jax.core.Tracer) or identities.of(a) == identities.of(b)
        for a, b in zip(first.consts, second.consts, strict=True)
    )


def _is_number(value: Any) -> bool:
    return type(value) in (int, float, complex) or issubclass(type(value), np.number)


def _is_seed(value: Any) -> bool:
    """Keras advances the seed of an RNN's dropout even when it drops nothing."""
    return isinstance(value, jax.Array) and value.shape == (2,) and value.dtype == np.uint32


def _holds_data(value: Any, depth: int = 4) -> bool:
    """Whether it is a number or a concrete array, or a plain container with one."""
    if issubclass(kind := type(value), dict | list | tuple):
        items = value.values() if issubclass(kind, dict) else value
        return depth > 0 and any(_holds_data(item, depth - 1) for item in items)
    is_array = issubclass(kind, np.ndarray | jax.Array) and not issubclass(kind, jax.core.Tracer)
    return is_array or _is_number(value)


def _path(keys: tuple[Any, ...]) -> str:
    return f"{keys[0].key}{jax.tree_util.keystr(keys[1:])}"
