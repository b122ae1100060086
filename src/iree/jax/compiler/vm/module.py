"""Compiles a plan into the bytes of an IREE module."""

import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import xxhash
from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.kernels import gpu
from iree.jax.compiler.toolchain import cache, gpu_code, host_code, objects, progress, sources
from iree.jax.compiler.unit import Unit
from iree.jax.compiler.vm import cpu_host, gpu_host, instructions, linking
from iree.jax.format.arrays import Array, as_bytes


def compile_plan(unit: Unit, manifest_text: str = "") -> bytes:
    assert unit.machine
    name, weights = unit.module.operation.attributes["sym_name"].value, unit.weights
    embedded, external = dict[str, Array](), dict[str, int]()
    if unit.is_external(unit.weight_bytes):
        external = {symbol: x.spec.nbytes for symbol, x in weights.items()}
    else:
        embedded = {symbol: as_bytes(x.stored_value) for symbol, x in weights.items()}
    with progress.showing(f"Compiling {name} for {unit.machine.platform.name}"):
        compile_for = _for_cpu if unit.is_for_cpu else _for_gpu
        return compile_for(unit, name, embedded, external, manifest_text)


def _for_cpu(
    unit: Unit, name: str, embedded: Mapping[str, Array], external: Mapping[str, int], manifest: str
) -> bytes:
    plan, machine = unit.plan, unit.machine
    assert plan and machine
    with unit.timing("write-host"):
        program = instructions.encode(plan, embedded, external)
        text = cpu_host.module(name, plan, program, machine, manifest)
        parts = linking.sources(machine, program.kernels)

    def binaries() -> list[bytes]:
        with unit.timing("iree-kernels"):
            compiled = objects.compile_all(machine, parts)
        with unit.timing("iree-link"):
            return [linking.link(machine, compiled)]

    digests = [objects.digest(machine, x) for x in parts]
    return _with_host(unit, text, np.concatenate(program.data), digests, binaries)


def _for_gpu(
    unit: Unit, name: str, embedded: Mapping[str, Array], external: Mapping[str, int], manifest: str
) -> bytes:
    plan, machine = unit.plan, unit.machine
    assert plan and machine
    with unit.timing("iree-kernels"):
        compiled = gpu_code.compile_all(machine, plan.kernels)
    with unit.timing("write-host"):
        offsets, data = instructions.lay_out(plan, embedded, gpu.ALIGNMENT)
        whole = np.concatenate([np.zeros(0, np.uint8), *data])
        constants = gpu_host.Constants(offsets, whole.size, external)
        text = gpu_host.module(name, plan, constants, machine, manifest)
    digests = [gpu_code.digest(machine, x) for x in plan.kernels]
    return _with_host(unit, text, whole, digests, lambda: compiled)


def _with_host(
    unit: Unit, text: str, data: Array, digests: Sequence[str], binaries: Callable[[], list[bytes]]
) -> bytes:
    """Compiles the host's text, unless the cache has it. `digests` stand for the binaries."""

    machine = unit.machine
    assert machine

    def work() -> bytes:
        fill_in = functools.partial(_fill_in, unit, binaries(), data)
        with unit.timing("iree-host"):
            return host_code.compile_text(text, machine, fill_in)

    facts = text, xxhash.xxh3_128_digest(data.data), digests, machine.flags, sources.digest()
    return cache.get_or_make(hashlib.sha256(repr(facts).encode()).hexdigest(), work)


def _fill_in(unit: Unit, binaries: Sequence[bytes], data: Array, module: ir.Module) -> None:
    def attribute(content: Array) -> ir.Attribute:
        type_ = ir.VectorType.get([content.size], ir.IntegerType.get_signless(8))
        return ir.DenseElementsAttr.get(content, type=type_)

    for op, code in zip(ops.find(module.operation, "hal.executable.binary"), binaries, strict=True):
        op.attributes["data"] = attribute(np.frombuffer(code, np.uint8))
    for op in ops.find(module.operation, "util.buffer.constant"):
        if "alignment" in op.attributes:
            op.attributes["value"] = attribute(data)
    unit.dump("write-host", module)
