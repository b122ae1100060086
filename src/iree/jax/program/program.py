"""The Program class."""

import inspect
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any, Self

import jax
from iree.compiler import ir

from iree.jax.errors import OptionError, SignatureError, UnknownGlobalError
from iree.jax.program import build, cells, layout, members, state, variants
from iree.jax.program.artifact import Artifact
from iree.jax.program.instance import Instance
from iree.jax.program.members import ClassInfo, GlobalDef, Kernel, like
from iree.jax.program.tracing import Traced, trace_program
from iree.jax.runtime.module import BACKING

__all__ = ["STATIC_ATTRIBUTES", "Program", "is_program", "kernel", "like", "store_global", "trace"]

_CLASS_INFO = "$class_info"


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a pure function in a Program's body. It has no `self`, and is not exported."""
    return Kernel(function)


def store_global(target: Any, value: Any) -> None:
    """Inside a procedure, stores `value` in the globals that `target` was read from."""
    traced_state = state.tracing.get(None)
    if traced_state is None:
        raise SignatureError("store_global() works only inside a procedure of a Program.")
    traced_state.write_through(target, value)


class _classonly(staticmethod):  # type: ignore[type-arg]
    """A static method that instances do not have."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is not None:
            name = self.__func__.__name__
            raise AttributeError(f"{name} belongs to the class: write Program.{name}")
        return self.__func__


if TYPE_CHECKING:
    classonly = staticmethod
else:
    classonly = _classonly


class Program:
    """The base of stateful programs. docs/programs.md has the rules.

    In a subclass, arrays and pytrees of arrays become globals. Methods become procedures, and
    declare their arguments with defaults: `def step(self, x=like(example))`. An instance compiles
    for this machine at its first call, and has a state of its own.
    """

    def __init_subclass__(cls, export_name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, value in list(vars(cls).items()):
            if not (name.startswith("__") and name.endswith("__")):
                setattr(cls, name, members.declare(name, value))
        name = export_name or members.default_export_name(cls.__name__)
        setattr(cls, _CLASS_INFO, ClassInfo(cls, name))

    def __new__(cls, *, context: Any = None, import_only: bool = False) -> Self:
        """Traces the procedures. `import_only` changes nothing, since compiling waits for a call.

        `context` is the MLIR context for `get_mlir_module`, if it is one of IREE's.
        """
        if cls is Program:
            raise SignatureError("Program has no procedures. Define a subclass of it.")
        self = super().__new__(cls)
        context = context if isinstance(context, ir.Context) else None
        vars(self)[BACKING] = Instance(Program.get_class_info(cls), context)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if not isinstance(inspect.getattr_static(self, name, None), GlobalDef):
            raise UnknownGlobalError(
                f"{type(self).__name__} has no global {name!r}. Declare it in the class's body."
            )
        members.backing_of(self).write(name, value)

    like = classonly(like)
    kernel = classonly(kernel)
    store_global = classonly(store_global)

    @classonly
    def export_global(
        captured_value: Any,
        *,
        export_name: str | None = None,
        initialize: bool | None = None,
        mutable: bool = True,
    ) -> Any:
        """Declares globals with options. With `initialize=False` they start as zeros."""
        if not members.is_global_tree(captured_value):
            raise OptionError(f"export_global() needs a pytree of arrays, not {captured_value!r}.")
        if any(map(cells.has_holders, jax.tree.leaves(captured_value))):
            raise OptionError(
                "export_global() has no options for a jax.Ref or a Keras object. Assign it to the "
                "attribute directly."
            )
        if initialize is None:
            initialize = not layout.is_blank(captured_value)
        return GlobalDef(captured_value, initialize, mutable, export_name)

    @classonly
    def get_class_info(cls: type) -> ClassInfo:
        """A subclass's name and members. Raises KeyError for Program itself."""
        info: ClassInfo = vars(cls)[_CLASS_INFO]
        return info

    @classonly
    def get_info(instance: "Program") -> Instance:
        """An object of the instance's own, whose `class_info` is that of its class."""
        info: Instance = vars(instance)[BACKING]
        return info

    @classonly
    def get_mlir_module(m: "Program | type[Program]") -> ir.Module:
        """The program as MLIR, with its weights, that stock iree-compile accepts."""
        info = Program.get_info(Program._get_instance(m))
        return build.portable_module(info.current(), info.context)

    @classonly
    def save(m: "Program | type[Program]", file: IO[bytes]) -> None:
        """Writes `get_mlir_module(m)` as MLIR bytecode."""
        Program.get_mlir_module(m).operation.write_bytecode(file)

    @classonly
    def get_compiled_artifact(m: "Program | type[Program]") -> Artifact:
        """The program compiled for this machine, as one file."""
        return build.build(trace(m), build.options(weights="embedded"))

    @classonly
    def _get_instance(m: "Program | type[Program]") -> "Program":
        return m() if isinstance(m, type) else m


STATIC_ATTRIBUTES = tuple(k for k, v in vars(Program).items() if isinstance(v, _classonly))


def is_program(what: object) -> bool:
    return isinstance(what, Program) or (isinstance(what, type) and issubclass(what, Program))


def trace(program: Program | type[Program], sizes: variants.Listing = ()) -> Traced:
    """A class from its first state, or an instance from its present one."""
    if isinstance(program, type) and program is not Program and program.__init__ is object.__init__:
        # An instance would copy the weights.
        return trace_program(Program.get_class_info(program), sizes)
    instance = Program.get_info(Program._get_instance(program))
    current = instance.current()
    if not sizes:
        return current
    data = {path: global_.data for path, global_ in current.declared.items()}
    return trace_program(instance.class_info, sizes).with_state(data)
