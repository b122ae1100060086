"""Records what the Python objects around a function hold, to find and undo what tracing changes.

It follows closures, attributes, containers, and the globals that the user's own code names. It
stays out of libraries' modules and classes, so their caches and registries are not its concern.
"""

import collections
import contextlib
import functools
import gc
import operator
import sys
import types
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from iree.jax.format import identities

MISSING = object()

_ATOMS = {type(None), bool, int, float, complex, str, bytes}
_MEMOIZED = type(functools.cache(id))
_WRAPPERS = (functools.partial, property, staticmethod, classmethod)
# A larger container is a data set or a vocabulary. It is watched, but its items are not.
_MOST_ITEMS = 10_000
# Copying the weights would slow every export.
_LARGEST_WATCHED_ARRAY = 2**16


class Change(NamedTuple):
    """A place has another value. `tracers` are those that have come with it.

    `is_internal` says that it lies in a private attribute of an object of a library's class.
    """

    path: str
    old: Any
    new: Any
    tracers: list[Any]
    is_internal: bool = False


class _Watch(NamedTuple):
    """`step` formats a key as the end of a path, and `undo` takes the entries that differ."""

    path: str
    step: str
    before: dict[Any, Any]
    read: Callable[[], dict[Any, Any]]
    undo: Callable[[dict[Any, Any]], None]

    def differences(self) -> dict[Any, tuple[Any, Any]]:
        before, now = self.before, self.read()
        if before.keys() == now.keys() and all(map(operator.is_, before.values(), now.values())):
            return {}
        pairs = ((key, before.get(key, MISSING), now.get(key, MISSING)) for key in before | now)
        return {key: (old, new) for key, old, new in pairs if old is not new}


class Snapshot:
    def __init__(self, roots: Mapping[str, Any], skipped: Container[int] = ()) -> None:
        """`roots` are by name. `skipped` has the ids of objects to stay out of."""
        self.tracers: list[Any] = []
        self._watches: list[_Watch] = []
        self._arrays: list[tuple[str, Any, Any]] = []
        self._caches: list[Any] = []
        self._internal_prefixes: list[str] = []
        # The objects are kept alive, so that no other takes an id.
        self.seen: dict[int, Any] = {}
        self.paths: dict[int, str] = {}
        # The first is what is exported. Its code is the user's own, even if it is installed.
        first = next(iter(roots.values()), None)
        is_code = issubclass(type(first), type | types.FunctionType)
        self._own_package = identities.package_of(first) if is_code else None
        self._pending = collections.deque(roots.items())
        while self._pending:
            path, value = self._pending.popleft()
            if (
                type(value) not in _ATOMS
                and id(value) not in self.seen
                and id(value) not in skipped
            ):
                self.seen[id(value)], self.paths[id(value)] = value, path
                self._visit(path, value)

    def changes(self) -> list[Change]:
        found = [
            Change(path, old, array, [])
            for path, array, old in self._arrays
            if array.tobytes() != old.tobytes()
        ]
        for watch in self._watches:
            for key, (old, new) in watch.differences().items():
                # What is appended has another index at each call.
                is_appended = watch.step == "[{}]" and old is MISSING
                path = watch.path if is_appended else watch.path + watch.step.format(key)
                is_internal = path.startswith(tuple(self._internal_prefixes))
                found.append(Change(path, old, new, self._tracers_in(new), is_internal))
        return found

    def restore(self) -> None:
        for _, array, old in self._arrays:
            if array.tobytes() != old.tobytes():
                array[...] = old
        for watch in self._watches:
            if differences := watch.differences():
                watch.undo({key: old for key, (old, _) in differences.items()})

    def clear_memoized_tracers(self) -> None:
        """Empties each `functools.cache` that holds a tracer. It cannot forget only that."""
        for cached in self._caches:
            if self._tracers_in(gc.get_referents(cached)):
                cached.cache_clear()

    def _tracers_in(self, value: Any) -> list[Any]:
        return [] if type(value) in _ATOMS else Snapshot({"": value}, self.seen).tracers

    def _visit(self, path: str, value: Any) -> None:
        # Not `isinstance`, which would run the `__class__` of a proxy.
        kind = type(value)
        if issubclass(kind, jax.core.Tracer):
            self.tracers.append(value)
        elif issubclass(kind, np.ndarray):
            array = np.asarray(value)
            if array.flags.writeable and array.nbytes <= _LARGEST_WATCHED_ARRAY:
                self._arrays.append((path, array, array.copy()))
        elif kind is types.FunctionType:
            self._visit_function(path, value)
        elif issubclass(kind, type):
            if self._is_own(value):
                self._watch_attributes(value.__name__, value, lambda: dict(vars(value)))
                self._pending += ((path, base) for base in value.__bases__)
        elif not issubclass(kind, types.ModuleType | np.generic | jax.Array):
            self._visit_container(path, value)
            self._visit_object(path, value)

    def _visit_container(self, path: str, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, dict):
            self._watch(path, "[{!r}]", lambda: dict(dict.items(value)), _updating(value))
        elif issubclass(kind, list | collections.deque):
            before = list(value)

            def refill(_: object) -> None:
                value.clear()
                value.extend(before)

            self._watch(path, "[{}]", lambda: dict(enumerate(value)), refill)
        elif issubclass(kind, tuple) and len(value) <= _MOST_ITEMS:
            self._pending += ((f"{path}[{i}]", item) for i, item in enumerate(value))
        elif kind is types.MethodType:
            self._pending += (path, value.__func__), ("self", value.__self__)
        elif kind is types.BuiltinMethodType:
            self._pending.append((path, value.__self__))
        elif kind is _MEMOIZED:
            self._caches.append(value)

    def _visit_object(self, path: str, value: Any) -> None:
        kind: Any = type(value)
        if _has_library_base(kind):
            self._internal_prefixes.append(f"{path}._")
        if kind.__dictoffset__:
            with contextlib.suppress(AttributeError):
                own = object.__getattribute__(value, "__dict__")
                self._watch(path, ".{}", lambda: dict(own), _updating(own))
        if slots := _slots(kind):

            def read() -> dict[str, Any]:
                found = {}
                for name, slot in slots.items():
                    with contextlib.suppress(AttributeError):  # It is empty.
                        found[name] = slot.__get__(value)
                return found

            def undo(entries: dict[str, Any]) -> None:
                for name, old in entries.items():
                    slot = slots[name]
                    slot.__delete__(value) if old is MISSING else slot.__set__(value, old)

            self._watch(path, ".{}", read, undo)
        self._pending.append((path, kind))

    def _visit_function(self, path: str, function: types.FunctionType) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._watch_attributes(name, cell, functools.partial(_cell_contents, cell), step="")
        inner = function.__defaults__, function.__kwdefaults__, vars(function)
        self._pending += ((path, part) for part in inner)
        if self._is_own(function):
            names = {name for inner in identities.codes_in(code) for name in inner.co_names}
            self._visit_globals("", function.__globals__, sorted(names))

    def _visit_globals(self, prefix: str, space: dict[str, Any], names: list[str]) -> None:
        def read() -> dict[str, Any]:
            return {name: space[name] for name in names if name in space}

        self._watch(prefix, "{}", read, _updating(space))
        for name, module in read().items():
            is_module = issubclass(type(module), types.ModuleType)
            if is_module and self._is_own(module) and f".{name}." not in f".{prefix}":
                self._visit_globals(f"{prefix}{name}.", vars(module), names)

    def _watch_attributes(
        self, path: str, holder: Any, read: Callable[[], dict[str, Any]], step: str = ".{}"
    ) -> None:
        def undo(entries: dict[str, Any]) -> None:
            for name, old in entries.items():
                delattr(holder, name) if old is MISSING else setattr(holder, name, old)

        self._watch(path, step, read, undo)

    def _watch(
        self,
        path: str,
        step: str,
        read: Callable[[], dict[Any, Any]],
        undo: Callable[[dict[Any, Any]], None],
    ) -> None:
        self._watches.append(_Watch(path, step, before := read(), read, undo))
        if len(before) <= _MOST_ITEMS:
            entries = (entry for entry in before.items() if type(entry[1]) not in _ATOMS)
            self._pending += ((path + step.format(key), value) for key, value in entries)

    def _is_own(self, value: Any) -> bool:
        package = identities.package_of(value)
        if package in ("iree", "jax", "jaxlib") or package in sys.stdlib_module_names:
            return False
        return package == self._own_package or not identities.is_library(package)


def _updating(holder: dict[Any, Any]) -> Callable[[dict[Any, Any]], None]:
    def undo(entries: dict[Any, Any]) -> None:
        for key, old in entries.items():
            if old is MISSING:
                del holder[key]
            else:
                holder[key] = old

    return undo


def _cell_contents(cell: types.CellType) -> dict[str, Any]:
    with contextlib.suppress(ValueError):  # It is empty.
        return {"cell_contents": cell.cell_contents}
    return {}


@functools.lru_cache(maxsize=1024)
def _has_library_base(kind: type) -> bool:
    packages = set(map(identities.package_of, kind.__mro__)) - sys.stdlib_module_names
    return any(map(identities.is_library, packages))


@functools.lru_cache(maxsize=1024)
def _slots(kind: type) -> dict[str, Any]:
    """A class's slots, and the like of them in a `partial`, a `property` and a `staticmethod`."""
    bases = (base for base in kind.__mro__ if "__slots__" in vars(base) or base in _WRAPPERS)
    members = (member for base in bases for member in vars(base).items())
    slots = {name: x for name, x in members if type(x) is types.MemberDescriptorType}
    return {name: x for name, x in slots.items() if name != "__vectorcalloffset__"}
