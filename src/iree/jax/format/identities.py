"""Digests by which a call knows a value that is no array, such as a static argument, again.

Equal values have one digest in every process. It covers all that a value holds: a library's
function or class counts by its name, and the user's own by its code and the values that it uses.
"""

import contextlib
import copyreg
import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import re
import sys
import types
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from iree.jax.errors import SignatureError

_PLAIN = {type(None), type(...), bool, int, float, complex, str, bytes}
# The flag of a class that is made at run time, as by a `class` statement.
_HEAP_TYPE = 1 << 9
_INSTALLED = {"site-packages", "dist-packages"}
_SCALARS = (bool, int, float, complex, str, tuple, types.NoneType, enum.Enum, np.generic)


def of(value: Any, named: dict[int, Any] | None = None) -> str:
    """`named` is filled, by id, with the parts that count by name, and so need no copy."""
    try:
        return _digest(_Speller({} if named is None else named).spell(value))
    except RecursionError:
        raise SignatureError(
            f"a {type(value).__name__} that is no array is nested too deeply to be compared."
        ) from None


def to_record(value: Any) -> str:
    """The digest for a manifest. If there is none, a call can only leave the value out."""
    try:
        return of(value)
    except SignatureError:
        return "none"


def package_of(value: Any) -> str:
    """The top-level package of a module, a class or a function, or else of a value's class."""
    if issubclass(type(value), types.ModuleType):
        return str(vars(value).get("__name__")).partition(".")[0]
    is_defined = issubclass(type(value), type | types.FunctionType)
    return str((value if is_defined else type(value)).__module__).partition(".")[0]


@functools.cache
def is_library(package: str) -> bool:
    """Whether a package is Python's own or an installed one."""
    module = sys.modules.get(package)
    places = [getattr(module, "__file__", None) or "", *getattr(module, "__path__", ())]
    is_installed = any(_INSTALLED.intersection(PurePath(place).parts) for place in places)
    return package != "__main__" and (is_installed or package in sys.stdlib_module_names)


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    """Some code, and that of the functions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


class _Speller:
    def __init__(self, named: dict[int, Any]) -> None:
        self._named = named
        self._open: dict[int, int] = {}
        # By id. Each entry keeps its object alive.
        self._done: dict[int, tuple[Any, str]] = {}

    def spell(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return repr(value)
        if id(value) in self._open:
            return f"<{len(self._open) - self._open[id(value)]} up>"
        if id(value) not in self._done:
            self._open[id(value)] = len(self._open)
            text = self._describe(value)
            del self._open[id(value)]
            self._done[id(value)] = value, text if len(text) < 200 else _digest(text)
        return self._done[id(value)][1]

    def _describe(self, value: Any) -> str:
        if type(value) in (tuple, list):
            return self._call(type(value).__name__, *value)
        if name := _library_name(value):
            self._named[id(value)] = value
            return name
        match value:
            case type():
                # With no module, which for a script's class depends on how the script is run.
                return self._call("class", value.__name__, behaviour(value))
            case types.ModuleType():
                return f"module {value.__name__}"
            case types.FunctionType():
                return self._function(value)
            case types.MethodType():
                return self._call("method", value.__func__, value.__self__)
            case functools.partial():
                return self._call("partial", value.func, value.args, value.keywords)
            case types.CodeType():
                return _code_digest(value)
            case types.CellType():
                with contextlib.suppress(ValueError):  # It is empty.
                    return self.spell(value.cell_contents)
                return "empty"
            case enum.Enum():
                return self._call("enum", type(value).__name__, value.name, value.value)
            case np.dtype():
                return f"dtype {value}"
            case set() | frozenset():
                return self._call("set", *sorted(map(self.spell, value)))
            case OrderedDict():
                return self._call("ordered", *value.items())
            case Mapping():
                entries = sorted(self._call("", *entry) for entry in value.items())
                return self._call("dict", type(value), *entries)
        return self._object(value)

    def _function(self, function: types.FunctionType) -> str:
        code, space = function.__code__, function.__globals__
        used = {}
        if not is_library(str(space.get("__name__")).partition(".")[0]):
            used = {name: space[name] for name in _globals_of(code) if name in space}
        defaults = function.__defaults__, function.__kwdefaults__
        return self._call("function", code, defaults, function.__closure__, used)

    def _object(self, value: Any) -> str:
        kind = type(value)
        if hasattr(kind, "__array__") and (data := _array_data(value)):
            return data
        if package_of(value) == "jaxlib" and hasattr(value, "__wrapped__"):
            return self.spell(value.__wrapped__)  # The rest of a jitted function is JAX's.
        try:
            recipe = _recipe(value)
        except Exception:  # It cannot be pickled.
            text = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
            return self._call("opaque", kind, text, getattr(value, "__dict__", None))
        if isinstance(recipe, str):
            return self._call("global", kind, recipe, getattr(value, "__dict__", None))
        parts: tuple[Any, ...] = (*recipe, None, None, None)
        maker, arguments, state, items, entries = parts[:5]
        if type(state) is dict:
            state = {key: x for key, x in state.items() if not _is_incidental(kind, key)}
        contents = [*(items or ())], dict(entries or ())
        is_empty = len(arguments) == 1 and arguments[0] is kind and not (state or any(contents))
        if is_empty and _library_name(kind):
            self._named[id(value)] = value  # It is a sentinel.
        return self._call("object", maker, arguments, state or None, contents)

    def _call(self, name: str, *parts: Any) -> str:
        return f"{name}({','.join(map(self.spell, parts))})"


def _recipe(value: Any) -> Any:
    """How `pickle` would make an object again, or just its state if Python code holds it all."""
    kind = type(value)
    is_pure = all(base.__flags__ & _HEAP_TYPE for base in kind.__mro__[:-1])
    # A Keras model would pickle itself as an archive with a date.
    if is_pure and hasattr(value, "__dict__") and package_of(value) not in sys.stdlib_module_names:
        return None, (kind,), value.__getstate__()
    reduce = copyreg.dispatch_table.get(kind)
    return reduce(value) if reduce else value.__reduce_ex__(4)


def _library_name(value: Any) -> str | None:
    """The name under which a library offers this very function or class."""
    if not callable(value):
        return None
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str)):
        return None
    package, name = module.partition(".")[0], getattr(value, "__qualname__", name)
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return f"{module}.{name}" if found is value and is_library(package) else None


@functools.lru_cache(maxsize=1024)
def _code_digest(code: types.CodeType) -> str:
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return of((code.co_code, code.co_consts, code.co_names, parameters))


@functools.lru_cache(maxsize=1024)
def _globals_of(code: types.CodeType) -> set[str]:
    instructions = (x for inner in codes_in(code) for x in dis.get_instructions(inner))
    return {x.argval for x in instructions if x.opname == "LOAD_GLOBAL"}


def behaviour(kind: type) -> dict[str, Any]:
    """The methods and constants that the user's own code gives a class and its bases."""
    found: dict[str, Any] = {}
    for base in (base for base in reversed(kind.__mro__) if not _library_name(base)):
        for name, member in vars(base).items():
            if name.startswith("__") and name != "__call__":
                continue
            if isinstance(member, _SCALARS):
                found |= {} if name.startswith("_") else {name: member}
                continue
            method = member.fget if isinstance(member, property) else member
            method = inspect.unwrap(method) if callable(method) else None
            if isinstance(method, types.FunctionType) and not is_library(package_of(method)):
                found[name] = method.__code__, method.__defaults__, method.__closure__
    return found


def _array_data(value: Any) -> str | None:
    """None unless the numbers are all that there is to it."""
    jax = sys.modules.get("jax")
    if jax and isinstance(value, jax.Array):
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return f"{value.dtype} {_array_data(jax.random.key_data(value))}"
    elif package_of(value) != "jax" and not (
        type(value) in (np.ndarray, np.memmap) or isinstance(value, np.generic)
    ):
        return None
    array = np.asarray(value)
    return (
        None if array.dtype.hasobject else f"{array.dtype}{array.shape}{_digest(array.tobytes())}"
    )


def _is_incidental(kind: type, attribute: Any) -> bool:
    """Whether an attribute is no part of an object's value."""
    if isinstance(getattr(kind, str(attribute), None), functools.cached_property):
        return True
    field = getattr(kind, "__dataclass_fields__", {}).get(attribute)
    return attribute == "__doc__" or (isinstance(field, dataclasses.Field) and not field.compare)


def _digest(data: str | bytes) -> str:
    data = data.encode(errors="backslashreplace") if isinstance(data, str) else data
    return hashlib.sha256(data).hexdigest()[:32]
