"""From a traced program to MLIR, and to an Artifact. Every front end comes through here."""

import functools
import importlib.metadata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args

import jax
import numpy as np
from iree.compiler import ir

from iree.jax.compiler import cpu, driver, machines
from iree.jax.compiler import globals as globals_
from iree.jax.compiler.linker import Linker
from iree.jax.compiler.rewrites import arithmetic
from iree.jax.compiler.targets import Target
from iree.jax.errors import OptionError
from iree.jax.format import envelope
from iree.jax.format.arrays import ArraySpec, frozen
from iree.jax.format.manifest import Manifest
from iree.jax.program.artifact import Artifact
from iree.jax.program.tracing import Traced

T = TypeVar("T")
WeightStorage = Literal["auto", "embedded", "external"]

_EMBEDDING_LIMIT = 16 * 2**20
_WEIGHT_DTYPES = ("float32", "float16", "bfloat16", "int8")
# The runtime's own modules. One of the same name would hide them.
_TAKEN_NAMES = ("hal", "io_parameters", "vmvx")


@dataclass(frozen=True)
class Options:
    machine: machines.Machine
    weights: WeightStorage
    weight_dtype: np.dtype[Any]


def options(
    target: str | Target = "host",
    weights: WeightStorage = "auto",
    weight_dtype: Any = None,
) -> Options:
    """Checks the options of a build, before any work is done."""
    found = machines.resolve(target if isinstance(target, Target) else Target(target))
    if weights not in get_args(WeightStorage):
        raise OptionError(f"weights is {weights!r}, expected one of {get_args(WeightStorage)}.")
    try:
        dtype = np.dtype("float32" if weight_dtype is None else weight_dtype)
    except TypeError:
        dtype = None
    if dtype is None or dtype.name not in _WEIGHT_DTYPES:
        raise OptionError(f"weight_dtype is {weight_dtype!r}, expected one of {_WEIGHT_DTYPES}.")
    if dtype != np.float32 and found.tiles is None:
        raise OptionError(
            f"weight_dtype={dtype.name!r} needs a CPU target, not {found.platform.name}."
        )
    return Options(found, weights, dtype)


def portable_module(traced: Traced, context: ir.Context | None = None) -> ir.Module:
    """The program with its weights inside, not tuned for any target."""
    with context or ir.Context(), ir.Location.unknown():
        linker = _link(traced, traced.name)
        linker.finish(globals_.embedded)
        return linker.module


def build(traced: Traced, chosen: Options) -> Artifact:
    return with_fallback(functools.partial(_build, traced, chosen), chosen)


def with_fallback(build_for: Callable[[machines.Machine], T], chosen: Options) -> T:
    # Only the tuned kernels read narrow weights.
    if chosen.weight_dtype != np.float32:
        return build_for(chosen.machine)
    return cpu.with_fallback(build_for, chosen.machine)


def tuned(
    traced: Traced, name: str, chosen: Options, machine: machines.Machine
) -> tuple[Linker, machines.Machine]:
    """The program's module, still to be finished, and `machine` with the driver that suits it."""
    linker = _link(traced, name)
    machine = cpu.tune(linker.module, linker.globals, machine, chosen.weight_dtype)
    linker.drop_unused_globals()
    return linker, machine


def is_external(storage: WeightStorage, size: int, limit: int) -> bool:
    return size > {"external": 0, "auto": limit}.get(storage, size)


def _build(traced: Traced, chosen: Options, machine: machines.Machine) -> Artifact:
    with ir.Context(), ir.Location.unknown():
        # IREE reads a dot as the end of a module's name.
        name = traced.name.replace(".", "_")
        linker, machine = tuned(traced, name + "_" * (name in _TAKEN_NAMES), chosen, machine)
        linker.add_state_accessors()
        size = sum(g.spec.nbytes for g in linker.globals.values() if g.has_data)
        external = is_external(chosen.weights, size, _EMBEDDING_LIMIT)
        storage = globals_.external if external else globals_.embedded
        stored = {key: g.stored_value for key, g in linker.finish(storage, machine).items()}
        manifest = Manifest(
            name=traced.name,
            is_function=traced.is_function,
            procedures=tuple(procedure.signature for procedure in traced.procedures.values()),
            state=traced.state_specs,
            weights={key: ArraySpec.of(array) for key, array in stored.items()},
            external_weights=external,
            target=machine.platform,
            producer={
                "iree-jax": importlib.metadata.version("iree-jax"),
                "iree": driver.IREE_VERSION,
                "jax": jax.__version__,
            },
        )
        linker.add_manifest(envelope.placeholder(manifest))
        compiled = arithmetic.compile_module(linker.module, machine)
    data = envelope.fill(compiled.data, manifest, compiled.kernel_lines)
    return Artifact(data, manifest, {key: frozen(x) for key, x in stored.items() if external})


def _link(traced: Traced, name: str) -> Linker:
    linker = Linker(name, traced.globals)
    for procedure in traced.code:
        linker.add_procedure(procedure)
    return linker
