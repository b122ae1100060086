"""Makes globals of the arrays that code changes inside Python objects.

A *cell* is a `jax.Ref` that a procedure closes over, or a Keras variable that one assigns. Tracing
finds them, and then starts again with a global for each. The objects themselves never change.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from iree.jax.errors import CompileError
from iree.jax.lowering import internals
from iree.jax.program import keras_objects
from iree.jax.program.snapshots import Snapshot


class Retrace(BaseException):
    """The layout's findings have grown, so the program must be laid out and traced again."""


@dataclass(frozen=True, eq=False)
class Cell:
    """`ref` is the `holder` itself, or stands in for that Keras variable in traces."""

    path: str
    holder: Any
    ref: jax.Ref


def is_holder(value: Any) -> bool:
    return issubclass(type(value), jax.Ref) or keras_objects.is_variable(value)


def has_holders(value: Any) -> bool:
    return is_holder(value) or keras_objects.is_owner(value)


def value_of(holder: Any) -> jax.Array:
    return holder[...] if isinstance(holder, jax.Ref) else holder.value  # type: ignore[no-any-return]


def opened(tree: Any) -> Any:
    """The tree, with a tuple of its variables in place of each Keras layer or the like."""

    def open_leaf(leaf: Any) -> Any:
        if not keras_objects.is_owner(leaf):
            return leaf
        return tuple(variable for _, variable in keras_objects.variables(leaf))

    return jax.tree.map(open_leaf, tree)


def as_values(tree: Any) -> Any:
    """The tree, opened, with arrays in place of refs and variables."""
    return jax.tree.map(lambda x: value_of(x) if is_holder(x) else x, opened(tree))


class Finder:
    """Adds to `cells`, by their holders' ids, those that a trace shows. `roots` lead to them.

    Whenever it has added any, it raises `Retrace`.
    """

    def __init__(self, cells: dict[int, Cell], roots: Mapping[str, Any]) -> None:
        self._cells, self._roots = cells, roots
        # By id, each holder that the roots lead to with its path, and each variable with its value.
        self._paths: dict[int, tuple[str, Any]] = {}
        self._before: dict[int, tuple[Any, Any]] = {}
        self._seeds: list[Any] = []

    @contextlib.contextmanager
    def redirecting(self) -> Iterator[None]:
        """Surrounds all tracing of a procedure."""
        known = [(x.holder, x.ref) for x in self._cells.values() if x.holder is not x.ref]
        self._paths = _paths(self._roots) if keras_objects.is_in_use() else {}
        variables = (x for _, x in self._paths.values() if keras_objects.is_variable(x))
        self._before = {id(x): (x, keras_objects.held(x)) for x in variables}
        try:
            with keras_objects.redirected(known):
                yield
        except CompileError:
            # Keras advances some seeds without a draw. One is state only if a call needs it.
            self._add_variables(self._seeds)
            raise

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Surrounds the user's code, to see which Keras variables it assigns."""
        try:
            yield
        except Exception:
            # The cause may be an assignment inside a loop, which works once it is redirected.
            self._add_variables(self._assigned())
            raise
        self._seeds = assigned = self._assigned()
        if not all(map(keras_objects.is_seed, assigned)):
            self._add_variables(assigned)

    def _assigned(self) -> list[Any]:
        pairs = self._before.values()
        return [x for x, old in pairs if old is not None and keras_objects.held(x) is not old]

    def _add_variables(self, variables: Sequence[Any]) -> None:
        if variables:
            with jax.ensure_compile_time_eval():
                for variable in variables:
                    self._add(variable, jax.new_ref(self._before[id(variable)][1]))
            # A jitted function that has been traced holds the variables' values as constants.
            jax.clear_caches()
            raise Retrace

    def add_refs(self, procedure: str, closed: Any) -> None:
        """Adds the refs that a closed jaxpr closes over."""
        known = {id(cell.ref) for cell in self._cells.values()}
        if refs := [x for x in closed.consts if isinstance(x, jax.Ref) and id(x) not in known]:
            self._paths = _paths(self._roots)
            for ref in refs:
                if id(ref) not in self._paths:
                    raise CompileError(
                        f"{procedure}() uses a jax.Ref, {jax.typeof(ref)}, that is a part of an "
                        "argument or belongs to a library, so it cannot be the module's state. "
                        "Close over it, or make it an attribute of an iree.jax.Program."
                    )
                self._add(ref, ref)
            raise Retrace

    def _add(self, holder: Any, ref: jax.Ref) -> None:
        stem, taken = self._paths[id(holder)][0], {cell.path for cell in self._cells.values()}
        paths = itertools.chain([stem], (f"{stem}#{number}" for number in itertools.count(2)))
        self._cells[id(holder)] = Cell(next(x for x in paths if x not in taken), holder, ref)


def _paths(roots: Mapping[str, Any]) -> dict[int, tuple[str, Any]]:
    """Each holder with its path, by id. Keras's own names depend on what a process made before."""
    snapshot, found = Snapshot(roots), dict[int, tuple[str, Any]]()
    reached = [(snapshot.paths[key], value) for key, value in snapshot.seen.items()]
    for path, value in reached:
        if keras_objects.is_owner(value):
            for step, variable in keras_objects.variables(value):
                found.setdefault(id(variable), (path + step, variable))
    return {id(value): (path, value) for path, value in reached if is_holder(value)} | found


def as_globals(closed: Any, positions: Mapping[Cell, int]) -> tuple[Any, list[Cell]]:
    """A closed jaxpr that takes each cell's value from that position among its inputs.

    The new values of the cells that it writes, which are returned with it, are further outputs.
    """
    by_ref = {id(cell.ref): cell for cell in positions}
    if not (used := [by_ref[id(x)] for x in closed.consts if id(x) in by_ref]):
        return closed, []
    written = [by_ref[id(ref)] for ref in internals.written_constants(closed)]

    def pure(*inputs: jax.Array) -> list[jax.Array]:
        refs = {id(cell.ref): jax.new_ref(inputs[positions[cell]]) for cell in used}
        consts = [refs.get(id(x), x) for x in closed.consts]
        outputs = jax.core.eval_jaxpr(closed.jaxpr, consts, *inputs)
        return [*outputs, *(refs[id(cell.ref)][...] for cell in written)]

    return jax.make_jaxpr(pure)(*closed.in_avals), written
