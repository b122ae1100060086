"""`load`, and the Module that it returns."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from iree.jax.errors import SignatureError
from iree.jax.format import files, memory, trees
from iree.jax.format.arrays import ArraySpec
from iree.jax.format.files import StrPath
from iree.jax.format.manifest import Signature
from iree.jax.runtime import pairs, weights
from iree.jax.runtime.arguments import flattener
from iree.jax.runtime.callbacks import Functions
from iree.jax.runtime.executable import Executable

# Where a Module or a Program's instance keeps what stands behind it. No procedure has this name.
BACKING = "$backing"


class Module:
    """A loaded program, with one method per procedure and a state of its own.

    Methods take and return pytrees, whose results are NumPy arrays. Calls from several threads
    overlap if they write no state, and otherwise take turns. The module of a function is callable.
    """

    def __init__(self, executable: Executable) -> None:
        vars(self).update({s.name: _method(executable, s) for s in executable.manifest.procedures})
        vars(self)[BACKING] = executable

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self.__dict__[BACKING].manifest.is_function:
            raise SignatureError(f"{self!r} is not a function. Call one of its procedures.")
        return self.main(*args, **kwargs)

    def __repr__(self) -> str:
        manifest = vars(self)[BACKING].manifest
        return f"<Module {manifest.name}: {', '.join(p.name for p in manifest.procedures)}>"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...


def _method(executable: Executable, signature: Signature) -> Callable[..., Any]:
    call, result = executable.procedure(signature), signature.result
    flatten, is_array = flattener(signature), isinstance(result, ArraySpec)

    def method(*args: Any, **kwargs: Any) -> Any:
        try:
            arrays = flatten(args, kwargs)
        except MemoryError as error:
            raise memory.exhausted(f"{signature.name}()", error) from None
        return call(arrays)[0] if is_array else trees.unflatten(result, iter(call(arrays)))

    method.__name__ = method.__qualname__ = signature.name
    return method


def load(
    path: StrPath,
    device: str | None = None,
    *,
    check_weights: bool = True,
    threads: int | None = None,
    callbacks: Functions | None = None,
) -> Module:
    """Loads a module that `Artifact.save` wrote, maps its weights, and checks every byte of both.

    Args:
        device: An IREE device such as "local-sync". By default it suits the module's target.
        check_weights: With False, external weights are not read until a call needs them, and
            damage to them goes unnoticed.
        threads: The number of workers on a CPU. With 1, a call runs on its caller's thread. The
            default is IREE_JAX_THREADS, or else the cores that affinity and the cgroup allow.
        callbacks: The functions that the program calls back, by name. `inspect` lists them.
    """
    path = files.as_path(path)
    open_weights = partial(weights.open_beside, check=check_weights, workers=threads)
    data, manifest, index = pairs.read(path, open_weights)
    return Module(Executable(data, manifest, index, device, str(path), threads, callbacks))
