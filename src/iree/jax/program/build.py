"""From a traced program to MLIR, and to an Artifact. Every front end comes through here."""

import contextlib
import importlib.metadata
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import jax
import numpy as np
from iree.compiler import ir

from iree.jax.compiler import explanation, machines, pipeline
from iree.jax.compiler.ir import globals as globals_
from iree.jax.compiler.link.linker import Linker
from iree.jax.compiler.targets import Target
from iree.jax.compiler.toolchain import driver
from iree.jax.compiler.unit import Unit
from iree.jax.compiler.vm.module import compile_plan
from iree.jax.errors import OptionError
from iree.jax.format import envelope, trailer
from iree.jax.format.answers import Call
from iree.jax.format.arrays import Deferred, frozen
from iree.jax.format.manifest import Manifest
from iree.jax.program.artifact import Artifact
from iree.jax.program.tracing import Traced

WeightStorage = Literal["auto", "embedded", "external"]

_EMBEDDING_LIMIT = 16 * 2**20
# Our kernels need only that of an element. This is the largest of those.
_ARGUMENT_ALIGNMENT = 16
_WEIGHT_DTYPES = ("float32", "float16", "bfloat16", "int8", "int4")
_ACTIVATION_DTYPES = ("float32", "int8")
# The runtime's own modules. One of the same name would hide them.
_TAKEN_NAMES = ("hal", "io_parameters", "vmvx")


@dataclass(frozen=True)
class Options:
    """`levels` are the machines to compile for, the fastest first."""

    levels: tuple[machines.Machine, ...]
    weights: WeightStorage
    weight_dtype: np.dtype[Any]
    activation_dtype: np.dtype[Any]


def options(
    target: str | Target = "host",
    weights: WeightStorage = "auto",
    weight_dtype: Any = None,
    activation_dtype: Any = None,
) -> Options:
    """Checks the options of a build, before any work is done."""
    target = target if isinstance(target, Target) else Target(target)
    machines.resolve(target)
    if weights not in get_args(WeightStorage):
        raise OptionError(f"weights is {weights!r}, expected one of {get_args(WeightStorage)}.")
    dtype = _dtype("weight_dtype", weight_dtype, _WEIGHT_DTYPES)
    activations = _dtype("activation_dtype", activation_dtype, _ACTIVATION_DTYPES)
    if activations == np.int8 and dtype.name not in ("int8", "int4"):
        raise OptionError(
            f"activation_dtype='int8' needs weight_dtype='int8' or 'int4', not {dtype.name!r}."
        )
    return Options(
        machines.resolve_levels(target, activations == np.int8), weights, dtype, activations
    )


def _dtype(option: str, given: Any, names: tuple[str, ...]) -> np.dtype[Any]:
    with contextlib.suppress(TypeError):
        if (dtype := np.dtype("float32" if given is None else given)).name in names:
            return dtype
    raise OptionError(f"{option} is {given!r}, expected one of {names}.")


def portable_module(traced: Traced, context: ir.Context | None = None) -> ir.Module:
    """The program with its weights inside, not tuned for any target."""
    with context or ir.Context(), ir.Location.unknown():
        linker = link(traced, traced.name)
        pipeline.make_portable(Unit(linker.module, linker.globals, machine=None))
        return linker.module


def build(traced: Traced, chosen: Options, self_test: Sequence[Call] = ()) -> Artifact:
    builder = _Builder(traced, chosen)
    *others, baseline = chosen.levels
    faster = [pipeline.build(builder.link, builder.compile, machine) for machine in others]

    def finish(unit: Unit) -> Artifact:
        # It comes last, so that its manifest can list the weights of all.
        manifest = builder.manifest(unit)
        level = builder.compile(unit, envelope.placeholder(manifest))
        level = level._replace(code=envelope.fill(level.code, manifest))
        external, embedded = (builder.weights, {}) if builder.is_external else ({}, builder.weights)
        arrays = {
            key: g.value if isinstance(g.value, Deferred) else frozen(g.stored_value)
            for key, g in external.items()
        }
        values = (g.stored_value for g in embedded.values())
        compiled = trailer.append(level, faster, values, self_test)
        return Artifact(compiled, manifest, arrays, traced.imports.originals)

    return pipeline.build(builder.link, finish, baseline)


def explain(traced: Traced, chosen: Options, tracing_seconds: float) -> str:
    def finish(unit: Unit) -> str:
        compile_plan(unit)
        unit.seconds = {"trace": tracing_seconds} | unit.seconds
        examples = ChainMap(*(x.example_sizes for x in traced.procedures.values()))
        return explanation.explain(unit, examples)

    return pipeline.build(_Builder(traced, chosen).link, finish, chosen.levels[0], is_watched=True)


def link(traced: Traced, name: str) -> Linker:
    linker = Linker(name, traced.globals)
    for procedure in traced.code:
        linker.add_procedure(procedure)
    # IREE replaces a global by another if all that is stored in it is read from there, as by
    # `self.target = self.online`. The accessor that sets the state prevents that.
    linker.add_state_accessors()
    return linker


def is_external(storage: WeightStorage, size: int, limit: int) -> bool:
    return size > {"external": 0, "auto": limit}.get(storage, size)


class _Builder:
    """Compiles one program for several machines, which share its weights."""

    def __init__(self, traced: Traced, chosen: Options) -> None:
        self._traced, self._chosen = traced if chosen.levels[0].tiles else traced.for_gpu(), chosen
        self._packed: dict[Any, Any] = {}
        self.weights: dict[str, globals_.Global] = {}
        self.is_external = False

    def link(self, machine: machines.Machine) -> Unit:
        # IREE reads a dot as the end of a module's name.
        name = self._traced.name.replace(".", "_")
        linker = link(self._traced, name + "_" * (name in _TAKEN_NAMES))
        dtypes = self._chosen.weight_dtype, self._chosen.activation_dtype
        return Unit(
            linker.module, linker.globals, machine, self._keeps_apart, *dtypes, self._packed
        )

    def _keeps_apart(self, size: int) -> bool:
        """The first machine with weights decides for all."""
        if not self.weights:
            self.is_external = is_external(self._chosen.weights, size, _EMBEDDING_LIMIT)
        return self.is_external

    def compile(self, unit: Unit, manifest_text: str = "") -> trailer.Level:
        assert unit.machine and unit.plan
        code = compile_plan(unit, manifest_text)
        self.weights |= unit.weights
        lines = {kernel.name: list(kernel.lines) for kernel in unit.plan.kernels}
        return trailer.Level(unit.machine.platform.cpu_features, code, lines)

    def manifest(self, unit: Unit) -> Manifest:
        assert unit.machine
        traced, weights = self._traced, self.weights | unit.weights
        self._keeps_apart(unit.weight_bytes)
        return Manifest(
            name=traced.name,
            is_function=traced.is_function,
            procedures=tuple(procedure.signature for procedure in traced.procedures.values()),
            state=traced.state_specs,
            state_origins=traced.state_origins,
            weights={key: replace(g.stored_spec, key_impl=None) for key, g in weights.items()},
            external_weights=self.is_external,
            target=unit.machine.platform,
            producer={
                "iree-jax": importlib.metadata.version("iree-jax"),
                "iree": driver.IREE_VERSION,
                "jax": jax.__version__,
            },
            readers=tuple(name for name in traced.procedures if not traced.writes_state(name)),
            argument_alignment=_ARGUMENT_ALIGNMENT if unit.is_for_cpu else None,
            imports=tuple(traced.imports.declared),
        )
