"""Compiles a plan into the bytes of an IREE module."""

import collections
import functools
import hashlib

import numpy as np
import xxhash
from iree.compiler import ir

from iree.jax.compiler.ir import globals as globals_
from iree.jax.compiler.ir import ops
from iree.jax.compiler.plan.steps import Launch, Plan, walk
from iree.jax.compiler.toolchain import cache, host_code, objects, progress
from iree.jax.compiler.toolchain.driver import Compiled, KernelInfo
from iree.jax.compiler.unit import Unit
from iree.jax.compiler.vm import host, instructions, linking
from iree.jax.format.arrays import Array, as_bytes


def compile_plan(unit: Unit, manifest_text: str) -> Compiled:
    plan, machine = unit.plan, unit.machine
    assert plan and machine
    name = unit.module.operation.attributes["sym_name"].value
    with unit.timing("write-host"):
        if unit.storage_for(unit.weight_bytes) is globals_.external:
            sizes = {symbol: weight.spec.nbytes for symbol, weight in unit.weights.items()}
            program = instructions.encode(plan, {}, sizes)
        else:
            values = {symbol: as_bytes(x.stored_value) for symbol, x in unit.weights.items()}
            program = instructions.encode(plan, values, {})
        text, data = (
            host.module(name, program, machine, manifest_text),
            np.concatenate(program.data),
        )
        sources = linking.sources(machine, program.kernels)
        facts = (
            text,
            xxhash.xxh3_128_digest(data.data),
            [objects.digest(machine, x) for x in sources],
        )
        key = hashlib.sha256(repr(facts).encode()).hexdigest()

    def work() -> bytes:
        with progress.showing(f"Compiling {name} for {machine.platform.name}"):
            with unit.timing("iree-kernels"):
                compiled = objects.compile_all(machine, sources)
            with unit.timing("iree-link"):
                executable = linking.link(machine, compiled)
            with unit.timing("iree-host"):
                fill_in = functools.partial(_fill_in, unit, executable, data)
                return host_code.compile_text(text, machine, fill_in)

    return Compiled(cache.get_or_make(key, work), _describe_kernels(plan))


def _fill_in(unit: Unit, executable: bytes, data: Array, module: ir.Module) -> None:
    def attribute(content: Array) -> ir.Attribute:
        type_ = ir.VectorType.get([content.size], ir.IntegerType.get_signless(8))
        return ir.DenseElementsAttr.get(content, type=type_)

    (binary,) = ops.find(module.operation, "hal.executable.binary")
    binary.attributes["data"] = attribute(np.frombuffer(executable, np.uint8))
    constants = ops.find(module.operation, "util.buffer.constant")
    (placeholder,) = (op for op in constants if "alignment" in op.attributes)
    placeholder.attributes["value"] = attribute(data)
    unit.dump("write-host", module)


def _describe_kernels(plan: Plan) -> dict[str, KernelInfo]:
    steps = (step for routine in plan.routines for step in walk(routine.steps))
    places = collections.Counter(step.kernel for step in steps if isinstance(step, Launch))
    return {x.name: KernelInfo([], list(x.lines), places[i]) for i, x in enumerate(plan.kernels)}
