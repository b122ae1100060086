"""`IREE.compile_program`, which runs a Program through IREE's own Python interface."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from iree.jax.compat.backends import target_for
from iree.jax.errors import SignatureError
from iree.jax.format.arrays import Array
from iree.jax.format.manifest import Signature
from iree.jax.program import artifact, build
from iree.jax.program.program import Program, trace
from iree.jax.runtime import arguments


class HostArray(np.ndarray[Any, Any]):
    """A NumPy array that also answers as IREE's DeviceArray does."""

    def to_host(self) -> Array:
        return np.asarray(self)


class IREE:
    """A compiled Program. Its procedures take and return the leaves of their pytrees."""

    def __init__(
        self, program: Program | type[Program], backends: Sequence[str], runtime: str
    ) -> None:
        traced = trace(program)
        built = build.build(traced, build.options(target_for(backends), weights="embedded"))
        self.compiled_artifact = artifact.module_bytes(built)
        self._executable = artifact.start(built, runtime)
        for name, procedure in traced.procedures.items():
            vars(self).setdefault(name, self._flat_procedure(procedure.signature))

    @classmethod
    def compile_program(
        cls,
        program: Program | type[Program],
        backends: Sequence[str] = ("llvm-cpu",),
        runtime: str = "local-task",
    ) -> Self:
        return cls(program, backends, runtime)

    @functools.cached_property
    def runtime_module(self) -> Any:
        """The module as `iree.runtime` presents it. It shares its state with this object."""
        return self._executable.bound_module()

    def _flat_procedure(self, signature: Signature) -> Callable[..., Any]:
        inputs = signature.inputs

        def procedure(*args: Any) -> Any:
            if len(args) == len(inputs):
                arrays = [
                    arguments.to_array(spec, value, f"{signature.name}(): array {index}")
                    for index, (spec, value) in enumerate(zip(inputs, args, strict=True))
                ]
            elif len(args) == len(signature.parameters):
                arrays = arguments.flatten_call(signature, args, {})
            else:
                raise SignatureError(
                    f"{signature.name}(): got {len(args)} arrays, expected {len(inputs)}."
                )
            returned = self._executable.procedure(signature)(arrays)
            results = tuple(array.view(HostArray) for array in returned)
            return results[0] if len(results) == 1 else results or None

        return procedure
