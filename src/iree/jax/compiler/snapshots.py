"""Keeps what the passes have made of a unit in the cache, so that an equal unit skips them.

A snapshot has no large weights, only how to pack them. Moving a line or changing a small weight
runs the passes again, though seldom iree-compile.
"""

import dataclasses
import hashlib
import pickle

from iree.compiler import version

from iree.jax.compiler.ir import ops
from iree.jax.compiler.templates import layouts
from iree.jax.compiler.toolchain import sources
from iree.jax.compiler.unit import Unit

# The fields that are read after the passes, apart from the globals.
_FINDINGS = "machine", "packings", "plan"


def key(unit: Unit) -> str:
    """A digest of all that the passes depend on."""
    options = unit.machine, unit.weight_dtype, unit.activation_dtype
    donated = [(argument.arg_number, result) for argument, result in unit.donated.items()]
    declared = [(g.symbol, g.path, g.spec, g.mutable, g.has_data) for g in unit.globals.values()]
    facts = version.VERSION, version.REVISIONS, options, donated, declared
    parts = sources.digest(), repr(facts).encode(), ops.digest(unit.module, with_locations=True)
    values = (g.data.tobytes() for g in unit.weights.values() if g.is_readable)
    return hashlib.sha256(b"".join([*parts, *values])).hexdigest()


def take(unit: Unit) -> bytes:
    declared = [(dataclasses.replace(g, value=None), g.has_data) for g in unit.globals.values()]
    findings = {name: getattr(unit, name) for name in _FINDINGS}
    return pickle.dumps((declared, findings))


def restore(unit: Unit, snapshot: bytes) -> None:
    """Turns a linked unit into what the passes would make of it, with its own weights."""
    declared, findings = pickle.loads(snapshot)
    vars(unit).update(findings, donated={})
    values = {symbol: g.value for symbol, g in unit.globals.items()}
    for packing, symbols in unit.packings.items():
        values |= zip(symbols, layouts.pack(packing, unit.globals, unit.packed), strict=True)
    unit.globals = {
        g.symbol: dataclasses.replace(g, value=values[g.symbol]) if has_data else g
        for g, has_data in declared
    }
