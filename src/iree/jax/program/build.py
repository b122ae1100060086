"""From a traced program to MLIR, and to an Artifact. Every front end comes through here."""

import importlib.metadata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import jax
import numpy as np
from iree.compiler import ir

from iree.jax.compiler import driver, targets
from iree.jax.compiler.linker import Linker
from iree.jax.compiler.rewrites import packing
from iree.jax.errors import OptionError
from iree.jax.format import envelope
from iree.jax.format.arrays import ArraySpec
from iree.jax.format.manifest import Manifest
from iree.jax.program.artifact import Artifact
from iree.jax.program.tracing import Traced

WeightStorage = Literal["auto", "embedded", "external"]

_EMBEDDING_LIMIT = 16 * 2**20
_WEIGHT_DTYPES = ("float32", "float16")
# The runtime's own modules. One of the same name would hide them.
_TAKEN_NAMES = ("hal", "io_parameters", "vmvx")


@dataclass(frozen=True)
class Options:
    target: targets.Target
    weights: WeightStorage
    weight_dtype: np.dtype[Any]
    flags: Sequence[str]


def options(
    target: str = "host",
    weights: WeightStorage = "auto",
    weight_dtype: Any = None,
    flags: Sequence[str] = (),
) -> Options:
    """Checks the options of a build, before any work is done."""
    found = targets.find(target)
    if weights not in get_args(WeightStorage):
        raise OptionError(f"weights is {weights!r}, expected one of {get_args(WeightStorage)}.")
    try:
        dtype = np.dtype("float32" if weight_dtype is None else weight_dtype)
    except TypeError:
        dtype = None
    if dtype is None or dtype.name not in _WEIGHT_DTYPES:
        raise OptionError(f"weight_dtype is {weight_dtype!r}, expected one of {_WEIGHT_DTYPES}.")
    if dtype != np.float32 and found.weight_tile is None:
        raise OptionError(f"weight_dtype={dtype.name!r} needs a CPU target, not {target}.")
    return Options(found, weights, dtype, flags)


def portable_module(traced: Traced, context: ir.Context | None = None) -> ir.Module:
    """The program with its weights inside, not tuned for any target."""
    with context or ir.Context(), ir.Location.unknown():
        linker = _link(traced, traced.name)
        linker.finish(external=False)
        return linker.module


def build(traced: Traced, chosen: Options) -> Artifact:
    with ir.Context(), ir.Location.unknown():
        # IREE reads a dot as the end of a module's name.
        name = traced.name.replace(".", "_")
        linker = _link(traced, f"{name}_" if name in _TAKEN_NAMES else name)
        if tile := chosen.target.weight_tile:
            packing.pack_weights(linker.module, linker.globals, tile, chosen.weight_dtype)
        linker.drop_unused_globals()
        linker.add_state_accessors()
        size = sum(g.spec.nbytes for g in linker.globals.values() if g.has_data)
        external = size > {"external": 0, "auto": _EMBEDDING_LIMIT}.get(chosen.weights, size)
        stored = {
            key: g.stored_value
            for key, g in linker.finish(external, chosen.target.has_vectors).items()
        }
        manifest = Manifest(
            name=traced.name,
            is_function=traced.is_function,
            procedures=tuple(procedure.signature for procedure in traced.procedures.values()),
            state={global_.path: global_.spec for global_ in traced.globals if global_.mutable},
            weights={key: ArraySpec.of(array) for key, array in stored.items()},
            external_weights=external,
            target=chosen.target.platform,
            producer={
                "iree-jax": importlib.metadata.version("iree-jax"),
                "iree": driver.IREE_VERSION,
                "jax": jax.__version__,
            },
        )
        linker.add_manifest(envelope.blank_text(manifest))
        compiled = driver.compile_module(linker.module, chosen.target, chosen.flags)
    return Artifact(compiled, manifest, stored if external else {})


def _link(traced: Traced, name: str) -> Linker:
    linker = Linker(name, traced.globals)
    for procedure in traced.procedures.values():
        linker.add_procedure(procedure.code)
    return linker
