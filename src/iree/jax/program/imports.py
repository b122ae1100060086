"""Names and numbers the callbacks and prints of all of a module's procedures."""

import functools
import inspect
import itertools
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax

from iree.jax.format import callbacks
from iree.jax.format.arrays import Array
from iree.jax.format.callbacks import Argument, Callback, Import, Print
from iree.jax.lowering import callbacks as lowered
from iree.jax.program import members, values
from iree.jax.runtime.callbacks import Handler

_DEEPEST_COMPARISON = 4


class Imports:
    """`declared` is for the manifest, and `originals` call the traced functions, by number."""

    def __init__(self) -> None:
        self.declared: list[Import] = []
        self.originals: dict[int, Handler] = {}
        self._functions: dict[str, Callable[..., Any]] = {}

    def symbols(self, found: Sequence[lowered.Callback | Print]) -> list[str]:
        """Adds those that are new."""
        return [callbacks.symbol(self._number(entry)) for entry in found]

    def _number(self, found: lowered.Callback | Print) -> int:
        entry = found if isinstance(found, Print) else self._describe(found)
        if entry not in self.declared:
            if isinstance(found, lowered.Callback):
                self.originals[len(self.declared)] = _original(found)
            self.declared.append(entry)
        return self.declared.index(entry)

    def _describe(self, found: lowered.Callback) -> Callback:
        name = self._name(found.function)
        args, kwargs = found.arguments([values.aval_of(x, name) for x in found.operands])

        def argument(key: str, value: Any, is_keyword: bool) -> Argument:
            path = f"the callback {name}'s argument {key}"
            tree = values.describe(values.holding_others(value), path, identifies=True)
            return Argument(key, is_keyword, tree, value if isinstance(value, str) else None)

        keys = members.positional_names(found.function, len(args))
        arguments = [argument(key, value, False) for key, value in zip(keys, args, strict=False)]
        arguments += (argument(key, value, True) for key, value in sorted(kwargs.items()))
        results = (values.spec_of(x, f"the callback {name}'s result") for x in found.results)
        return Callback(name, tuple(arguments), tuple(results), found.is_required)

    def _name(self, function: Callable[..., Any]) -> str:
        """Another function of the same name gets a number, so that each is bound by itself."""
        named = function
        while isinstance(named, functools.partial) and not hasattr(named, "__name__"):
            named = named.func
        stem = str(getattr(named, "__name__", type(named).__name__))
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        known = self._functions
        return next(x for x in names if _are_same(known.setdefault(x, function), function))


def _original(found: lowered.Callback) -> Handler:
    function, arguments = found.function, found.arguments

    def handle(*arrays: Array) -> Sequence[Any]:
        args, kwargs = arguments(arrays)
        return jax.tree.leaves(function(*args, **kwargs))

    return handle


def _are_same(a: Any, b: Any, depth: int = _DEEPEST_COMPARISON) -> bool:
    """Whether two functions are one, even if each trace has defined it anew."""
    if a is b or type(a) is not type(b) or not depth:
        return a is b
    if isinstance(a, (*values.NUMBERS, str, types.MethodType, types.BuiltinMethodType)):
        return bool(a == b)
    ours, theirs = _parts(a), _parts(b)
    pairs = zip(ours, theirs, strict=False)
    return 0 < len(ours) == len(theirs) and all(_are_same(x, y, depth - 1) for x, y in pairs)


def _parts(value: Any) -> Sequence[Any]:
    if isinstance(value, functools.partial):
        return value.func, *value.args, *itertools.chain(*value.keywords.items())
    if isinstance(value, types.FunctionType):
        closed_over = inspect.getclosurevars(value).nonlocals.values()
        defaults = *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()
        return value.__code__, *defaults, *closed_over
    return value if isinstance(value, tuple) else ()
