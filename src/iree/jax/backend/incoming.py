"""Reads the program that jaxlib sends."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.interpreters import mlir
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import func, stablehlo

from iree.jax.backend import callbacks
from iree.jax.backend.types import TOKEN, ArrayType
from iree.jax.compiler.link.linker import WEIGHT_CALL
from iree.jax.errors import CompileError
from iree.jax.format.arrays import Array
from iree.jax.lowering import internals, low_precision, shardings, tokens
from iree.jax.lowering.jax_ir import all_operations, keep_ports, replace
from iree.jax.lowering.math.expand import expand
from iree.jax.lowering.meshes import shard_map, tilings

_WEIGHT_TYPES = ("f16", "f32", "f64", "i8", "i32", "ui8")
_SMALLEST_WEIGHT = 256


@dataclass(frozen=True)
class Port:
    """An argument or a result."""

    whole: ArrayType
    tiling: tilings.Tiling

    @property
    def shard(self) -> ArrayType:
        return ArrayType(self.whole.element, self.tiling.tile_shape)


@dataclass(frozen=True)
class Incoming:
    """`main` of `module` has only the ports that have bytes, which are `passed` and `returned`.

    `donated` maps arguments to the results that may take their memory. `outline` is a module that
    tells jaxlib the types and shardings.
    """

    name: str
    module: Any
    arguments: list[Port]
    results: list[Port]
    donated: dict[int, int | None]
    callbacks: list[callbacks.Callback]
    outline: str

    @property
    def passed(self) -> list[int]:
        return [index for index, port in enumerate(self.arguments) if port.whole.nbytes]

    @property
    def returned(self) -> list[int]:
        return [index for index, port in enumerate(self.results) if port.whole.nbytes]

    def lowered(self) -> tuple[str, list[Array]]:
        """The text that `export` would have lowered, and its weights. This uses `module` up."""
        with self.module.context, ir.Location.unknown():
            weights = _extract_weights(self.module)
            expand(self.module)
            return self.module.operation.get_asm(enable_debug_info=True), weights


def read(artifact: bytes, devices: int) -> Incoming:
    with internals.new_ir_context() as context, ir.Location.unknown():
        module: Any = stablehlo.deserialize_portable_artifact(context, artifact)
        name, main = module.operation.attributes["sym_name"].value, _main(module)
        arguments = _ports(module, main.type.inputs, "arg_attrs", devices)
        results = _ports(_propagated(module, devices), main.type.results, "res_attrs", devices)
        outline = _outline(name, main.type, arguments, results, devices)
        donated = _donated(main, arguments, results)

        found = callbacks.extract(module)
        tokens.replace_by_bytes(module)
        shard_map.unroll(module, devices)
        shardings.strip(module)
        keep_ports(main, *([x.whole.nbytes > 0 for x in ports] for ports in (arguments, results)))
        low_precision.widen(module)
    return Incoming(name, module, arguments, results, donated, found, outline)


def _main(module: Any) -> Any:
    return ir.SymbolTable(module.operation)["main"]


def _attributes(main: Any, name: str, count: int) -> list[dict[str, Any]]:
    listing = main.attributes[name] if name in main.attributes else [()] * count
    return [{item.name: item.attr for item in items} for items in listing]


def _ports(module: Any, types: Any, name: str, devices: int) -> list[Port]:
    ports = []
    for type_, given in zip(types, _attributes(_main(module), name, len(types)), strict=True):
        if devices > 1 and "mhlo.sharding" in given:
            raise CompileError("IREE's devices need jax_use_shardy_partitioner, which is off.")
        whole = ArrayType.of(type_)
        tiling = tilings.tiling(module, given.get("sdy.sharding"), whole.shape, devices)
        ports.append(Port(whole, tiling))
    return ports


def _propagated(module: Any, devices: int) -> Any:
    """A copy whose results have the shardings that they would get under XLA."""
    if devices == 1:
        return module
    copy = module.operation.clone(ip=False)
    passes = passmanager.PassManager.parse("builtin.module(inline,sdy-propagation-pipeline)")
    passes.run(copy.operation)
    return copy


def _outline(
    name: str, type_: Any, arguments: list[Port], results: list[Port], devices: int
) -> str:
    def shard_types(types: Any, ports: list[Port]) -> list[Any]:
        return [
            whole
            if p.whole.element == TOKEN
            else ir.RankedTensorType.get(p.shard.shape, whole.element_type)
            for whole, p in zip(types, ports, strict=True)
        ]

    module = ir.Module.create()
    attributes = module.operation.attributes
    attributes["sym_name"] = ir.StringAttr.get(name)
    if devices > 1:
        listing = ", ".join(port.tiling.as_hlo() for port in results)
        listing = listing if len(results) == 1 else f"{{{listing}}}"
        attributes["mhlo.spmd_output_sharding"] = ir.StringAttr.get(listing)
        attributes["mhlo.spmd_parameters_shardings"] = ir.ArrayAttr.get(
            [ir.StringAttr.get(port.tiling.as_hlo()) for port in arguments]
        )
    inputs, outputs = shard_types(type_.inputs, arguments), shard_types(type_.results, results)
    main = func.FuncOp("main", (inputs, outputs), ip=ir.InsertionPoint(module.body))
    with ir.InsertionPoint(main.add_entry_block()):
        func.return_(list(stablehlo.CustomCallOp(outputs, [], "iree").results) if outputs else [])
    return str(module)


def _donated(main: Any, arguments: list[Port], results: list[Port]) -> dict[int, int | None]:
    given = list(enumerate(_attributes(main, "arg_attrs", len(arguments))))
    donated: dict[int, int | None] = {
        index: a["tf.aliasing_output"].value for index, a in given if "tf.aliasing_output" in a
    }
    # For these, JAX leaves the choice to the backend.
    for index in (index for index, a in given if "jax.buffer_donor" in a):
        fitting = (i for i, port in enumerate(results) if port.whole == arguments[index].whole)
        donated[index] = next((i for i in fitting if i not in donated.values()), None)
    return donated


def _extract_weights(module: Any) -> list[Array]:
    """Takes out the arrays that the function closed over, so that they are packed, not compiled."""
    weights: list[Array] = []
    for op in all_operations(module):
        # The type first, since the bindings cannot show every type's values.
        if op.name != "stablehlo.constant" or str(op.result.type.element_type) not in _WEIGHT_TYPES:
            continue
        value = op.attributes["value"]
        if not value.is_splat and len(value) >= _SMALLEST_WEIGHT:
            with ir.InsertionPoint(op), op.location:
                call = stablehlo.CustomCallOp([op.result.type], [], WEIGHT_CALL)
            call.attributes["index"] = mlir.i64_attr(len(weights))
            weights.append(np.array(value))
            replace(op, call.result)
    return weights
