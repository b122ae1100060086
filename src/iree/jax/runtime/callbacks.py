"""Serves the functions that a module imports: the user's callbacks, and prints."""

import collections
import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from iree.jax.errors import Error, OptionError
from iree.jax.format import callbacks, trees
from iree.jax.format.arrays import Array, ArraySpec, as_bytes
from iree.jax.format.callbacks import Callback, Field, Import, Print
from iree.jax.runtime.arguments import to_array
from iree.jax.runtime.binding import rt
from iree.jax.runtime.device import Device

Functions = Mapping[str, Callable[..., Any]]
# Takes the arrays of an import's operands, and returns the leaves of its results.
Handler = Callable[..., Sequence[Any]]

_failure = threading.local()


def bind(
    imports: Sequence[Import], given: Functions, source: str, originals: Mapping[int, Handler] = {}
) -> dict[int, Handler]:
    """The handler of each import that needs one, by number. `given` overrides `originals`."""
    names = dict.fromkeys(x.name for x in imports if isinstance(x, Callback))
    for name, function in given.items():
        if name not in names:
            known = f"Its callbacks are: {', '.join(names)}." if names else "It has none."
            raise OptionError(f"{source} has no callback {name!r}. {known}")
        if not callable(function):
            raise OptionError(f"callbacks[{name!r}] is {function!r:.60}, expected a function.")
    handlers = dict(originals)
    for number, entry in enumerate(imports):
        if isinstance(entry, Print):
            handlers[number] = functools.partial(_print, entry)
        elif entry.name in given:
            handlers[number] = _handler(entry, given[entry.name])
        elif entry.is_required and number not in handlers:
            raise OptionError(
                f"{source} needs the callback {entry.name}{entry}. Bind it with "
                f"load(..., callbacks={{{entry.name!r}: function}})."
            )
    return handlers


def _handler(callback: Callback, function: Callable[..., Any]) -> Handler:
    arguments = callback.arguments
    if all(isinstance(x.tree, ArraySpec) and not x.is_keyword for x in arguments):
        return lambda *arrays: _leaves(function(*arrays))

    def handle(*arrays: Array) -> Sequence[Any]:
        remaining = iter(arrays)
        given = [
            (x, trees.unflatten(x.tree, remaining) if x.text is None else x.text) for x in arguments
        ]
        keywords = {x.name: value for x, value in given if x.is_keyword}
        return _leaves(function(*(value for x, value in given if not x.is_keyword), **keywords))

    return handle


def _leaves(tree: Any) -> list[Any]:
    """The leaves of plain containers, in JAX's order."""
    if isinstance(tree, dict):
        is_ordered = isinstance(tree, collections.OrderedDict)
        tree = [tree[key] for key in (tree if is_ordered else sorted(tree))]
    if isinstance(tree, tuple | list):
        return [leaf for child in tree for leaf in _leaves(child)]
    return [] if tree is None else [tree]


def _print(entry: Print, *arrays: Array) -> Sequence[Any]:
    with np.printoptions(**dict(entry.options)):
        shown = [*map(_shown, entry.fields, arrays), "\n"]
    sys.stdout.write("".join(map(str.__add__, entry.texts, shown)))
    return ()


def _shown(field: Field, array: Array) -> str:
    """The text that an array of JAX's would give."""
    array = array.astype(field.dtype, copy=False)
    if field.style == "!r":
        values = np.array2string(array, separator=", ", prefix="Array(", suffix=",")
        return f"Array({values}, dtype={field.dtype})"
    return str(array) if field.style == "!s" else format(array[()], field.style[1:])


def serving(
    imports: Sequence[Import], handlers: Mapping[int, Handler], device: Device
) -> Iterator[tuple[int, int, Callable[..., None]]]:
    """What `host_module` takes. An import with neither a handler nor results is left out."""
    for number, entry in enumerate(imports):
        if (handler := handlers.get(number)) or entry.results:
            yield number, len(entry.operands) + len(entry.results), _server(entry, handler, device)


def _server(entry: Import, handler: Handler | None, device: Device) -> Callable[..., None]:
    operands, results, view_type = entry.operands, entry.results, rt.HalBufferView
    label = f"The callback {entry.name}" if isinstance(entry, Callback) else "jax.debug.print"
    paths = ["its result" + f" {number}" * (len(results) > 1) for number in range(len(results))]

    def serve(*references: rt.VmRef) -> None:
        views = [reference.deref(view_type) for reference in references]
        targets = views[len(operands) :]
        # Copies, because the memory will be reused and the function may keep its arguments.
        arrays = [device.view(*pair).copy() for pair in zip(views, operands, strict=False)]
        try:
            leaves = handler(*arrays) if handler else [*map(_zeros, targets, results)]
            if results and len(leaves) != len(results):
                raise TypeError(f"it returned {len(leaves)} arrays, expected {len(results)}.")
            for view, spec, leaf, path in zip(targets, results, leaves, paths, strict=False):
                spec = spec if spec.is_static else ArraySpec(tuple(view.shape), spec.dtype)
                array = to_array(spec, leaf, path)
                if device.shares_host_memory:
                    device.view(view, spec)[...] = array
                elif array.size:
                    device.write(as_bytes(array), view.get_buffer(), 0)
        except Exception as error:
            raise Error(f"{label} failed. {type(error).__name__}: {error}") from error

    return serve


def _zeros(view: rt.HalBufferView, spec: ArraySpec) -> Array:
    return np.zeros(view.shape, spec.dtype)


def host_module(functions: Iterable[tuple[int, int, Callable[..., None]]]) -> rt.VmModule:
    """Takes each import's number, its count of arrays, and a function of references to them."""
    module = rt.PyModuleInterface(callbacks.MODULE, lambda _: None)
    for number, count, function in functions:
        convention = f"0{'r' * count or 'v'}_v"
        module.export(callbacks.symbol(number), convention, functools.partial(_guarded, function))
    return module.create()


def _guarded(function: Callable[..., None], state: None, *references: rt.VmRef) -> None:
    try:
        function(*references)
    except BaseException as error:
        _failure.error = error
        raise


def raise_failure() -> None:
    """Raises what the last import on this thread raised, of which IREE keeps only a status."""
    if (error := vars(_failure).pop("error", None)) is not None:
        raise error from error.__cause__


class Turn:
    """A lock that refuses its own holder, since a callback that waited for it would never end."""

    def __init__(self, source: str) -> None:
        self._lock, self._source = threading.Lock(), source
        self._holder: int | None = None
        self.locked = self._lock.locked

    def __enter__(self) -> None:
        if self._holder == threading.get_ident():
            raise Error(f"A callback cannot use {self._source} while that waits for the callback.")
        self._lock.acquire()
        self._holder = threading.get_ident()

    def __exit__(self, *_: object) -> None:
        self._holder = None
        self._lock.release()
