"""From a traced program to MLIR, and to an Artifact. Every front end comes through here."""

import contextlib
import functools
import importlib.metadata
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import jax
import numpy as np
from iree.compiler import ir

from iree.jax.compiler import explanation, pipeline
from iree.jax.compiler.link import globals as globals_
from iree.jax.compiler.link.linker import Linker, add_manifest
from iree.jax.compiler.targets import Target
from iree.jax.compiler.toolchain import driver, machines
from iree.jax.compiler.unit import Unit
from iree.jax.errors import OptionError
from iree.jax.format import envelope
from iree.jax.format.arrays import Deferred, frozen
from iree.jax.format.manifest import Manifest
from iree.jax.program.artifact import Artifact
from iree.jax.program.tracing import Traced

WeightStorage = Literal["auto", "embedded", "external"]

_EMBEDDING_LIMIT = 16 * 2**20
_WEIGHT_DTYPES = ("float32", "float16", "bfloat16", "int8", "int4")
_ACTIVATION_DTYPES = ("float32", "int8")
# The runtime's own modules. One of the same name would hide them.
_TAKEN_NAMES = ("hal", "io_parameters", "vmvx")


@dataclass(frozen=True)
class Options:
    machine: machines.Machine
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
    found = machines.resolve(target if isinstance(target, Target) else Target(target))
    if weights not in get_args(WeightStorage):
        raise OptionError(f"weights is {weights!r}, expected one of {get_args(WeightStorage)}.")
    dtype = _dtype("weight_dtype", weight_dtype, _WEIGHT_DTYPES)
    if dtype != np.float32 and found.tiles is None:
        raise OptionError(
            f"weight_dtype={dtype.name!r} needs a CPU target, not {found.platform.name}."
        )
    activations = _dtype("activation_dtype", activation_dtype, _ACTIVATION_DTYPES)
    if activations == np.int8 and dtype.name not in ("int8", "int4"):
        raise OptionError(
            f"activation_dtype='int8' needs weight_dtype='int8' or 'int4', not {dtype.name!r}."
        )
    return Options(found, weights, dtype, activations)


def _dtype(option: str, given: Any, names: tuple[str, ...]) -> np.dtype[Any]:
    with contextlib.suppress(TypeError):
        if (dtype := np.dtype("float32" if given is None else given)).name in names:
            return dtype
    raise OptionError(f"{option} is {given!r}, expected one of {names}.")


def portable_module(traced: Traced, context: ir.Context | None = None) -> ir.Module:
    """The program with its weights inside, not tuned for any target."""
    with context or ir.Context(), ir.Location.unknown():
        linker = link(traced, traced.name)
        pipeline.run(Unit(linker.module, linker.globals, machine=None))
        return linker.module


def build(traced: Traced, chosen: Options) -> Artifact:
    def finish(unit: Unit) -> Artifact:
        manifest, compiled = _compile(traced, chosen, unit)
        lines = {name: kernel.lines for name, kernel in compiled.kernels.items()}
        external = unit.weights if manifest.external_weights else {}
        arrays = {
            key: g.value if isinstance(g.value, Deferred) else frozen(g.stored_value)
            for key, g in external.items()
        }
        return Artifact(envelope.fill(compiled.data, manifest, lines), manifest, arrays)

    return pipeline.build(functools.partial(_unit, traced, chosen), finish, chosen.machine)


def explain(traced: Traced, chosen: Options, tracing_seconds: float) -> str:
    def finish(unit: Unit) -> str:
        _, compiled = _compile(traced, chosen, unit)
        unit.seconds = {"trace": tracing_seconds} | unit.seconds
        return explanation.explain(unit, compiled.kernels)

    link = functools.partial(_unit, traced, chosen)
    return pipeline.build(link, finish, chosen.machine, is_watched=True)


def link(traced: Traced, name: str) -> Linker:
    linker = Linker(name, traced.globals)
    for procedure in traced.code:
        linker.add_procedure(procedure)
    return linker


def is_external(storage: WeightStorage, size: int, limit: int) -> bool:
    return size > {"external": 0, "auto": limit}.get(storage, size)


def _unit(traced: Traced, chosen: Options, machine: machines.Machine) -> Unit:
    def storage_for(size: int) -> globals_.Storage:
        external = is_external(chosen.weights, size, _EMBEDDING_LIMIT)
        return globals_.external if external else globals_.embedded

    # IREE reads a dot as the end of a module's name.
    name = traced.name.replace(".", "_")
    linker = link(traced, name + "_" * (name in _TAKEN_NAMES))
    linker.add_state_accessors()
    dtypes = chosen.weight_dtype, chosen.activation_dtype
    return Unit(linker.module, linker.globals, machine, storage_for, *dtypes)


def _compile(traced: Traced, chosen: Options, unit: Unit) -> tuple[Manifest, driver.Compiled]:
    assert unit.machine
    manifest = Manifest(
        name=traced.name,
        is_function=traced.is_function,
        procedures=tuple(procedure.signature for procedure in traced.procedures.values()),
        state=traced.state_specs,
        weights={key: replace(g.stored_spec, key_impl=None) for key, g in unit.weights.items()},
        external_weights=is_external(chosen.weights, unit.weight_bytes, _EMBEDDING_LIMIT),
        target=unit.machine.platform,
        producer={
            "iree-jax": importlib.metadata.version("iree-jax"),
            "iree": driver.IREE_VERSION,
            "jax": jax.__version__,
        },
    )
    add_manifest(unit.module, envelope.placeholder(manifest))
    return manifest, driver.compile_module(unit, pipeline.repairs(unit))
