"""Describes a value that is no array, for errors and for modules that lack its identity.

`repr` would not do. It holds addresses, which differ between processes, and leaves out a lambda's
code and the middle of a long array.
"""

import contextlib
import enum
import functools
import hashlib
import re
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

_PLAIN = (type(None), int, float, complex, str, bytes, enum.Enum, np.dtype)
_NAMED = (type, types.ModuleType, types.BuiltinFunctionType, np.ufunc)
_LONGEST = 60
_DEEPEST = 30


def of(value: Any) -> str:
    text = _Speller().spell(value)
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}... #{_digest(text)}"


class _Speller:
    def __init__(self) -> None:
        self._open: list[Any] = []
        # By id. Each entry keeps its object alive.
        self._done: dict[int, tuple[Any, str]] = {}

    def spell(self, value: Any) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if len(self._open) > _DEEPEST or any(value is outer for outer in self._open):
            return "..."
        if id(value) not in self._done:
            self._open.append(value)
            text = self._describe(value)
            self._open.pop()
            short = text if len(text) < 2 * _LONGEST else text[:_LONGEST] + _digest(text)
            self._done[id(value)] = value, short
        return self._done[id(value)][1]

    def _describe(self, value: Any) -> str:
        if isinstance(value, _NAMED):
            return _name(value)
        match value:
            case Mapping():
                return self._call("dict", *value.items())
            case list() | tuple():
                return self._call(type(value).__name__, *value)
            case set() | frozenset():
                return self._call("set", *sorted(map(self.spell, value)))
            case functools.partial():
                return self._call("partial", value.func, value.args, value.keywords)
            case types.MethodType():
                return self._call("method", value.__func__, value.__self__)
            case types.FunctionType():
                return self._function(value)
            case types.CodeType():
                return _digest(self._call("", value.co_code, value.co_consts, value.co_names))
            case types.CellType():
                with contextlib.suppress(ValueError):  # It is empty.
                    return self.spell(value.cell_contents)
        if hasattr(value, "__wrapped__"):
            return self.spell(value.__wrapped__)
        # Some objects give neither their data nor a state.
        with contextlib.suppress(TypeError, ValueError):
            if hasattr(value, "__array__") and not (array := np.asarray(value)).dtype.hasobject:
                return f"{array.dtype}{list(array.shape)} #{_digest(array.tobytes())}"
            if state := value.__getstate__():
                return self._call(_name(type(value)), state)
        return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))

    def _function(self, function: types.FunctionType) -> str:
        """A name tells a library's function. Lambdas, closures and a script's own share names."""
        if "<" not in function.__code__.co_qualname and function.__module__ != "__main__":
            return _name(function)
        defaults = function.__defaults__, function.__kwdefaults__
        parts = self._call("", function.__code__, defaults, function.__closure__)
        return f"{function.__name__} #{_digest(parts)}"

    def _call(self, name: str, *parts: Any) -> str:
        return f"{name}({', '.join(map(self.spell, parts))})"


def _name(value: Any) -> str:
    """With only the package, since libraries move things between their private modules."""
    package = str(getattr(value, "__module__", None) or "").partition(".")[0]
    return f"{package}.{getattr(value, '__qualname__', value.__name__)}".lstrip(".")


def _digest(data: str | bytes) -> str:
    data = data.encode(errors="backslashreplace") if isinstance(data, str) else data
    return hashlib.sha256(data).hexdigest()[:16]
