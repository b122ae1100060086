"""What the body of a Program class declares: globals, procedures and kernels."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import jax

from iree.jax.errors import SignatureError
from iree.jax.program import cells, fixed, symbols, values
from iree.jax.runtime.module import BACKING


class Backing(Protocol):
    """What stands behind `self`: a trace inside a procedure, a compiled module outside."""

    def read(self, name: str) -> Any: ...
    def write(self, name: str, value: Any) -> None: ...
    def bind(self, procedure: "ProcedureDef", instance: Any) -> Callable[..., Any]: ...


def backing_of(instance: Any) -> Backing:
    backing: Backing = vars(instance)[BACKING]
    return backing


@dataclass(frozen=True, eq=False, repr=False)
class GlobalDef:
    """A pytree of globals. `name` is its attribute, `export_name` its name in the module."""

    captured_value: Any
    initialize: bool
    mutable: bool
    export_name: str | None = None
    name: str = ""

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else backing_of(instance).read(self.name)

    def __repr__(self) -> str:
        return (
            f"<global {self.export_name}: initialize={self.initialize}, "
            f"mutable={self.mutable}, value={self.captured_value}>"
        )


@dataclass(frozen=True, eq=False, repr=False)
class ProcedureDef:
    """`parameters` holds a pytree of abstract values for each parameter after the receiver."""

    export_name: str
    callable: Callable[..., Any]
    parameters: dict[str, Any]

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else backing_of(instance).bind(self, instance)

    def __call__(self, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        return backing_of(instance).bind(self, instance)(*args, **kwargs)

    def __repr__(self) -> str:
        # A weak type is not part of the compiled signature.
        held = values.holding_others(self.parameters)
        shown = fixed.released(jax.tree.map(lambda aval: aval.update(weak_type=False), held))
        return f"<def {self.export_name}({[shown[name] for name in self.parameters]})>"


class Kernel:
    """A pure function that procedures call, without a receiver."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._jitted = jax.jit(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._jitted(*args, **kwargs)


@dataclass(frozen=True)
class ClassInfo:
    """The members of a Program class, those of its bases first."""

    cls: type
    export_name: str

    @property
    def export_globals(self) -> Iterator[tuple[str, GlobalDef]]:
        return self._members(GlobalDef)

    @property
    def export_functions(self) -> Iterator[tuple[str, ProcedureDef]]:
        return self._members(ProcedureDef)

    def _members(self, kind: type) -> Iterator[tuple[str, Any]]:
        members: dict[str, Any] = {}
        for base in reversed(self.cls.__mro__):
            members |= vars(base)
        return ((name, member) for name, member in members.items() if isinstance(member, kind))


def default_export_name(class_name: str) -> str:
    stem = class_name.removesuffix("Program") or class_name
    return re.sub(r"(?<=.)([A-Z])", r"_\1", stem).lower()


def declare(name: str, value: Any) -> Any:
    """The member that an assignment or a `def` in a Program's body stands for."""
    if isinstance(value, GlobalDef):
        export_name = value.export_name or name
        return GlobalDef(value.captured_value, value.initialize, value.mutable, export_name, name)
    if isinstance(value, ProcedureDef):
        return ProcedureDef(name, value.callable, value.parameters)
    if isinstance(value, Kernel | staticmethod | classmethod | property):
        return value
    if inspect.isfunction(value):
        return _declare_function(name, value)
    if not is_global_tree(value):
        raise SignatureError(f"cannot set arbitrary Python value '{name}' on program: {value!r}")
    return GlobalDef(value, initialize=True, mutable=True, export_name=name, name=name)


def is_global_tree(tree: Any) -> bool:
    """Arrays and numbers are. So is a model with other leaves, such as functions, among them."""
    leaves = jax.tree.leaves(tree)
    has_arrays = any(values.is_array(x) or cells.has_holders(x) for x in leaves)
    return has_arrays or all(isinstance(x, values.NUMBERS) for x in leaves)


def positional_names(function: Callable[..., Any], count: int) -> list[str]:
    """The names of the positional parameters, and made-up ones for any further arguments."""
    try:
        declared = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        declared = []
    names = [p.name for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names + [f"args[{index}]" for index in range(count - len(names))]


def _declare_function(name: str, function: Callable[..., Any]) -> Any:
    declared = list(inspect.signature(function).parameters.values())
    if not declared:
        raise SignatureError(
            f"export function '{name}' is expected to have at least a 'self' parameter"
        )
    if name.startswith("_") and any(p.default is p.empty for p in declared[1:]):
        return function  # A private helper.
    parameters = {}
    for parameter in declared[1:]:
        if parameter.kind not in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            raise SignatureError(f"export function '{name}' can only have positional parameters")
        if parameter.default is parameter.empty or parameter.default is None:
            raise SignatureError(
                f"export function '{name}' missing default value annotation for parameter "
                f"'{parameter.name}'. Write `{parameter.name}=like(example)`, or start the "
                "name with an underscore if it is a helper."
            )
        for leaf in jax.tree.leaves(_beside_arrays(parameter.default)):
            if not isinstance(leaf, values.ABSTRACT):
                raise SignatureError(
                    f"{name}({parameter.name}=...): expected tree of abstract values but got: "
                    f"{leaf!r}. Wrap the example in like()."
                )
        parameters[parameter.name] = like(parameter.default)
    return ProcedureDef(name, function, parameters)


def like(example: Any, shape: Any = None, *, constraints: Sequence[str] = ()) -> Any:
    """The shapes and dtypes of a pytree, to declare a procedure's parameter with.

    `shape` makes sizes symbolic, as in `"b, _"`, where `_` keeps the example's size. For a pytree
    it is one text for all leaves, or a tree of texts. `constraints` are such as `"b <= 64"`.
    Leaves that are neither arrays nor numbers, such as a model's functions, stay as they are.
    """
    return fixed.released(abstract(_beside_arrays(example), shape, constraints))


def abstract(example: Any, shape: Any = None, constraints: Sequence[str] = ()) -> Any:
    """`like` for a tree whose other leaves are held, and stay so."""
    avals = jax.tree.map_with_path(
        lambda path, leaf: values.aval_of(leaf, f"like(): example{jax.tree_util.keystr(path)}"),
        example,
    )
    return avals if shape is None else symbols.with_shapes(avals, shape, constraints)


def _beside_arrays(tree: Any) -> Any:
    """Holds the leaves that are no arrays, unless there are only such, which is a mistake."""
    held = values.holding_others(tree)
    return held if jax.tree.leaves(held) else tree
